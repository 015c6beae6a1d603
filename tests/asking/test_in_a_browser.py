from playwright.sync_api import expect

from accounts.base.units import HOUR
from budgets.shares.dated import set_shares
from scheduling.allocating.previews import run_waiting
from tests.asking.conftest import in_days
from tests.scheduling.lab import state


def test_ask_preview_approve_in_part_run_and_see_it_on_the_statement(
    browse, lab, agent, trusted, tree, ana, mia
):
    set_shares(actor=mia, pool=lab.pool, shares={"language/pretraining": 0}, reason="A new project")
    earlier = lab.start(tree.pretraining, person=ana, unprotected=True, time_limit_s=HOUR)
    lab.wait(HOUR)
    assert state(earlier) == "timed_out"

    asker = browse(ana, "/requests/")
    asker.get_by_role("link", name="Ask for funding").click()
    asker.get_by_label("GPU-hours").fill("100")
    asker.get_by_label("Last day").fill(f"{in_days(7):%Y-%m-%d}")
    asker.get_by_label("Reason").fill("Ablations for the deadline")
    asker.get_by_role("button", name="Send request").click()
    expect(asker.get_by_text("It waits for the managers of language: mia.")).to_be_visible()
    expect(asker.get_by_role("button", name="Approve")).to_have_count(0)

    manager = browse(mia, "/requests/")
    manager.get_by_role("link", name="100 GPU-hours").click()
    expect(manager.get_by_role("group", name="Recent use").locator("td").nth(1)).to_have_text("1")
    expect(manager.get_by_text("Waiting for its turn")).to_be_visible()
    run_waiting()
    expect(manager.get_by_role("group", name="Who gains and who loses")).to_contain_text(
        "language/pretraining"
    )
    expect(manager.get_by_text("previewed as its equivalent share")).to_be_visible()
    manager.get_by_label("GPU-hours").fill("40")
    manager.get_by_label("GPU-hours").press("Enter")
    expect(manager.get_by_text("Waiting for its turn")).to_be_visible()
    manager.get_by_role("button", name="Approve").click()
    expect(manager.get_by_text("Approved in part")).to_be_visible()

    job = lab.start(tree.pretraining, gpus=2, person=ana, time_limit_s=3 * HOUR)
    assert job.runs.get().protected_s == HOUR
    lab.wait(3 * HOUR)

    asker.goto("/statements/?account=language/pretraining")
    expect(asker.get_by_text("Paid by grants").first).to_be_visible()
    asker.get_by_role("link", name="Grant ").click()
    expect(asker.get_by_role("heading", name="40 GPU-hours")).to_be_visible()
    expect(asker.get_by_text("6 GPU-hours spent")).to_be_visible()

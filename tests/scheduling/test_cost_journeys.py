"""Prices, caps, statements and notices as people meet them: in commands and in a browser."""

import json
from decimal import Decimal

import pytest
from playwright.sync_api import expect

from accounts.base.units import HOUR
from budgets.costs.prices import set_price
from scheduling.models import Job
from tests.browser import PHONE


def test_costs_on_the_command_line(cli, lab, agent, tmp_path):
    assert "$2.50 a GPU-hour" in cli("price set 2,50").out
    assert "$2.50" in cli("price list").out
    assert "either --gpu-hours or --cost" in cli("cap set --account vision").err
    cap = json.loads(cli("cap set --account vision --cost 5 --per day --json").out)["id"]
    submit = "submit --gpus 2 --account vision --time 1h"
    assert "its protection costs $5.00." in cli(f"{submit} -- train").out
    job = Job.objects.get().pk
    lab.settle()
    lab.wait(HOUR)
    assert "Cost       $5.00" in cli(f"job {job}").out
    assert "--over-cap" in cli(f"{submit} -- train").err
    assert "You override it" in cli(f"{submit} --over-cap Deadline -- train").out
    assert "olga: Deadline" in cli("cap list").out
    cli("cap set --account vision --cost 5 --per day --hard")
    assert cli("queue").out.splitlines()[1].split()[1] == "held"
    assert "is held: the hard daily cap on vision ($5.00)" in cli(f"why {job + 1}").out
    assert "The daily cap on vision is reached" in cli("notices --mark-read").out
    assert cli("notices").out == "You have no unread notices.\n"
    assert cli(f"cap remove {cap}").code == 0

    assert "1.5 GPU-hours, $3.75" in cli(f"refund {job} --gpu-hours 0.5 --reason 'A bad GPU'").out
    assert "2 GPU-hours, with 1.5 GPU-hours charged, for $3.75" in cli("statement --account vision").out
    assert "-$1.25  A bad GPU" in cli("statement --by job").out
    cli(f"statement --out {tmp_path}/march.csv")
    assert (tmp_path / "march.csv").read_text().count("A bad GPU") == 2
    assert ".csv or .xlsx" in cli(f"statement --out {tmp_path}/march.pdf").err


@pytest.mark.slow
def test_a_cap_an_override_and_a_refund_in_a_browser(browse, lab, agent, tree, mia, ana, trusted):
    set_price(actor=None, pool=lab.pool, per_gpu_hour=Decimal(2))
    job = lab.start(tree.pretraining, 4, person=ana, time_limit_s=HOUR)
    lab.wait(HOUR)
    manager = browse(mia, "/caps/add/")
    manager.get_by_label("Account").select_option(label="language/pretraining")
    manager.get_by_label("Limit").fill("4")
    manager.keyboard.press("Enter")
    expect(manager.get_by_text("4 GPU-hours of 4 GPU-hours")).to_be_visible()

    member = browse(ana, "/notices/", viewport=PHONE)
    member.get_by_role("link", name="The monthly cap on language/pretraining is reached").click()
    member.get_by_role("link", name="Override").click()
    member.get_by_label("Reason").fill("The rebuttal is due")
    member.keyboard.press("Enter")
    expect(member.get_by_text("The rebuttal is due")).to_be_visible()

    manager.get_by_text("Manage", exact=True).click()
    manager.get_by_role("link", name="Statements").click()
    manager.get_by_role("link", name=f"Refund or correct job {job.pk}").click()
    manager.get_by_label("GPU-hours").fill("1")
    manager.get_by_label("Reason").fill("A slow disk")
    manager.keyboard.press("Enter")
    expect(manager.get_by_role("row", name="Total")).to_contain_text("$6.00")
    with manager.expect_download() as download:
        manager.get_by_role("link", name="CSV").click()
    assert "A slow disk" in download.value.path().read_text()

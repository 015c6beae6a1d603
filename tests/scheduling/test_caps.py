from datetime import UTC, datetime
from decimal import Decimal

import pytest

from accounts.base import clock
from accounts.base.errors import Forbidden, Refused
from accounts.base.units import DAY, GPU, HOUR
from accounts.models.notices import Notice
from budgets.costs.caps import visible_caps
from budgets.costs.prices import set_price
from budgets.ledger.corrections import refund
from budgets.ledger.entries import Stay, book
from budgets.periods import span_around
from scheduling.caps import check_caps, override_cap, readings, remove_cap, set_cap
from scheduling.intake.dry_runs import dry_run
from scheduling.intake.submission import Submission
from scheduling.reports.explanations import explain_job
from scheduling.scheduler.passes import run_pass
from tests.scheduling.lab import outcomes, reasons, state


def spend(lab, account, person, gpu_hours, charged=True):
    """Book that much in the coming hour, and let the hour pass."""
    now_s = clock.to_seconds(clock.now())
    book(
        f"t:{now_s}",
        Stay(lab.pool.pk, account.pk, person.pk, None, now_s, now_s + HOUR, gpu_hours * GPU, charged),
    )
    lab.skip(HOUR)


def told(person):
    return [each.subject for each in Notice.objects.filter(person=person, kind="cap").reverse()]


def test_a9_one_notice_at_80_and_one_at_100_percent(lab, tree, mia, ana, ben):
    set_cap(actor=mia, account=tree.language, limit=Decimal(1000))
    counts = []
    for gpu_hours in (790, 20, 10, 180, 50):
        spend(lab, tree.pretraining, ana, gpu_hours)
        check_caps()
        check_caps()
        counts.append(len(told(ana)))
    assert counts == [0, 1, 1, 2, 2]
    assert told(mia) == ["The monthly cap on language is 80% used", "The monthly cap on language is reached"]
    assert not told(ben)
    lab.skip(31 * DAY)
    spend(lab, tree.data, ana, 800)
    check_caps()
    assert len(told(ana)) == 3


def test_a_cap_counts_only_what_is_charged_to_its_holder(lab, tree, olga, ana, ben):
    set_price(actor=olga, pool=lab.pool, per_gpu_hour=Decimal("2.5"))
    spend(lab, tree.pretraining, ana, 1)
    spend(lab, tree.pretraining, ben, 2)
    spend(lab, tree.vision, ana, 4)
    spend(lab, tree.pretraining, ana, 8, charged=False)
    holders = [{"account": tree.language}, {"person": ana}, {"account": tree.language, "person": ana}]
    caps = [set_cap(actor=olga, limit=Decimal(99), **each) for each in holders]
    caps.append(set_cap(actor=olga, person=ana, limit=Decimal(99), unit="money", period="day"))
    assert [each.used for each in readings(caps)] == [3, 5, 1, Decimal("12.50")]


@pytest.mark.parametrize(
    ("period", "start", "hours"),
    [("day", "2030-03-30T23:00", 23), ("week", "2030-03-24T23:00", 167), ("month", "2030-02-28T23:00", 743)],
)
def test_periods_follow_the_sites_zone(settings, period, start, hours):
    settings.TIME_ZONE = "Europe/Berlin"
    span = span_around(datetime(2030, 3, 30, 23, 30, tzinfo=UTC), period)
    assert (f"{span.start:%Y-%m-%dT%H:%M}", (span.end - span.start).total_seconds()) == (start, hours * HOUR)


def test_a_soft_cap_warns_and_then_needs_an_override_that_the_team_sees(
    lab, agent, tree, mia, ana, trusted, vic, api
):
    set_cap(actor=None, account=tree.pretraining, limit=Decimal(10), period="day")
    spend(lab, tree.pretraining, ana, 9)
    first = lab.receipt(tree.pretraining, person=ana, idempotency_key="first")
    assert "90% used" in first.contract.terms[0]
    spend(lab, tree.pretraining, ana, 1)
    with pytest.raises(Refused, match=r"10 GPU-hours of 10 GPU-hours.*--over-cap"):
        lab.submit(tree.pretraining, person=ana)
    assert lab.submit(tree.pretraining, person=ana, idempotency_key="first") == first.job
    lab.submit(tree.pretraining, person=ana, unprotected=True)

    lab.start(tree.pretraining, person=ana, over_cap="The deadline is tomorrow")
    assert "You override it" in lab.receipt(tree.pretraining, person=ana).contract.terms[0]
    [override] = api(vic).get("/api/v1/caps/").data["results"][0]["overrides"]
    assert (override["person"], override["reason"]) == ("ana", "The deadline is tomorrow")
    assert told(mia).count("ana overrode the daily cap on language/pretraining") == 1
    with pytest.raises(Refused, match="--over-cap"):
        lab.submit(tree.pretraining)

    lab.skip(DAY)
    spend(lab, tree.pretraining, ana, 10)
    with pytest.raises(Refused, match="--over-cap"):
        lab.submit(tree.pretraining, person=ana)


def test_a_hard_cap_holds_jobs_until_the_reset_and_cuts_no_run_short(lab, agent, tree, olga, api):
    cap = set_cap(actor=olga, account=tree.language, limit=Decimal(2), period="day", hard=True)
    running = lab.start(tree.pretraining, 2, min_runtime_s=2 * HOUR)
    lab.wait(HOUR)
    receipt = lab.receipt(tree.data, over_cap="Please")
    held, reset = receipt.job, span_around(clock.now(), "day").end
    assert receipt.contract.terms[0].startswith("Held: the hard daily cap on language")
    check_caps()
    lab.start(tree.data, unprotected=True)
    lab.start(tree.vision)
    assert state(held) == "queued"
    assert (
        f"is held: the hard daily cap on language (2 GPU-hours) is reached, and resets at {reset:%F}"
        in explain_job(held)[0]
    )
    queue = {job["id"]: job["held"] for job in api(olga).get("/api/v1/queue/").data["results"]}
    assert [job for job in queue if queue[job]] == [held.pk]
    asked = Submission(mgpu=GPU, command=["train"], directory="/")
    assert (
        dry_run(actor=olga, submission=asked, pool=lab.pool, account=tree.data)
        .outlook[0]
        .startswith("It would be held:")
    )
    with pytest.raises(Refused, match="cannot be overridden"):
        override_cap(actor=olga, cap=cap, reason="Please")
    assert not reasons(running, "funding")

    for _ in range(2):
        lab.wait(HOUR)
        check_caps()
    assert "the hard daily cap" in reasons(running, "funding")[0]
    assert (readings([cap])[0].used, outcomes(running)) == (4, ["running"])

    lab.wait((reset - clock.now()).total_seconds() - 1)
    assert (state(held), run_pass(lab.pool)) == ("queued", reset)
    lab.wait(1)
    assert state(held) == "running"
    assert running.runs.get().charged


def test_a_promise_that_was_made_before_the_cap_is_kept(lab, agent, tree, olga):
    lab.start(tree.vision, 8, min_runtime_s=8 * HOUR)
    lab.wait(6 * HOUR)
    lab.put_behind(tree.pretraining)
    promised = lab.submit(tree.pretraining, 8)
    lab.settle()
    assert promised.promises.exists()
    spend(lab, tree.pretraining, olga, 1)
    set_cap(actor=olga, account=tree.language, limit=Decimal(1), hard=True)
    lab.wait(HOUR)
    assert state(promised) == "running"


@pytest.mark.parametrize("relief", ["raise", "soften", "remove", "refund"])
def test_held_jobs_go_once_the_cap_no_longer_binds(lab, agent, tree, olga, relief):
    terms = {"actor": olga, "person": olga, "limit": Decimal(1), "hard": True}
    cap, first = set_cap(**terms), lab.start(tree.vision, time_limit_s=HOUR)
    lab.wait(HOUR)
    held = lab.submit(tree.vision)
    lab.scheduler.tick()
    assert not held.runs.exists()
    if relief == "remove":
        remove_cap(actor=olga, cap=cap)
    elif relief == "refund":
        refund(actor=None, job_id=first.pk, reason="A GPU fell off the bus")
        check_caps()
    else:
        set_cap(**terms | ({"limit": Decimal(5)} if relief == "raise" else {"hard": False}))
    lab.scheduler.tick()
    assert held.runs.exists()


def test_who_may_set_change_and_see_a_cap(lab, tree, olga, mia, ana, ben):
    ten = Decimal(10)
    for actor, holder in [
        (ana, {"account": tree.pretraining}),
        (mia, {"account": tree.vision}),
        (mia, {"person": ana}),
    ]:
        with pytest.raises(Forbidden):
            set_cap(actor=actor, limit=ten, **holder)
    own = set_cap(actor=mia, account=tree.language, limit=ten, period="week")
    imposed = set_cap(actor=olga, account=tree.language, limit=ten)
    with pytest.raises(Forbidden, match="set from above"):
        set_cap(actor=mia, account=tree.language, limit=2 * ten)
    with pytest.raises(Forbidden, match="set from above"):
        remove_cap(actor=mia, cap=imposed)
    with pytest.raises(Forbidden, match="does not apply"):
        override_cap(actor=ben, cap=imposed, reason="Why not")
    remove_cap(actor=mia, cap=own)
    set_cap(actor=mia, account=tree.data, limit=ten)
    assert [visible_caps(each).count() for each in (mia, ana, ben)] == [2, 1, 0]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"limit": 5}, "needs a holder"),
        ({"account": "vision", "limit": 0}, "above 0"),
        ({"account": "vision", "limit": "NaN"}, "valid number"),
        ({"account": "vison", "limit": 5}, "Did you mean"),
        ({"account": "vision", "limit": 5, "unit": "money"}, "No pool has a price"),
    ],
)
def test_a_bad_cap_is_refused_with_its_cause(tree, olga, api, body, cause):
    assert cause in api(olga).post("/api/v1/caps/", body).data["detail"]
    assert not visible_caps(olga)

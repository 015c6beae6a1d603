"""The order that people are shown, and what they are told of a wait."""

from dataclasses import replace

import pytest

from accounts.base.units import HOUR, MINUTE
from budgets.presets import PRESETS
from scheduling.policy import explain_wait
from tests.policy.bench import AHEAD, BEHIND, Bench, nodes_of, started

QUICK = {"min_runtime": 10 * MINUTE, "time_limit": 10 * MINUTE}


def test_a_quick_job_is_shown_before_an_older_one_because_it_starts_before_it():
    bench = Bench(nodes_of(1, gpus=1))
    bench.hold("b", 1, protected_for=HOUR, duration=HOUR)
    older, quick = bench.submit("a", 1), bench.submit("a", 1, **QUICK)
    bench.wait(MINUTE)
    assert bench.order() == [quick, older]
    bench.wait(HOUR)
    assert list(bench.running) == [quick]


def test_accounts_alternate_in_the_order_shown_and_unprotected_jobs_come_last():
    bench = Bench(1, "abc", {"a": 0.8, "b": 0.8}, lags={"a": 1})
    bench.hold("c", 8, protected_for=HOUR)
    spare = bench.submit("a", 4, min_runtime=0)
    a, b = ([bench.submit(account, 4) for _ in range(2)] for account in "ab")
    assert bench.order() == [a[0], b[0], a[1], b[1], spare]


def test_why_leads_with_the_reason_and_gives_both_lags():
    bench = Bench(1, {"x": 50, "x/a": 100, "y": 50, "y/b": 100}, {"x/a": AHEAD, "y/b": BEHIND})
    bench.hold("y/b", 6)
    why = bench.why(bench.submit("x/a", 6))
    assert why.startswith(
        "It is not far enough behind to preempt the runs in its way. x/a is 8 hours ahead, and stands at "
        "0.90. y/b is 46 hours behind, with 30 hours of credit. It needs 6 GPUs on one node."
    )
    assert "What would help: asking for at most 2 GPUs" in why


def test_a_job_that_its_owners_limit_holds_back_is_told_that_and_nothing_that_would_not_help():
    bench = Bench(1, person_gpus="4")
    bench.hold("a", 3, person=7)
    why = bench.why(bench.submit("a", 2, person=7, min_runtime=0))
    assert why == (
        "One person may hold 4 GPUs at once (person_gpus), and its owner has 3 GPUs. "
        "What would help: ending one of its owner's other jobs; asking for at most 1 GPU."
    )


def test_a_job_that_a_lowered_limit_can_never_admit_is_told_to_ask_for_fewer():
    bench = Bench(1)
    job, snapshot = bench.submit("a", 3), bench.snapshot()
    lowered = replace(snapshot, rules=snapshot.rules.changed({"person_gpus": "2"}))
    assert "cancelling it and asking for fewer" in explain_wait(lowered, job)[-1]


def test_why_says_what_makes_a_run_dear():
    bench = Bench(1, "ab", {"a": AHEAD})
    bench.hold("a", 8, saves_every=HOUR, saved=-20 * MINUTE, preempted=(-2 * HOUR,))
    assert (
        "costs 4.34 GPU-hours: 1m of grace, 2m to restart and 20m of unsaved work, × 1.4 for 1 recent "
        "preemption. It costs least just after a save. The offer is 8 GPUs × 20m, which is the full offer."
    ) in bench.why(bench.submit("b", 8))


def test_a_quick_job_is_told_that_it_spares_a_run_that_cannot_resume():
    bench = Bench(1)
    bench.hold("a", 8, resumable=False)
    why = bench.why(bench.submit("b", 1, **QUICK))
    assert why.startswith("A quick job preempts at once only runs that asked to be unprotected")
    assert "it cannot resume, and has run for 1h" in why
    assert "after a save" not in why


@pytest.mark.parametrize("protected_for", [0, HOUR])
def test_a_short_time_limit_is_advised_only_where_it_would_start_the_job(protected_for):
    def pool():
        bench = Bench(1, "ab", {"a": AHEAD, "b": BEHIND})
        bench.hold("b", 8, protected_for=protected_for)
        return bench

    asked, followed = pool(), pool()
    is_advised = "makes it a quick job" in asked.why(asked.submit("a", 8))
    job = followed.submit("a", 8, **QUICK)
    followed.wait(MINUTE)
    assert is_advised == (job in followed.running) == (not protected_for)


def test_the_minimum_runtime_that_is_advised_can_be_paid_for():
    def pool():
        return Bench(1, {"a": 5, "b": 95}, {"a": 1.0})

    asked, followed = pool(), pool()
    why = asked.why(asked.submit("a", 8, min_runtime=4 * HOUR, resumable=False))
    assert "What would help: a minimum runtime of 2h57s or less; making it resumable" in why
    job = followed.submit("a", 8, min_runtime=2 * HOUR + 57, resumable=False)
    assert started(followed.peek()) == [job]


def test_a_job_that_a_strict_lane_holds_back_is_told_so():
    bench = Bench(nodes_of(1, gpus=4), quick_lane="1", strict_lane="on")
    bench.hold("a", 2, protected_for=9 * HOUR, min_runtime=9 * HOUR)
    why = bench.why(bench.submit("b", 2, min_runtime=6 * HOUR, resumable=False))
    assert why.startswith("Its protection cannot begin for 9h: the pool keeps 1 GPU outside long protection")


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("resumable", [True, False])
def test_under_a_preset_a_job_on_the_whole_pool_is_protected_whether_or_not_it_can_resume(preset, resumable):
    bench = Bench(nodes_of(1, gpus=4), quick_lane="1", **PRESETS[preset])
    bench.submit("a", 4, min_runtime=8 * HOUR, time_limit=8 * HOUR, resumable=resumable)
    assert [each.protected_s for each in bench.peek().starts] == [8 * HOUR]

"""Each house rule does what it says, and shows in `why`. A bench's clock starts on a Monday at midnight."""

import pytest

from accounts.base.errors import Refused
from accounts.base.units import DAY, HOUR, MINUTE, WEEK
from budgets.hours import Hours
from budgets.presets import PRESETS
from budgets.rules import Rules
from scheduling.policy import queue_order
from tests.policy.bench import AHEAD, BEHIND, Bench, nodes_of, started, victims

SESSION = {"interactive": True, "resumable": False, "time_limit": 4 * HOUR}


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("Weekdays 9-18", "mon-fri 09:00-18:00"),
        ("saturday, Sun 0:00 - 24:00", "sat,sun 00:00-24:00"),
        ("fri-mon 22:30\N{EN DASH}06:00", "mon,fri,sat,sun 22:30-06:00"),
    ],
)
def test_hours_are_read_as_people_type_them(typed, shown):
    assert str(Hours.parse(typed)) == shown
    assert Hours.parse(shown) == Hours.parse(typed)


@pytest.mark.parametrize("typed", ["9-18", "mon", "mun 9-18", "mon 9-9", "mon 9-25", "mon 9:75-18"])
def test_other_hours_are_refused_with_an_example(typed):
    with pytest.raises(Refused, match="like: mon-fri"):
        Hours.parse(typed)


def test_hours_run_past_midnight_and_the_end_of_the_week():
    night = Hours.parse("sun 22:00-06:00")
    assert night.next(WEEK + HOUR, 0) == (WEEK - 2 * HOUR, WEEK + 6 * HOUR)
    assert night.next(6 * HOUR, 0) == (WEEK - 2 * HOUR, WEEK + 6 * HOUR)


def test_every_preset_replaces_any_other_and_reads_back_as_it_is_shown():
    assert len({frozenset(preset) for preset in PRESETS.values()}) == 1
    for preset in PRESETS.values():
        rules = Rules().changed(preset | {"reservations": "a/b c 2 daily 1-5; d 1 sat 0-24"})
        assert Rules().changed(rules.shown()) == rules


def test_sessions_go_first_by_day_and_preempt_no_batch_job_by_night():
    bench = Bench(1, "ab", {"a": AHEAD, "b": BEHIND}, interactive_hours="mon-fri 09:00-18:00")
    bench.hold("a", 8)
    session = bench.submit("b", 1, **SESSION)
    bench.wait(8 * HOUR)
    assert "outside interactive_hours (mon-fri 09:00-18:00) a session preempts no batch job" in bench.why(
        session
    )
    bench.wait(HOUR + MINUTE)
    assert bench.running[session].started == 9 * HOUR + MINUTE


@pytest.mark.parametrize(("hours", "preempts"), [("daily 0-24", True), ("none", False)])
def test_in_its_hours_a_session_need_not_outrank_its_victim(hours, preempts):
    bench = Bench(1, "ab", {"a": BEHIND, "b": AHEAD}, interactive_hours=hours)
    bench.hold("a", 8)
    bench.submit("b", 1, **SESSION)
    assert bool(victims(bench.peek())) == preempts


@pytest.mark.parametrize(("order", "first"), [("first-come", 0), ("priority", 1), ("runtime", 2)])
def test_the_order_inside_an_account(order, first):
    bench = Bench(1, account_order=order)
    jobs = [bench.submit("a", 8), bench.submit("a", 8, priority=1, time_limit=DAY)]
    jobs.append(bench.submit("a", 8, min_runtime=30 * MINUTE, time_limit=30 * MINUTE))
    assert started(bench.peek()) == queue_order(bench.snapshot())[:1] == [jobs[first]]


@pytest.mark.parametrize(
    ("setting", "value", "until"),
    [
        ("preempt_after_wait", "10m", 10 * MINUTE),
        ("preempt_after_run", "75m", 15 * MINUTE),
        ("preempt_saved_within", "10m", 8 * HOUR),
    ],
)
def test_cautious_preemption_waits_but_not_for_ever(setting, value, until):
    bench = Bench(1, "ab", {"a": AHEAD, "b": BEHIND}, **{setting: value})
    victim = bench.hold("a", 8, saved=-HOUR)
    job = bench.submit("b", 8)
    assert f"({setting})" in bench.why(job)
    bench.wait(until + 3 * MINUTE)
    assert until <= bench.runs_of(victim)[0].end - MINUTE <= until + MINUTE


@pytest.mark.parametrize(("priority", "preempts"), [(1, False), (2, True)])
def test_inside_an_account_only_a_gap_in_priority_preempts(priority, preempts):
    bench = Bench(1, priority_gap="2")
    bench.hold("a", 8)
    job = bench.submit("a", 8, priority=priority, person=7)
    assert bool(victims(bench.peek())) == preempts
    assert ("priority_gap" in bench.why(job)) != preempts


@pytest.mark.parametrize(
    ("settings", "remedy", "accepted"),
    [
        ({"require_time_limit": "on"}, "--time", {"time_limit": HOUR}),
        ({"resumable_beyond": "1d"}, "--resumable", {"time_limit": DAY}),
        ({"person_gpus": "1"}, "may hold 1 GPU at once", {"gpus": 1}),
    ],
)
def test_a_job_that_breaks_a_requirement_is_refused_with_the_remedy(settings, remedy, accepted):
    bench = Bench(1, **settings)
    bench.submit("a", 2, resumable=False)
    job = bench.submit("a", **{"gpus": 2, "resumable": False} | accepted)
    (refusal,) = bench.engine.result.refusals
    assert remedy in refusal.reason
    assert started(bench.peek()) == [job]


def test_a_person_holds_no_more_than_the_cap_in_all_their_accounts():
    bench = Bench(1, person_gpus="3")
    jobs = [
        bench.submit(account, 1, person=7, min_runtime=runtime) for account in "ab" for runtime in (0, HOUR)
    ]
    bench.wait()
    (waiting,) = set(jobs) - set(bench.running)
    assert "(person_gpus), and its owner has 3 GPUs" in bench.why(waiting)


def test_under_a_strict_lane_a_job_on_the_whole_pool_is_charged_but_makes_way_for_a_quick_job():
    bench = Bench(nodes_of(1, gpus=4), quick_lane="1", strict_lane="on")
    whole = bench.submit("a", 4, min_runtime=4 * HOUR)
    assert "strict_lane" in bench.why(whole)
    bench.wait(10 * MINUTE)
    assert bench.running[whole].charged
    quick = bench.submit("b", 1, min_runtime=600, time_limit=600)
    bench.wait(MINUTE)
    assert quick in bench.running


def test_a_reservation_is_lent_until_it_is_needed_and_is_there_every_day():
    bench = Bench(1, "ab", {"a": AHEAD}, reservations="a 6 daily 02:00-04:00")
    others = [bench.submit("b", 2, min_runtime=8 * HOUR) for _ in range(40)]
    assert "the reservation “a 6 mon-sun 02:00-04:00”" not in bench.why(others[0])
    for day in range(3):
        bench.wait(day * DAY + 3 * HOUR - bench.now)
        assert len(bench.running) == 4
        nightly = bench.submit("a", 6, duration=HOUR, resumable=False)
        assert day or "the reservation “a 6 mon-sun 02:00-04:00”" in bench.why(others[-1])
        bench.wait(MINUTE)
        assert nightly in bench.running


def test_a_reservation_for_an_unknown_account_is_refused():
    with pytest.raises(Refused, match="Did you mean 'vision'"):
        Rules().changed({"reservations": "visoin 1 daily 1-2"}).check_accounts(["vision"])


def test_under_a_strict_lane_jobs_on_the_whole_pool_still_get_promises_and_their_minimum_runtime():
    bench = Bench(nodes_of(1, gpus=4), "abc", {"a": BEHIND, "c": AHEAD}, quick_lane="1", strict_lane="on")
    bench.hold("c", 1, protected_for=HOUR)
    jobs = [bench.submit(account, 4, min_runtime=4 * HOUR) for account in "ab"]
    bench.wait()
    assert "It is promised a start within 1h1m30s" in bench.why(jobs[0])
    bench.wait(DAY)
    assert min(run.end - run.start for job in jobs for run in bench.runs_of(job)) >= 4 * HOUR

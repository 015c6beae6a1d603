"""Whose turn it is among one account's jobs."""

import pytest

from accounts.base.units import DAY, GPU, HOUR, MINUTE
from tests.policy.bench import Bench, nodes_of, started, victims


@pytest.mark.parametrize("min_runtime", [HOUR, 0])
def test_a_large_job_starts_when_the_work_before_it_ends_however_many_smaller_ones_follow(min_runtime):
    bench = Bench(nodes_of(10, gpus=10), "a")
    first = [bench.submit("a", 30, min_runtime, duration=hours * HOUR) for hours in (4, 6)]
    bench.wait(MINUTE)
    large = bench.submit("a", 50, min_runtime, duration=2 * HOUR)
    bench.wait(MINUTE)
    for _ in range(14):
        bench.submit("a", 20, min_runtime, duration=3 * HOUR)
        bench.wait(30 * MINUTE)
    assert 4 * HOUR <= bench.runs_of(large)[0].start <= 4 * HOUR + 3 * MINUTE
    assert [run.outcome for job in first for run in bench.runs_of(job)] == ["finished"] * 2


def test_an_urgent_job_that_needs_its_own_accounts_gpus_and_anothers_gets_its_turn():
    bench = Bench(1)
    bench.submit("a", 2), bench.submit("a", 2), bench.submit("b", 4)
    bench.wait(2 * HOUR)
    urgent = bench.submit("a", 6, priority=10, duration=HOUR)
    bench.wait(DAY)
    assert [run.outcome for run in bench.runs_of(urgent)] == ["finished"]


@pytest.mark.parametrize(("confirmed", "least", "most"), [(False, 0.4, 2 / 3), (True, 1, 1)])
def test_a_priority_that_no_manager_confirmed_wins_at_most_twice_an_equal_part(confirmed, least, most):
    bench = Bench(nodes_of(1, gpus=4), "a")
    for _ in range(80):
        bench.submit("a", 4, duration=2 * HOUR, person=1, priority=1, confirmed=confirmed)
        bench.submit("a", 4, duration=2 * HOUR, person=2), bench.submit("a", 4, duration=2 * HOUR, person=3)
    bench.wait(3 * DAY)
    assert least <= bench.snapshot().member_use[1, 1] / (4 * GPU * 3 * DAY) <= most


def test_a_priority_that_has_lapsed_says_so_and_still_orders_its_owners_jobs():
    bench = Bench(1, "a")
    bench.hold("a", 8, person=1, duration=DAY, protected_for=DAY, min_runtime=DAY)
    bench.wait(DAY - MINUTE)
    plain, urgent = (bench.submit("a", 4, person=1, priority=priority) for priority in (0, 5))
    other = bench.submit("a", 4, person=2)
    assert "Its priority of 5 does not count for now" in bench.why(urgent)
    assert bench.order() == [other, urgent, plain]


def test_a_higher_priority_preempts_inside_its_account_but_a_later_job_never_an_earlier_one():
    bench = Bench(1, "a")
    running = bench.hold("a", 8)
    bench.submit("a", 8)
    bench.wait(5 * DAY)
    assert not bench.runs_of(running)
    bench.submit("a", 8, priority=1)
    assert victims(bench.peek()) == [running]


def test_a_later_job_takes_free_gpus_that_the_first_cannot_use():
    bench = Bench(1)
    bench.hold("b", 6, protected_for=8 * HOUR, min_runtime=8 * HOUR)
    bench.submit("a", 8)
    later = bench.submit("a", 2)
    assert started(bench.peek()) == [later]

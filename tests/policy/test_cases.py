"""Situations that other schedulers have got wrong."""

from collections import Counter

import pytest

from accounts.base.units import DAY, GPU, HOUR, MINUTE
from tests.policy.bench import AHEAD, BEHIND, Bench, nodes_of, promised, started, victims


def test_one_victim_is_enough_and_it_is_always_the_same_one():
    chosen = set()
    for _ in range(3):
        bench = Bench(1, "abc", {"a": AHEAD, "b": AHEAD, "c": BEHIND})
        bench.hold("a", 4), bench.hold("b", 4)
        job = bench.submit("c", 4)
        decided = bench.peek()
        assert [each.for_job for each in decided.preemptions] == [job]
        chosen.add(victims(decided)[0])
    assert len(chosen) == 1


def test_nobody_is_preempted_for_a_job_that_cannot_start_yet():
    bench = Bench(4)
    for node in (1, 2, 3, 4):
        for _ in range(6):
            bench.hold("a", 1, on=[node], protected_for=HOUR)
        for _ in range(2):
            bench.hold("a", 1, on=[node], min_runtime=0)
    large = bench.submit("b", 8)
    decided = bench.peek()
    assert victims(decided) == []
    assert promised(decided)[large].due == HOUR

    bench.wait(MINUTE)
    quick = bench.submit("b", 1, min_runtime=600, time_limit=600)
    bench.wait(MINUTE)
    assert quick in bench.running


def test_a_large_run_that_is_behind_is_left_alone():
    bench = Bench(48, "ab", {"a": AHEAD, "b": BEHIND})
    bench.hold("b", 47 * 8, on=range(1, 48))
    bench.submit("a", 48)
    assert not bench.peek()


def test_a_repack_moves_only_small_runs_and_each_starts_again_at_once():
    bench = Bench(2, "ab", {"a": AHEAD, "b": BEHIND})
    stays, moves = bench.hold("b", 6, on=[1]), bench.hold("b", 2, on=[2])
    large = bench.submit("a", 8)
    assert victims(bench.peek()) == [moves]

    bench.wait(60)
    assert set(bench.running) == {stays, moves, large}
    assert bench.running[moves].started == bench.runs_of(moves)[0].end


def test_no_gpu_is_freed_for_two_jobs():
    bench = Bench(nodes_of(1, gpus=12))
    for _ in range(3):
        bench.hold("a", 4, min_runtime=0)
    first, second = bench.submit("b", 8), bench.submit("b", 8)
    assert [each.for_job for each in bench.peek().preemptions] == [first, first]

    bench.wait(60)
    assert first in bench.running
    assert second not in bench.running


def test_a_large_job_does_not_starve_among_small_protected_ones():
    bench = Bench(4, "ab", {"a": AHEAD, "b": BEHIND})
    for index in range(32):
        left = (index + 1) * 2 * HOUR // 32
        bench.hold("a", 1, on=[index % 4 + 1], min_runtime=2 * HOUR, protected_for=left, duration=left)
    for _ in range(200):
        bench.submit("a", 1, min_runtime=2 * HOUR, duration=2 * HOUR)
    large = bench.submit("b", 32)
    start_by = promised(bench.peek())[large].start_by
    assert start_by <= 2 * HOUR + 60 + 30

    for _ in range(11):
        bench.wait(10 * MINUTE)
        assert len(bench.running) == 32
    bench.wait(start_by - bench.now)
    assert list(bench.running) == [large]
    assert bench.running[large].protected_until > start_by


def test_a_job_that_can_never_fit_holds_nothing_up():
    bench = Bench(2)
    bench.hold("a", 8, on=[1], min_runtime=0), bench.hold("a", 8, on=[2], min_runtime=0)
    bench.submit("b", 24)
    fits = bench.submit("b", 8)
    bench.wait(60)
    assert fits in bench.running
    [refusal] = bench.engine.result.refusals
    assert "needs 24 GPUs, and the pool has 16 GPUs" in refusal.reason


def test_unprotected_work_fills_the_wait_and_then_makes_way():
    bench = Bench(1)
    bench.hold("a", 4, protected_for=HOUR, duration=HOUR)
    large = bench.submit("a", 8)
    filler = bench.submit("b", 4, min_runtime=0)
    bench.wait()
    assert filler in bench.running

    bench.wait(HOUR + 60)
    assert list(bench.running) == [large]
    assert [(run.end, run.outcome) for run in bench.runs_of(filler)] == [(HOUR + 60, "preempted")]


def test_one_pass_shares_a_free_node_between_two_floods():
    bench = Bench(1)
    owners = {bench.submit(account, 1): account for account in "ab" for _ in range(100)}
    assert Counter(owners[job] for job in started(bench.peek())) == {"a": 4, "b": 4}


def test_a_share_of_nothing_goes_last():
    bench = Bench(1, {"a": 0, "b": 100})
    bench.submit("a", 8)
    funded = bench.submit("b", 8)
    assert started(bench.peek()) == [funded]


def test_members_of_one_account_take_turns():
    bench = Bench(1, "a")
    jobs = [bench.submit("a", 8, min_runtime=30 * MINUTE, person=person) for person in (1, 2, 3)]
    bench.wait(DAY)
    held = [bench.world.members[1, person] / (8 * GPU * DAY) for person in (1, 2, 3)]
    assert held == pytest.approx([1 / 3] * 3, abs=0.08)
    assert all(len(bench.runs_of(job)) >= 2 for job in jobs)


def test_with_nobody_waiting_nobody_is_preempted():
    bench = Bench(1, "a")
    job = bench.submit("a", 8, min_runtime=30 * MINUTE)
    bench.wait(10 * DAY)
    assert bench.running[job].started == 0


def test_the_search_goes_on_past_an_account_that_is_all_protected():
    bench = Bench(1, "abc", {"a": 0.95, "b": 0.7, "c": BEHIND})
    bench.hold("a", 4, protected_for=HOUR)
    exposed = bench.hold("b", 4)
    bench.submit("c", 4)
    assert victims(bench.peek()) == [exposed]


def test_a_project_is_not_kept_waiting_by_its_siblings_overspending():
    shares = {"x": 50, "x/big": 80, "x/new": 20, "y": 50}
    bench = Bench(1, shares, {"x/big": 1.5, "y": 0.6})
    bench.hold("y", 8, protected_for=10 * MINUTE)
    job = bench.submit("x/new", 1)
    bench.wait(11 * MINUTE)
    assert job in bench.running
    assert bench.running[job].charged


def test_a_job_that_can_never_be_paid_for_is_told_what_it_can_afford():
    bench = Bench(2, {"a": 2, "b": 98})
    bench.submit("a", 16, min_runtime=8 * HOUR)
    small = bench.submit("a", 1)
    [refusal] = bench.engine.result.refusals
    assert "--min-runtime 4h12m" in refusal.reason
    assert [(each.job, each.protected_s) for each in bench.peek().starts] == [(small, HOUR)]


@pytest.mark.parametrize("gpus", [1, 8])
def test_chopping_work_into_quick_jobs_takes_nothing_from_others(gpus):
    bench = Bench(1, {"a": 10, "b": 90})
    for _ in range(2000):
        bench.submit("a", gpus, min_runtime=900, time_limit=900, duration=850)
    for _ in range(400):
        bench.submit("b", 1, duration=3 * HOUR)
    bench.wait(4 * DAY)
    assert min(bench.held_by_day("b", range(4))) >= 0.95 * 0.9 * 8 * DAY


@pytest.mark.parametrize(("gpus", "duration"), [(1, 6 * HOUR), (1, 100 * DAY), (4, 5 * HOUR)])
def test_two_accounts_settle_into_halves_of_every_day(gpus, duration):
    bench = Bench(1)
    jobs = max(8 * 28 * DAY // (gpus * duration), 8)
    for _ in range(jobs):
        bench.submit("a", gpus, duration=duration)
    bench.wait(7 * DAY)
    for _ in range(jobs):
        bench.submit("b", gpus, duration=duration)
    bench.wait(21 * DAY)
    parts = [held / (8 * DAY) for held in bench.held_by_day("b", range(21, 28))]
    assert parts == pytest.approx([0.5] * 7, abs=0.13)

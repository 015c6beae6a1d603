"""The rules of each step, one at a time."""

from dataclasses import replace

import pytest

from accounts.base.units import DAY, GPU, HOUR, MINUTE
from scheduling.policy import Holdings, Node, plan
from tests.policy.bench import AHEAD, BEHIND, Bench, nodes_of, promised, started, victims


def test_a_job_takes_the_smallest_rack_that_holds_it():
    nodes = [Node(n, f"n{n}", 8 * GPU, rack=rack) for n, rack in enumerate("xyxzxy", start=1)]
    bench = Bench(nodes)
    bench.submit("a", 16)
    assert [slot.node for slot in bench.peek().starts[0].slots] == [2, 6]


def test_a_small_job_takes_the_fullest_node_that_holds_it():
    bench = Bench(3)
    bench.hold("a", 7, on=[1]), bench.hold("a", 5, on=[3])
    bench.submit("b", 2)
    assert bench.peek().starts[0].slots[0].node == 3


def test_the_lane_keeps_a_gpu_outside_long_protection_for_a_quick_job():
    bench = Bench(nodes_of(1, gpus=4), quick_lane="1")
    for _ in range(4):
        bench.submit("a", 1, min_runtime=4 * HOUR)
    bench.wait(10 * MINUTE)
    assert sorted(run.protected_until > run.started for run in bench.running.values()) == [0, 1, 1, 1]
    quick = bench.submit("b", 1, min_runtime=600, time_limit=600)
    bench.wait(MINUTE)
    assert quick in bench.running


def test_a_quick_job_does_not_destroy_a_large_run():
    bench = Bench(16, "ab", {"a": BEHIND, "b": AHEAD})
    bench.hold("a", 128, on=range(1, 17))
    bench.submit("b", 1, min_runtime=600, time_limit=600)
    assert not bench.peek()


def test_a_job_that_was_just_typed_does_not_wait_for_its_owners_old_sweep():
    bench = Bench(1, {"a": 20, "b": 80}, {"a": AHEAD})
    bench.hold("b", 1, min_runtime=0)
    for _ in range(500):
        bench.submit("a", 1, min_runtime=900, time_limit=900, duration=900)
    bench.wait(20 * MINUTE)
    typed = bench.submit("a", 1, min_runtime=900, time_limit=900)
    bench.wait(11 * MINUTE)
    assert typed in bench.running


def test_a_first_job_saves_up_and_later_ones_cannot_spend_it():
    bench = Bench(1, {"a": 5, "b": 95}, {"a": 1.0})
    first = bench.submit("a", 8, min_runtime=4 * HOUR, resumable=False)
    later = bench.submit("a", 1, resumable=False)
    assert not bench.peek()
    assert f"Job {first} is first in its account" in bench.why(later)
    bench.wait(2 * DAY)
    assert first in bench.running


def test_a_grant_funds_an_account_with_no_share_and_no_more_than_it_holds():
    bench = Bench(1, {"a": 0, "b": 100})
    bench.engine._budgets = bench.grant("a", 10).balances
    for _ in range(8):
        bench.submit("a", 1, min_runtime=4 * HOUR, resumable=False)
    assert len(plan(bench.grant("a", 10)).starts) == 2


def test_a_grant_pays_even_where_those_above_have_spent_their_overdraft():
    bench = Bench(1, {"x": 50, "x/a": 50, "x/b": 50}, {"x/a": 1.3, "x/b": 3})
    job = bench.submit("x/a", 1, resumable=False)
    assert not bench.peek()
    assert started(plan(bench.grant("x/a", 1))) == [job]


def test_a_drain_waits_for_protection_and_lets_in_only_what_ends_first():
    bench = Bench([replace(nodes_of(1)[0], drain_by=HOUR)])
    held = bench.hold("a", 2, protected_for=2 * HOUR, min_runtime=2 * HOUR)
    short = bench.submit("b", 2, min_runtime=30 * MINUTE, resumable=False)
    long = bench.submit("b", 2, min_runtime=2 * HOUR, resumable=False)
    bench.wait(3 * HOUR)
    assert [bench.runs_of(job)[0].end for job in (short, held)] == [HOUR, 2 * HOUR + MINUTE]
    assert not bench.runs_of(long)
    assert not bench.running


def test_a_promise_on_a_node_that_fails_is_missed_with_its_cause_and_made_again():
    bench = Bench(2, "ab", {"a": AHEAD, "b": BEHIND})
    bench.hold("a", 8, on=[1], protected_for=10 * MINUTE), bench.hold("a", 8, on=[2], protected_for=HOUR)
    job = bench.submit("b", 8)
    bench.wait()
    snapshot = bench.snapshot()
    nodes = [replace(node, down_mgpu=node.mgpu * (node.id == 1)) for node in nodes_of(2)]
    decided = plan(replace(snapshot, holdings=Holdings(nodes, snapshot.holdings.runs.values(), 0)))
    assert "node n1 went down" in decided.missed[0].reason
    assert promised(decided)[job].due == HOUR


def test_unprotected_jobs_of_two_accounts_take_turns():
    bench = Bench(1)
    jobs = [bench.submit(account, 8, min_runtime=0) for account in "ab"]
    bench.wait(2 * DAY)
    assert bench.held_by_day("a", [1]) == pytest.approx(bench.held_by_day("b", [1]), rel=0.25)
    assert min(run.end - run.start for job in jobs for run in bench.runs_of(job)) >= 2 * HOUR


def test_a_large_job_is_not_starved_by_its_owners_small_ones():
    bench = Bench(1, {"a": 100})
    for start in range(8):
        bench.hold("a", 1, duration=(start + 1) * 20 * MINUTE)
    large = bench.submit("a", 8, duration=HOUR)
    bench.wait(1)
    for _ in range(400):
        bench.submit("a", 1, duration=160 * MINUTE)
    bench.wait(14 * HOUR + 10 * MINUTE)
    assert [run.outcome for run in bench.runs_of(large)] == ["finished"]


def test_the_victim_is_the_run_that_saved_most_recently():
    bench = Bench(1, "abc", {"a": AHEAD, "b": AHEAD - 0.1, "c": BEHIND})
    bench.hold("a", 4, saved=-50 * MINUTE)
    fresh = bench.hold("b", 4, saved=-MINUTE)
    bench.submit("c", 4, resumable=False)
    assert victims(bench.peek()) == [fresh]

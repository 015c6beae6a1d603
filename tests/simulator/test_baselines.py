from collections import Counter, defaultdict
from decimal import Decimal

import pytest

from accounts.base.units import GPU
from budgets.tree import Branch, Tree
from scheduling.simulator.baselines import POLICIES, replay_named
from scheduling.simulator.baselines.fair_tree import ranking
from scheduling.simulator.generator import generate
from tests.simulator.folders import scenario_with, starts, stays


def test_fifo_backfills_only_what_cannot_delay_the_first_in_line(tmp_path):
    jobs = [
        "running,0,ana,a,4,1000,600,1000",
        "large,1,ben,b,8,1000,600,",
        "endless,2,ana,a,1,10,600,",
        "long,3,ana,a,1,10,600,2000",
        "short,4,ana,a,1,500,600,996",
    ]
    found = starts(replay_named(scenario_with(tmp_path, jobs), "fifo"))
    assert found == {"running": 0, "short": 4, "large": 1000, "endless": 2000, "long": 2000}


def test_priority_preempts_only_low_work_and_is_first_come_first_served_at_the_top(tmp_path):
    jobs = ["low,0,ana,a,8,2000,0,", "top,500,ana,a,8,1000,600,", "also top,600,ben,b,8,1000,600,"]
    assert stays(replay_named(scenario_with(tmp_path, jobs), "priority")) == [
        ("low", 0, 560, "preempted"),
        ("top", 560, 1560, "finished"),
        ("also top", 1560, 2560, "finished"),
        ("low", 2560, 2560 + 120 + 1500, "finished"),
    ]


def test_a_baseline_does_not_demote_a_job_that_no_budget_could_pay_for(tmp_path):
    jobs = ["dear,0,ana,a,8,30000,28800,", "cheap,10,ben,b,8,100,600,"]
    scenario = scenario_with(tmp_path, jobs, {"budgets.csv": "account,share\na,1\nb,99\n"})
    result = replay_named(scenario, "priority")
    assert (starts(result), result.refusals) == ({"dear": 0, "cheap": 30000}, [])
    assert [each.work.name for each in replay_named(scenario, "gpufund").refusals] == ["dear"]


def test_quota_lends_nothing_but_lets_a_large_job_run_alone(tmp_path):
    jobs = [
        "a1,0,ana,a,4,1000,600,",
        "a2,1,ana,a,4,1000,600,",
        "b1,2,ben,b,2,10,600,",
        "b2,5000,ben,b,8,10,600,",
    ]
    found = starts(replay_named(scenario_with(tmp_path, jobs), "quota"))
    assert found == {"a1": 0, "b1": 2, "a2": 1000, "b2": 5000}


def test_fair_tree_serves_the_account_that_has_used_less_and_stops_nobody(tmp_path):
    jobs = ["a1,0,ana,a,8,1000,600,", "a2,1,ana,a,8,1000,600,", "b1,2,ben,b,8,1000,600,"]
    assert starts(replay_named(scenario_with(tmp_path, jobs), "fair-tree")) == {
        "a1": 0,
        "b1": 1000,
        "a2": 2000,
    }


def test_fair_tree_puts_everyone_under_a_better_served_account_last():
    shares = [(1, None, "x", 75), (2, 1, "x/busy", 50), (3, 1, "x/idle", 50), (4, None, "y", 25)]
    tree = Tree(Branch(*each[:3], Decimal(each[3])) for each in shares)
    use = {(2, 1): 80, (3, 2): 0, (4, 3): 15, (4, 4): 5}
    # Level FS: x has 0.75 ÷ 0.8 and y has 0.25 ÷ 0.2.
    assert list(ranking(tree, use)) == [[(4, 4)], [(4, 3)], [(3, 2)], [(2, 1)]]
    assert list(ranking(tree, dict.fromkeys(use, 0))) == [[(4, 3), (4, 4)], [(2, 1), (3, 2)]]


@pytest.mark.parametrize("policy", POLICIES)
def test_no_policy_overfills_a_node_or_invents_work(policy):
    scenario = generate(seed=3, shape="giant", gpus=32, node_gpus=4, teams=4, days=2, load=1.1)
    result, rules = replay_named(scenario, policy), scenario.rules
    changes, done_s, free_at = defaultdict(Counter), Counter(), {}
    for run in result.runs:
        job = run.work.job
        assert run.start >= free_at.get(job.id, job.submitted)
        assert sum(slot.mgpu for slot in run.slots) == job.needs.mgpu
        assert len(run.slots) == -(-job.needs.mgpu // (4 * GPU))
        worked_s = max(run.end - run.start - job.restart_s * (job.id in free_at), 0)
        if run.outcome == "preempted":
            worked_s = max(worked_s - rules.grace_s, 0)
            worked_s -= worked_s % (job.saves_every_s or 1)
        done_s[job.id] += worked_s
        free_at[job.id] = run.end
        assert run.outcome != "finished" or done_s[job.id] == run.work.duration_s
        for slot in run.slots:
            changes[slot.node].update({run.start: slot.mgpu})
            changes[slot.node].subtract({run.end: slot.mgpu})
    for steps in changes.values():
        held = 0
        for moment in sorted(steps):
            assert (held := held + steps[moment]) <= 4 * GPU
    assert len(done_s) > len(scenario.work) / 2

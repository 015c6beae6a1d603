import pytest

from accounts.base.units import HOUR, WEEK
from scheduling.simulator.baselines import replay_named
from scheduling.simulator.reading import read_scenario
from scheduling.simulator.scores import score
from tests.simulator.folders import scenario_with, stays


def test_the_scores_of_one_preemption(folder):
    result = replay_named(read_scenario(folder), "gpufund")
    assert stays(result) == [
        ("spare", 0, 1060, "preempted"),
        ("funded", 1060, 4660, "finished"),
        ("spare", 4660, 10980, "finished"),
    ]
    scores = score(result)
    assert (scores.occupancy, scores.contended) == (1, 10980 / 86400)
    assert (scores.waste, scores.charged) == pytest.approx((180 / 10980, 3600 / 10980))
    assert (scores.protected, scores.delivered, scores.finished, scores.preemptions) == (1, 1, 2, 1)
    assert [each.owed_gpu_hours for each in scores.accounts] == pytest.approx([0, 4 * 3660 / HOUR])
    assert (scores.delivered_worst, scores.quick_wait_p90) == (None, None)


def test_a_week_of_excess_does_not_make_up_for_a_week_of_nothing(tmp_path):
    jobs = [f"first,0,ana,a,8,{WEEK},600,", f"second,0,ben,b,8,{WEEK},600,"]
    scenario = scenario_with(tmp_path, jobs, {"scenario.toml": 'horizon = "14d"'})
    scores = score(replay_named(scenario, "fifo"))
    assert (scores.delivered, scores.delivered_worst, scores.worst_account) == (2 / 3, 0.5, "b")


def test_a_job_that_never_starts_waits_to_the_end_and_a_sweep_is_not_quick(tmp_path):
    sweep = [f"q{number},{400 + 100 * number},ben,b,1,10,600,600" for number in range(9)]
    scores = score(replay_named(scenario_with(tmp_path, ["hog,0,ana,a,8,99999,600,", *sweep]), "fifo"))
    assert scores.quick_wait_p50 == 86400 - 400
    assert [(each.gpus, each.jobs, each.never_started) for each in scores.sizes] == [
        ("1", 9, 9),
        ("5-8", 1, 0),
    ]


def test_a_scenario_without_jobs_has_nothing_to_measure(tmp_path):
    scores = score(replay_named(scenario_with(tmp_path, []), "gpufund"))
    assert (scores.occupancy, scores.delivered, scores.waste, scores.wait_p50) == (None,) * 4

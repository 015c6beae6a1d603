"""Jobs that save now and then, restart slowly, or cannot resume."""

from collections import Counter

import pytest

from accounts.base.errors import Refused
from accounts.base.units import DAY, HOUR
from scheduling.simulator.baselines import replay_named
from scheduling.simulator.generator import generate
from scheduling.simulator.reading import read_scenario
from scheduling.simulator.scores import score
from scheduling.simulator.writing import write_scenario
from tests.simulator.folders import JOBS_HEADER, stays, write_folder

HEADER = JOBS_HEADER.strip() + ",saves,restart\n"


def scenario_of(folder, *jobs, **files):
    return read_scenario(write_folder(folder, {"jobs.csv": HEADER + "\n".join(jobs)} | files))


def habits(scenario):
    return [(each.job.needs.resumable, each.job.saves_every_s, each.job.restart_s) for each in scenario.work]


@pytest.mark.parametrize(
    ("columns", "lost_s"), [(",", 180), ("Warned,600", 660), ("900,0", 160), ("1800,300", 1360)]
)
def test_a_preemption_loses_the_grace_the_restart_and_what_was_not_saved(tmp_path, columns, lost_s):
    jobs = f"spare,0,ana,a,8,7200,0,,{columns}", "funded,1000,ben,b,8,3600,3600,,,"
    result = replay_named(scenario_of(tmp_path, *jobs), "gpufund")
    end = 7200 + 3600 + lost_s
    assert stays(result)[-1] == ("spare", 4660, end, "finished")
    scores = score(result)
    assert (scores.waste, scores.useful) == pytest.approx((lost_s / end, 1 - lost_s / end))
    assert (scores.most_preemptions, scores.killed) == (1, 0)


def test_a_job_that_cannot_resume_loses_all_and_wants_nothing_more(tmp_path):
    jobs = "spare,0,ana,a,8,7200,0,,never,", "funded,1000,ben,b,8,3600,3600,,,"
    result = replay_named(scenario_of(tmp_path, *jobs), "gpufund")
    assert stays(result) == [("spare", 0, 1060, "preempted"), ("funded", 1060, 4660, "finished")]
    scores = score(result)
    assert (scores.killed, scores.occupancy, scores.useful) == (1, 1, pytest.approx(3600 / 4660))


def test_the_scores_of_divisions_entitled_jobs_long_jobs_and_a_burst(tmp_path):
    jobs = (
        f"long,0,ana,d/x,8,{2 * DAY},600,,,",
        f"over,0,ben,d/y,8,{DAY},600,,,",
        f"within,100,sue,saver,4,{HOUR},600,,,",
    )
    budgets = {"budgets.csv": "account,share\nd,50\nd/x,50\nd/y,50\nsaver,50\n"}
    scores = score(replay_named(scenario_of(tmp_path, *jobs, **budgets).changed({"horizon": "7d"}), "fifo"))
    assert (scores.entitled_wait_p90, scores.long_stay_hours) == (3 * DAY - 100, 48)
    assert scores.burst_hours == (3 * DAY + HOUR - 100) / HOUR
    assert scores.worst_division == pytest.approx(HOUR / (3 * DAY + HOUR - 100))


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("j,0,ana,a,8,60,0,,30m,", "saves is '30m'. Give warned, never, or the seconds"),
        ("j,0,ana,a,8,60,0,,,5m", "restart is '5m'. Give seconds with no unit"),
        ("j,0,ana,a,8,60,0,,,-5", "restart is -5"),
        ("j,0,ana,a,2-8,60,0,,never,", "an elastic job must be able to resume"),
    ],
)
def test_habits_that_make_no_sense_are_refused_with_their_line(tmp_path, job, cause):
    with pytest.raises(Refused, match=f"line 2.*{cause}"):
        scenario_of(tmp_path, job)


def test_columns_named_after_the_options_are_not_passed_over(tmp_path):
    jobs = "job,submitted,user,account,gpus,duration,min_runtime,saves_every\nj,0,ana,a,8,60,0,1800\n"
    with pytest.raises(Refused, match="saves_every is called saves"):
        scenario_of(tmp_path, **{"jobs.csv": jobs})


def test_generated_jobs_have_mixed_habits_that_survive_the_files(tmp_path):
    made = generate(seed=3, gpus=64, days=3)
    kinds = Counter(each.job.saves_every_s if each.job.needs.resumable else "never" for each in made.work)
    assert kinds.keys() == {"never", 0, 900, 1800, 3600}
    write_scenario(made, tmp_path)
    assert habits(read_scenario(tmp_path)) == habits(made)
    assert set(habits(generate(seed=3, gpus=64, days=3, ideal=True))) == {(True, 0, None)}

"""Lag on a live site."""

import pytest

from accounts.base import clock
from accounts.base.clock import to_seconds
from accounts.base.units import HOUR, MINUTE
from gpufund.loop import Scheduler
from scheduling import policy
from scheduling.lifecycle.jobs import set_priority
from scheduling.models.lags import PoolLags
from scheduling.scheduler.snapshots import take_snapshot
from tests.scheduling.lab import reasons, state


def hours_behind(lab, account):
    return policy.standings(take_snapshot(lab.pool))[account.pk].lag_s / HOUR


@pytest.fixture
def waiting(lab, agent, tree):
    """A job of pretraining, three hours behind a protected run of vision, with passes all along."""
    lab.start(tree.vision, 8, min_runtime_s=8 * HOUR)
    job = lab.submit(tree.pretraining, 8)
    lab.settle()
    for _ in range(18):
        lab.wait(10 * MINUTE)
    return job


def test_lag_and_a_jobs_time_as_first_survive_a_restart(lab, waiting, tree):
    # Its share is 2.4 GPUs, and with nobody else in its division asking, it is owed 4.2.
    assert hours_behind(lab, tree.pretraining) == pytest.approx((3 + 4) * 4.2 / 2.4, rel=0.01)
    before = take_snapshot(lab.pool).lags
    lab.skip(MINUTE)
    Scheduler().tick()
    after = take_snapshot(lab.pool).lags
    assert after.at == to_seconds(clock.now())
    assert after.funded[tree.pretraining.pk].behind_mgpu_s > before.funded[tree.pretraining.pk].behind_mgpu_s
    assert after.first_for_s[waiting.pk] > 0


def test_a_site_that_has_kept_no_lag_takes_it_from_its_jobs_and_runs(lab, waiting, tree):
    kept = [hours_behind(lab, account) for account in (tree.pretraining, tree.vision)]
    PoolLags.objects.all().delete()
    lab.settle()
    assert [hours_behind(lab, each) for each in (tree.pretraining, tree.vision)] == pytest.approx(kept, abs=1)


def test_work_that_ended_while_the_scheduler_was_away_stops_counting_when_it_ended(lab, agent, tree):
    job = lab.start(tree.vision, 4, time_limit_s=HOUR)
    lab.skip(6 * HOUR)
    lab.settle()
    assert state(job) == "timed_out"
    assert hours_behind(lab, tree.vision) == pytest.approx((3.6 - 4) / 3.2, abs=0.02)


def test_lag_shows_beside_standing(lab, waiting, tree, cli, api, olga, client):
    lag = f"{round(hours_behind(lab, tree.vision) * -1)} hours ahead"
    assert lag in next(line for line in cli("budget show").out.splitlines() if "vision" in line)
    rows = {each["account"]: each for each in api(olga).get("/api/v1/standings/").json()["results"]}
    assert (rows["language/data"]["lag_seconds"], rows["language/data"]["credit_seconds"]) == (0, 40 * HOUR)
    client.force_login(olga)
    for path in ("/queue/", "/admin/allocate/"):
        assert lag in client.get(path).text, path


def test_only_a_manager_confirms_a_priority(lab, agent, trusted, tree, ana, mia):
    lab.start(tree.vision, 8, min_runtime_s=8 * HOUR)
    job = lab.submit(tree.pretraining, person=ana, priority=3)

    def is_confirmed():
        return take_snapshot(lab.pool, kept=lab.kept).queue.jobs[job.pk].priority_confirmed

    assert not is_confirmed()
    set_priority(actor=mia, job=job, priority=3)
    assert is_confirmed()
    set_priority(actor=ana, job=job, priority=9)
    assert not is_confirmed()
    assert len(reasons(job, "priority")) == 2

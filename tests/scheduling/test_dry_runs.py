"""What a dry run foresees is what the live service then does."""

from datetime import timedelta
from math import inf

import pytest

from accounts.base.clock import to_seconds
from accounts.base.errors import Refused
from accounts.base.units import GPU, HOUR, MINUTE
from scheduling.intake.dry_runs import dry_run
from scheduling.intake.submission import Submission
from scheduling.lifecycle.drains import drain_node
from scheduling.models import Decision, Job, Promise
from scheduling.simulator import forecast
from tests.scheduling.lab import EPOCH, state

START = to_seconds(EPOCH)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """So that the speed of the machine decides nothing."""
    monkeypatch.setattr(forecast, "EFFORT_S", inf)


def foresee(lab, account, gpus, **terms):
    submission = Submission(mgpu=gpus * GPU, command=["train"], directory="/work", **terms)
    return dry_run(actor=lab.operator, submission=submission, pool=lab.pool, account=account)


def test_on_free_gpus_it_starts_at_once_and_nothing_is_stored(cli, lab, agent):
    lab.pool.refresh_from_db()
    version = lab.pool.version
    out = cli("submit --gpus 8 --account vision --dry-run -- train").out
    assert "nothing was submitted: 8 GPUs (simulated)" in out
    assert "It could start at once, protected." in out
    lab.pool.refresh_from_db()
    assert (Job.objects.count(), Decision.objects.count(), lab.pool.version) == (0, 0, version)


def test_it_foresees_the_promise_and_that_fewer_gpus_start_at_once(lab, agent, tree):
    lab.start(tree.vision, 6, min_runtime_s=8 * HOUR)
    lab.wait(HOUR)
    lab.put_behind(tree.pretraining)
    answer = foresee(lab, tree.pretraining, 8)
    assert answer.outlook[0].startswith(f"It would be promised a start by {EPOCH:%Y-%m-%d} 17:21:30")
    assert "With a minimum runtime of 5m, it would start no sooner." in answer.outlook
    assert "With 1 GPU, it could start at once, protected." in answer.outlook
    assert not Promise.objects.exists()
    job = lab.submit(tree.pretraining, 8)
    lab.settle()
    assert to_seconds(job.promises.get().start_by) == answer.forecast.start


def test_it_foresees_the_end_of_a_time_limit(lab, agent, tree):
    lab.start(tree.vision, 8, min_runtime_s=HOUR, time_limit_s=3 * HOUR)
    lab.wait(HOUR)
    assert foresee(lab, tree.data, 1, unprotected=True).forecast.start == START + 3 * HOUR
    job = lab.submit(tree.data, 1, unprotected=True)
    lab.wait(2 * HOUR - 1)
    assert state(job) == "queued"
    lab.wait(1)
    assert state(job) == "running"


def test_a_job_that_would_never_start_is_told_why_and_what_would_fit(lab, agent, tree, olga):
    drain_node(actor=olga, node=agent.node, by=EPOCH + timedelta(hours=3))
    answer = foresee(lab, tree.vision, 1, min_runtime_s=4 * HOUR)
    assert answer.outlook[0] == "It would not start in the next 7d8h."
    assert any("drain" in line for line in answer.outlook)
    assert [(each.min_runtime_s, each.start) for each in answer.alternatives] == [
        (5 * MINUTE, START),
        (2 * HOUR, START),
    ]


def test_a_forecast_that_runs_out_of_effort_says_so(lab, agent, tree, monkeypatch):
    monkeypatch.setattr(forecast, "EFFORT_S", 0)
    lab.start(tree.vision, 8, time_limit_s=2 * HOUR)
    answer = foresee(lab, tree.data, 1, unprotected=True)
    assert answer.forecast.cut_short
    assert "too busy" in answer.outlook[0]


def test_it_refuses_what_a_submission_would(lab, agent, tree):
    with pytest.raises(Refused, match="never fit"):
        foresee(lab, tree.vision, 9)

"""A site's own history as a scenario."""

import json
from datetime import timedelta

import pytest

from accounts.base import clock
from accounts.base.errors import Refused
from accounts.base.units import HOUR
from budgets.shares.dated import set_shares
from scheduling.allocating.history import scenario_of
from scheduling.lifecycle.jobs import cancel_job
from scheduling.lifecycle.nodes import change_node
from tests.scheduling.lab import EPOCH, outcomes


@pytest.fixture
def jobs(lab, agent, tree, trusted, ana):
    """Spare work for 1,000 s, a funded job for an hour in its place, and 500 s more of the spare work."""
    agent.stop_takes_s = 60
    spare = lab.start(tree.vision, 8, unprotected=True, resumable=True, command=["secret-flag"])
    lab.wait(1000)
    funded = lab.submit(tree.pretraining, 8, person=ana, time_limit_s=HOUR)
    lab.settle()
    for seconds in (60, HOUR, 120 + 500):
        lab.wait(seconds)
    agent.process(spare).end("exited", 0)
    cancel_job(actor=lab.operator, job=lab.submit(tree.data))
    lab.wait(100)
    assert outcomes(spare) == ["preempted", "finished"]
    return spare, funded


def test_an_export_replays_as_it_happened(cli, lab, agent, jobs, tmp_path):
    spare, funded = jobs
    change_node(actor=lab.operator, node=agent.node, rack="=1+1")
    assert "Wrote 2 jobs of pool default" in cli(f"scenario export {tmp_path}/past").out
    text = "".join(path.read_text() for path in (tmp_path / "past").iterdir())
    assert "n1,8,_1_1\n" in text
    assert "secret-flag" not in text
    assert json.loads(cli(f"simulate {tmp_path}/past --out {tmp_path}/out --json").out)["finished"] == 2
    replayed = [line.split(",")[:4] for line in (tmp_path / "out/runs.csv").read_text().splitlines()[1:]]
    assert replayed == [
        [str(run.job_id), *(str((moment - EPOCH).seconds) for moment in (run.start, run.end)), outcome]
        for run, outcome in zip(
            (spare.runs.first(), funded.runs.get(), spare.runs.last()),
            ("preempted", "finished", "finished"),
            strict=True,
        )
    ]
    assert "cannot be replayed" in cli(f"scenario export {tmp_path}/none --from 2999-01-01").err
    assert not (tmp_path / "none").exists()


def test_a_period_has_the_work_that_was_left_and_the_shares_of_its_end(lab, jobs, olga):
    end = clock.now()
    lab.skip(10)
    set_shares(actor=olga, pool=lab.pool, shares={"vision": 5}, reason="A cut")
    scenario = scenario_of(lab.pool, EPOCH + timedelta(seconds=1060 + 600), end)
    assert [(each.job.submitted, each.duration_s) for each in scenario.work] == [(0, 500), (0, 3000)]
    assert {each.path: each.share for each in scenario.tree.branches.values()}["vision"] == 40
    with pytest.raises(Refused, match="had no GPUs"):
        scenario_of(lab.pool, EPOCH - timedelta(days=2), EPOCH - timedelta(days=1))


def test_a_pool_without_jobs_has_nothing_to_export(lab, agent, api, olga):
    assert "scenario generate" in api(olga).get("/api/v1/scenario/").json()["detail"]

"""G6 and G9 in the live service: promises are kept, and everything has a reason."""

import random
import re

import pytest

from accounts.base import clock
from accounts.base.units import HOUR, MINUTE
from scheduling.lifecycle.drains import drain_node, resume_node
from scheduling.models import Job, Promise, Run
from scheduling.reports.explanations import explain_job
from scheduling.scheduler.passes import run_pass
from tests.scheduling.lab import reasons, state


def live_through(lab, seconds):
    """Wake only when a pass has asked for it or an agent has news, as the loop does."""
    end = clock.now().timestamp() + seconds
    lab.settle()
    while (now := clock.now().timestamp()) < end:
        moments = [end, *(due.timestamp() for due in [run_pass(lab.pool)] if due)]
        for agent in lab.agents:
            for each in agent.processes.values():
                moments += [each.warned + agent.stop_takes_s] if each.warned and not each.ended else []
        lab.wait(max(min(moments) - now, 1))


@pytest.fixture
def promised(lab, agent, tree):
    """A job for the whole node, behind protections that end in one hour and in two."""
    agent.stop_takes_s = 60
    for hours in (7, 8):
        lab.start(tree.vision, 3, min_runtime_s=hours * HOUR, resumable=True)
    lab.wait(6 * HOUR)
    lab.put_behind(tree.pretraining)
    job = lab.submit(tree.pretraining, 8)
    lab.settle()
    return job


def test_g6_a_promise_is_kept_while_its_gpus_take_work_that_ends_in_time(lab, promised, tree, api, nat):
    start_by = promised.promises.get().start_by
    assert (start_by - clock.now()).total_seconds() == 2 * HOUR + 60 + 30
    short = lab.start(tree.data, 1, min_runtime_s=HOUR)
    long = lab.submit(tree.data, 1, min_runtime_s=3 * HOUR)
    why = api(nat).get(f"/api/v1/jobs/{promised.pk}/why/").json()["reasons"]
    assert f"will start by {start_by:%Y-%m-%d %H:%M:%S}" in why[0]
    live_through(lab, 2 * HOUR + 90)
    run = promised.runs.get()
    assert (promised.promises.get().state, run.protected_s, state(long)) == ("kept", HOUR, "queued")
    assert run.start <= start_by
    why = api(nat).get(f"/api/v1/jobs/{short.pk}/why/?run=1").json()
    assert [each["kind"] for each in why["decisions"]] == ["start", "preemption", "end"]
    assert f"job {promised.pk} (language/pretraining, 8 GPUs)" in why["decisions"][1]["reason"]


def test_g6_a_promise_that_a_drain_breaks_is_recorded_and_made_again(lab, agent, promised, olga):
    drain_node(actor=olga, node=agent.node)
    lab.settle()
    missed = promised.promises.get()
    assert (missed.state, reasons(promised, "missed_promise")) == ("missed", [missed.cause])
    assert "drain" in missed.cause
    resume_node(actor=olga, node=agent.node)
    live_through(lab, 2 * HOUR + 90)
    assert [each.state for each in promised.promises.order_by("id")] == ["missed", "kept"]


def test_g9_a_job_that_backs_off_says_until_when(lab, agent, tree):
    job = lab.submit(tree.vision)
    agent.broken_jobs.add(job.pk)
    lab.settle()
    job.refresh_from_db()
    assert f"queued again at {job.retry_at:%Y-%m-%d %H:%M:%S}" in explain_job(job)[0]
    assert "waits 30s before retry 1 of 3" in reasons(job, "backoff")[0]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_g6_and_g9_hold_through_a_random_live_history(lab, tree, seed):
    pick = random.Random(seed).choice
    lab.set(window="4h", min_runtime_floor="1m", turn="20m", quick_lane=str(seed))
    for takes_s in (0, 60):
        lab.add_node(4).stop_takes_s = takes_s
    lab.put_behind(tree.vision)
    for _ in range(10):
        funding = pick([{"unprotected": True}, *({"min_runtime_s": n * MINUTE} for n in (10, 25, 25))])
        account = pick([tree.vision, tree.pretraining, tree.data, tree.language])
        lab.submit(account, pick([1, 1, 2, 4]), resumable=pick([True, False]), **funding)
        live_through(lab, pick([0, 200, 900]))
    for job in Job.objects.filter(state="queued"):
        assert any(re.search(r"\d+ GPU", line) for line in explain_job(job)[1:]), "G9"

    promises = Promise.objects.exclude(state="open", start_by__gte=clock.now())
    assert {each.state for each in promises} == {"kept"}, "G6"
    for each in promises:
        assert each.job.runs.filter(start__range=(each.made_at, each.start_by)).exists(), "G6"
    assert Run.objects.filter(stop_reason="preempted").exists()
    for run in Run.objects.all():
        decisions = run.job.decisions.filter(run_number=run.number).exclude(kind="end")
        told = list(decisions.values_list("kind", "reason"))
        counts = [sum(kind == each for kind, _ in told) for each in ("start", "preemption", "funding")]
        assert counts == [1, run.stop_reason == "preempted", len(run.funding) - 1], "G9"
        assert [reason for _, reason in told if not re.search(r"\d", reason)] == [], "G9"
        assert run.protected_s or "unprotected" in dict(told)["start"].lower(), "G9"

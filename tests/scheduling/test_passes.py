import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection, transaction
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from accounts.base import clock
from accounts.base.errors import Conflict
from accounts.base.sql import consistent_read
from accounts.base.units import GPU, HOUR
from budgets.models.pools import LastPass, Pool
from budgets.pools import ensure_pool
from budgets.shares.dated import set_shares
from gpufund import loop
from scheduling import policy
from scheduling.lifecycle.jobs import cancel_job
from scheduling.models import Decision, Device, Job, Run
from scheduling.scheduler import gates
from scheduling.scheduler.applying import apply_plan, apply_what_fits
from scheduling.scheduler.passes import run_pass
from scheduling.scheduler.snapshots import take_snapshot
from tests.scheduling.lab import outcomes, reasons

on_postgresql = pytest.mark.skipif(
    connection.vendor != "postgresql", reason="SQLite has one writer at a time"
)


def test_a_stale_plan_is_rejected_whole(lab, agent, tree, olga):
    jobs = [lab.submit(tree.vision) for _ in range(3)]
    plan, version = policy.plan(take_snapshot(lab.pool)), lab.pool.version
    assert len(plan.starts) == 3
    cancel_job(actor=olga, job=jobs[2])
    with pytest.raises(Conflict):
        apply_plan(lab.pool, plan, version=version)
    assert not Run.objects.exists()


def test_a_submission_spoils_no_plan(lab, agent, tree):
    job = lab.submit(tree.vision)
    plan, version = policy.plan(take_snapshot(lab.pool)), lab.pool.version
    lab.submit(tree.vision)
    apply_plan(lab.pool, plan, version=version)
    assert Run.objects.get().job == job


def test_a_plan_that_gives_out_too_much_changes_nothing(lab, agent, tree):
    slots = (policy.Slot(agent.node.pk, 8 * GPU),)
    plan = policy.Plan(starts=[policy.Start(lab.submit(tree.vision, 8).pk, slots, 0, "") for _ in range(2)])
    with pytest.raises(RuntimeError, match="more GPUs"):
        apply_plan(lab.pool, plan, version=lab.pool.version)
    assert (Run.objects.count(), Decision.objects.count()) == (0, 0)
    assert not Device.objects.filter(held_mgpu__gt=0).exists()


def test_a_start_that_finds_no_gpus_is_set_aside_and_the_rest_go_ahead(lab, agent, tree):
    first, bad = lab.submit(tree.vision, 6), lab.submit(tree.vision, 4)
    last = lab.submit(tree.vision, 2)
    starts = [policy.Start(j.pk, (policy.Slot(agent.node.pk, j.mgpu),), 0, "") for j in (first, bad, last)]
    apply_what_fits(lab.pool, policy.Plan(starts=starts), version=lab.pool.version)
    assert [each.job for each in Run.objects.all()] == [first, last]
    assert "It could not start, and waits 30s" in reasons(bad, "backoff")[0]
    assert bad.pk not in take_snapshot(lab.pool).queue.jobs


def test_a_write_during_every_pass_cannot_keep_a_job_from_a_free_gpu(lab, agent, tree, monkeypatch):
    lab.scheduler.tick()
    job, plan, outside = lab.submit(tree.vision), policy.plan, len(connection.atomic_blocks)

    def plan_beside_a_writer(snapshot):
        if len(connection.atomic_blocks) == outside:  # Otherwise the writer would wait for the lock.
            Pool.objects.update(version=F("version") + 1)
        return plan(snapshot)

    monkeypatch.setattr(policy, "plan", plan_beside_a_writer)
    lab.scheduler.tick()
    assert outcomes(job) == ["running"]
    assert LastPass.objects.get().lost == 2


def test_jobs_that_swap_pools_unseen_start_only_where_they_are(lab, agent, tree):
    jobs, other = [lab.submit(tree.vision) for _ in range(5)], ensure_pool("other")
    ids = [each.pk for each in jobs]
    Job.objects.filter(pk__in=ids[1:3]).update(pool=other)
    take_snapshot(lab.pool, kept=lab.kept)
    # The queue keeps its length and its sum of ids.
    Job.objects.filter(pk__in=[ids[0], ids[3]]).update(pool=other)
    Job.objects.filter(pk__in=ids[1:3]).update(pool=lab.pool)
    run_pass(lab.pool, lab.kept)
    assert sorted(Run.objects.values_list("job", flat=True)) == [ids[1], ids[2], ids[4]]


def test_a_dependency_that_cannot_be_reviewed_holds_up_no_other_job(lab, agent, tree, monkeypatch, caplog):
    first = lab.submit(tree.vision)
    lab.submit(tree.vision, after=[first.pk])
    monkeypatch.setattr(gates, "_review_dependency", lambda _: 1 / 0)
    run_pass(lab.pool)
    assert outcomes(first) == ["running"]
    assert "could not be reviewed" in caplog.text


def test_the_database_refuses_a_second_open_run_and_an_overfilled_device(lab, agent, tree):
    job = lab.start(tree.vision)
    with pytest.raises(IntegrityError), transaction.atomic():
        Run.objects.create(job=job, number=2, pool=lab.pool, mgpu=GPU, funding=[])
    with pytest.raises(IntegrityError), transaction.atomic():
        Device.objects.update(held_mgpu=F("held_mgpu") + 1)


def test_a_pass_makes_no_more_queries_for_more_jobs(lab, tree):
    lab.add_node(32)
    lab.start(tree.vision)  # With no run at all, a snapshot skips a query.
    counts = []
    for jobs in (2, 20):
        for _ in range(jobs):
            lab.submit(tree.vision)
        with CaptureQueriesContext(connection) as queries:
            run_pass(lab.pool)
        counts.append(len(queries))
    assert (Run.objects.count(), counts[0]) == (23, counts[1])


def together(*tasks):
    barrier = threading.Barrier(len(tasks))

    def run(task):
        try:
            barrier.wait()
            return task()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(tasks)) as threads:
        return list(threads.map(run, tasks))


@on_postgresql
@pytest.mark.django_db(transaction=True)
def test_two_schedulers_and_a_repeating_agent_start_and_book_each_run_once(lab, agent, tree):
    def schedule():
        run_pass(ensure_pool("default"))

    for _ in range(5):
        jobs = [lab.submit(tree.vision, 2, time_limit_s=10) for _ in range(4)]
        together(schedule, schedule, schedule)
        assert [outcomes(job) for job in jobs] == [["running"]] * 4
        agent.sync()
        lab.skip(10)
        together(agent.sync, agent.sync, schedule)
    assert lab.used(tree.vision) == (400, 400)


@on_postgresql
@pytest.mark.django_db(transaction=True)
def test_a_race_of_one_submission_makes_one_job_which_a_snapshot_in_progress_misses(lab, agent, tree):
    with consistent_read():
        assert not Job.objects.exists()
        together(*[lambda: lab.submit(tree.vision, idempotency_key="k")] * 3)
        assert not Job.objects.exists()
    assert Job.objects.count() == 1


def tick_until(lab, seconds):
    for _ in range(seconds):
        lab.skip(1)
        lab.scheduler.tick()


def test_an_idle_tick_is_one_query_and_a_submission_wakes_the_next(
    lab, agent, tree, django_assert_num_queries
):
    lab.scheduler.tick()
    with django_assert_num_queries(1):
        lab.scheduler.tick()
    job = lab.submit(tree.vision)
    lab.scheduler.tick()
    assert outcomes(job) == ["running"]


def test_the_loop_wakes_when_a_protection_ends(lab, agent, tree):
    lab.set(min_runtime_floor="1s", window="100s")
    first = lab.start(tree.vision, 8, min_runtime_s=7, resumable=True)
    lab.submit(tree.pretraining, 8, min_runtime_s=1)
    tick_until(lab, 9)
    run = first.runs.get()
    assert run.stop_ordered_at == run.protected_until


def test_the_loop_wakes_when_a_back_off_ends(lab, agent, tree):
    lab.set(backoff="4s")
    job = lab.submit(tree.vision)
    agent.broken_jobs.add(job.pk)
    lab.settle()
    tick_until(lab, 6)
    first, second = job.runs.all()
    assert second.created_at - first.end == timedelta(seconds=4)


def test_the_loop_wakes_when_a_dated_share_starts(lab, agent, tree, olga):
    job = lab.start(tree.vision)
    lab.wait(HOUR)
    start = clock.now() + timedelta(seconds=3)
    set_shares(actor=olga, pool=lab.pool, shares={"vision": 0}, reason="A cut", starts_at=start)
    tick_until(lab, 5)
    assert job.decisions.get(kind="funding").at == start


def test_an_error_in_one_pool_is_logged_and_stops_nothing(lab, agent, tree, monkeypatch, caplog):
    broken = ensure_pool("broken")
    monkeypatch.setattr(
        loop, "run_pass", lambda pool, kept: 1 / 0 if pool == broken else run_pass(pool, kept)
    )
    job = lab.submit(tree.vision)
    tick_until(lab, 7)
    assert outcomes(job) == ["running"]
    assert caplog.text.count("A pass over pool broken failed") == 2

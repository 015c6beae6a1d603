"""Plays the demo's nodes and members. The real scheduler does the rest."""

import threading
from contextlib import suppress
from datetime import datetime, timedelta
from random import Random

from django.db import connection, transaction

from accounts.base import clock
from accounts.base.errors import Refused
from accounts.base.units import GPU, HOUR, MINUTE
from accounts.models import Role
from budgets.pools import find_pool, lock_pool
from gpufund.demo import activity, past, script
from gpufund.local_site import POOL
from scheduling.intake.submission import Submission, submit_job
from scheduling.lifecycle.health import update_capacity
from scheduling.lifecycle.logs import log_size, store_log
from scheduling.lifecycle.metering import book_run, closable_until
from scheduling.lifecycle.runs import begin_run, end_run
from scheduling.models import Allocation, Job, Node, Run
from scheduling.simulator.habits import typical_restart_s, typical_saves_every_s

TICK_S = 2
REPORT_EVERY_S = 15
SUBMIT_EVERY_S = 10
STOP_TAKES = timedelta(seconds=4)
LONG_JOBS_WAITING, QUICK_JOBS_OPEN = 8, 5
"""Members submit only while there are fewer than these."""


class Lab:
    def __init__(self) -> None:
        self.pool, self.random = find_pool(POOL), Random(past.SEED)
        self.reported_s = self.submitted_s = 0

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.tick()
            stop.wait(TICK_S)
        connection.close()

    def tick(self) -> None:
        now = clock.now()
        now_s = clock.to_seconds(now)
        for run in Run.objects.filter(end=None).select_related("job", "pool"):
            if run.start is None or _ending(run, now) or closable_until(run, now):
                _advance(run, now)
        if now_s >= self.reported_s + REPORT_EVERY_S:
            self.reported_s = now_s
            _report(now)
        if now_s >= self.submitted_s + SUBMIT_EVERY_S:
            self.submitted_s = now_s
            with suppress(Refused):  # A visitor may have taken the share or the GPUs away.
                self._submit()

    def _submit(self) -> None:
        jobs, random = self.pool.jobs.filter(state__in=Job.OPEN_STATES), self.random
        quick = jobs.filter(time_limit_s__lt=HOUR)
        if jobs.filter(state=Job.State.QUEUED).exclude(pk__in=quick).count() < LONG_JOBS_WAITING:
            gpus, duration_s, limit_s = random.choice((1, 1, 2, 4)), random.randint(HOUR, 8 * HOUR), None
        elif quick.count() < QUICK_JOBS_OPEN:
            gpus, duration_s, limit_s = 1, random.randint(20, 2 * MINUTE), 10 * MINUTE
        else:
            return
        roles = Role.objects.filter(kind=Role.Kind.MEMBER).select_related("person", "account").order_by("id")
        own = roles.filter(person__username="researcher").exclude(person__in=jobs.values("person"))
        if not (choices := own or roles):
            return
        role = random.choice(choices)
        submission = Submission(
            mgpu=gpus * GPU,
            command=script.command_for(duration_s),
            directory=script.DIRECTORY,
            name=past.job_name(duration_s, limit_s),
            time_limit_s=limit_s,
            saves_every_s=typical_saves_every_s(random),
            restart_s=typical_restart_s(gpus * GPU),
        )
        submit_job(actor=role.person, submission=submission, pool=self.pool, account=role.account)


def _step(run: Run, now: datetime) -> int:
    return run.job.ran_s + int((now - (run.start or now)).total_seconds())


def _ending(run: Run, now: datetime) -> str | None:
    """The outcome of a run whose end has come."""
    if run.stop_ordered_at:
        return run.stop_reason if now >= run.stop_ordered_at + STOP_TAKES else None
    if _step(run, now) >= script.duration_s(run.job):
        return Run.Outcome.FINISHED
    limit_s = run.job.time_limit_s
    return Run.Outcome.TIMED_OUT if limit_s and _step(run, now) >= limit_s else None


@transaction.atomic
def _advance(run: Run, now: datetime) -> None:
    lock_pool(run.pool)
    run = Run.objects.select_related("job", "pool").get(pk=run.pk)
    if run.end:
        return
    if run.start is None:
        start = max(now, run.created_at)
        begin_run(run, start=start, protected_until=start + timedelta(seconds=run.protected_s))
        store_log(run.uuid, 0, b"This is a demo: the command is not executed.\n")
    elif outcome := _ending(run, now):
        end_run(run, end=now, outcome=outcome, exit_code=0 if outcome == Run.Outcome.FINISHED else None)
    elif until := closable_until(run, now):
        book_run(run, until)
        run.save()


def _report(now: datetime) -> None:
    """What nodes send unasked: a heartbeat, their runs' logs, and samples."""
    nodes, now_s = Node.objects.filter(simulated=True, retired_at=None), clock.to_seconds(now)
    for node in nodes.exclude(silent_since=None):  # The machine has slept.
        with transaction.atomic():
            lock_pool(node.pool)
            nodes.filter(pk=node.pk).update(silent_since=None, heard_at=now)
            update_capacity(node.pool, now)
    nodes.update(heard_at=now)
    held = list(Allocation.objects.filter(held=True, run__start__isnull=False).select_related("run__job"))
    for run in {each.run for each in held}:
        store_log(run.uuid, log_size(run.uuid), script.log_line(_step(run, now)).encode())
    for node in nodes.prefetch_related("devices"):
        activity.send_samples(node, list(node.devices.all()), held, range(now_s, now_s + 1, REPORT_EVERY_S))

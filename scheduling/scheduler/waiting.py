"""Reads jobs into the policy's types. A pass may see 100,000, so this reads rows, and only what changed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from django.db.models import Count, Q, QuerySet, Sum

from accounts.base.sql import UnixTime, among, plain_rows
from budgets.models import Pool
from scheduling import policy
from scheduling.lifecycle.eligibility import barred_nodes
from scheduling.models import Job
from scheduling.models.jobs import HABIT_FIELDS, known_habits

Row = tuple[Any, ...]
Barred = Mapping[int, frozenset[int]]


def waiting_jobs(pool: Pool, now: datetime) -> QuerySet[Job]:
    """Queued jobs that have no run, no gate and no back-off."""
    jobs = pool.jobs.filter(Q(retry_at=None) | Q(retry_at__lte=now), state=Job.State.QUEUED, gate="")
    return jobs.exclude(pk__in=pool.runs.filter(end=None).values("job"))


def read_jobs(pool: Pool, jobs: QuerySet[Job]) -> dict[int, policy.Job]:
    rows = _rows(jobs)
    return {job.id: job for job in _as_jobs(rows, barred_nodes(pool, {row[2] for row in rows}))}


class KeptQueue:
    """One pool's queue, kept from read to read. It serves one thread, and each read outdates the last."""

    def __init__(self) -> None:
        self._queue = policy.Queue()
        self._barred: Barred = {}
        self._version: int | None = None
        self._altered: list[int] = []
        """Promised jobs that stand in the queue otherwise than they are stored."""

    def read(
        self, pool: Pool, waiting: QuerySet[Job], running: Collection[int], promised: Mapping[int, policy.Job]
    ) -> policy.Queue:
        """`promised` jobs stand in the queue as they are given."""
        version, self._version = self._version, None  # Should this read fail, the next starts afresh.
        if version is None or version > pool.version or not self._catch_up(pool, waiting, version, running):
            rows = _rows(waiting)
            self._barred = barred_nodes(pool, {row[2] for row in rows})
            self._queue = policy.Queue(_as_jobs(rows, self._barred))
        known = self._queue.jobs
        self._altered = [job.id for job in promised.values() if known.get(job.id, job) != job]
        for job in self._altered:
            self._queue.remove(job)
            self._queue.add(promised[job])
        self._version = pool.version
        return self._queue

    def forget(self) -> None:
        """The next read starts afresh."""
        self._version = None

    def _catch_up(self, pool: Pool, waiting: QuerySet[Job], version: int, running: Collection[int]) -> bool:
        """Read again the jobs that are new or changed. False if the queue is still not the waiting jobs.

        That happens when a job moves to another pool, or a cap's hold begins or ends.
        """
        queue, known = self._queue, self._queue.jobs
        changed = pool.jobs.filter(
            Q(changed_in__gte=version) | Q(state=Job.State.QUEUED, gate="", retry_at__isnull=False)
        )
        suspects = {*self._altered, *changed.order_by().values_list("id", flat=True)}
        newest = max(known, default=0)
        rows = _rows(waiting.filter(pk__gt=newest))
        if older := [job for job in suspects if job <= newest]:
            rows += _rows(waiting.filter(pk__in=among(older, "bigint")))
        barred = barred_nodes(pool, {*self._barred, *(row[2] for row in rows)})
        if not self._barred.items() <= barred.items():
            return False
        for job in known.keys() & {*suspects, *running}:
            queue.remove(job)
        for arrival in _as_jobs(rows, barred):
            queue.add(arrival)
        self._barred = barred
        return waiting.aggregate(jobs=Count("*"), ids=Sum("id", default=0)) == {
            "jobs": len(known),
            "ids": sum(known),
        }


def _rows(jobs: QuerySet[Job]) -> list[Row]:
    return plain_rows(
        jobs.order_by().values_list(
            *("id", "account", "person", UnixTime("submitted_at"), "time_limit_s", "priority", "interactive"),
            *("mgpu", "min_runtime_s", "ran_s", "resumable", "cpus", "memory_mb", "nodes", "barred"),
            *("most_mgpu", "priority_confirmed", *HABIT_FIELDS),
        )
    )


def _as_jobs(rows: Iterable[Row], barred: Barred) -> Iterator[policy.Job]:
    needs = cache(policy.Needs)
    ids_in = cache(lambda text: frozenset(map(int, text.split())))
    for row in rows:
        pk, account, person, submitted, limit_s, priority, interactive = row[:7]
        mgpu, min_s, ran_s, resumable, cpus, memory_mb, nodes, ruled_out, most_mgpu = row[7:16]
        protection_s = min_s if limit_s is None else min(min_s, limit_s - ran_s)
        closed = ids_in(ruled_out) if ruled_out else barred[person]
        spread = nodes if nodes > 1 else 0
        wants = needs(
            mgpu, protection_s, bool(resumable), cpus, memory_mb, nodes == 1, closed, spread, most_mgpu
        )
        saves_every_s, restart_s = known_habits(*row[17:])
        further = bool(interactive), saves_every_s or 0, restart_s, bool(row[16])
        yield policy.Job(pk, account, person, submitted, wants, limit_s, priority, *further)

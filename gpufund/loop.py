"""The scheduler: a pass for each pool whenever it has changed, or a moment that matters has come."""

import logging
import threading
from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import connection
from django.db.models import Count, OuterRef, QuerySet, Subquery

from accounts.base import clock
from budgets.models import Pool
from budgets.models.pools import LastPass
from scheduling.lifecycle.health import mark_silent
from scheduling.models import Job
from scheduling.scheduler.overflow import move_jobs
from scheduling.scheduler.passes import run_pass
from scheduling.scheduler.waiting import KeptQueue

logger = logging.getLogger(__name__)

POLL_S = 0.2
LONGEST_REST = timedelta(seconds=60)
"""Catches what raises no version and has no date, such as a person becoming trusted."""
BETWEEN_MOVES = timedelta(seconds=2)
BETWEEN_SIGNS_OF_LIFE = timedelta(seconds=5)
AFTER_AN_ERROR = timedelta(seconds=5)
STALL = timedelta(seconds=5)
"""A gap this long between ticks means that the service was away: asleep, frozen or without its database."""


def own_pools() -> QuerySet[Pool]:
    """`gpufund cluster run` makes the passes over the rest."""
    return Pool.objects.filter(partitions=None).select_related("last_pass")


class Glance(NamedTuple):
    """Enough of a pool to tell whether it needs a pass."""

    pool: Pool
    version: int
    queued: int
    last: LastPass | None

    def needs_pass(self, now: datetime) -> bool:
        last = self.last
        return not last or (last.version, last.queued) != (self.version, self.queued) or last.next_at <= now

    def needs_sign_of_life(self, now: datetime) -> bool:
        current_at = self.last and self.last.current_at
        return not current_at or now - current_at >= BETWEEN_SIGNS_OF_LIFE


def glance_at(pools: QuerySet[Pool]) -> list[Glance]:
    jobs = Job.objects.filter(pool=OuterRef("pk"), state=Job.State.QUEUED).values("pool")
    return [
        Glance(pool, pool.version, pool.queued or 0, getattr(pool, "last_pass", None))
        for pool in pools.annotate(queued=Subquery(jobs.annotate(n=Count("*")).values("n")))
    ]


def attend(glance: Glance, kept: KeptQueue, *, listening_since: datetime | None) -> bool:
    """Do what is due in one pool, and say whether that took a pass.

    Nodes' silence is judged only if `listening_since` says how long the service has been there to hear them.
    """
    pool, now = glance.pool, clock.now()
    try:
        if listening_since:
            mark_silent(pool, listening_since=listening_since)
        if glance.needs_pass(now):
            latest = now + LONGEST_REST
            _remember(glance, next_at=min(run_pass(pool, kept) or latest, latest), failed=False)
            return True
        if glance.needs_sign_of_life(now):
            LastPass.objects.filter(pool=pool, failed=False).update(current_at=now)
    except Exception:
        logger.exception("A pass over pool %s failed, and changed nothing.", pool, extra={"pool": pool.name})
        _remember(glance, next_at=now + AFTER_AN_ERROR, failed=True)
    return False


def _remember(glance: Glance, *, next_at: datetime, failed: bool) -> None:
    fields = {"version": glance.version, "queued": glance.queued, "next_at": next_at, "failed": failed}
    fields |= {} if failed else {"current_at": clock.now()}
    LastPass.objects.bulk_create(
        [LastPass(pool=glance.pool, **fields)],
        update_conflicts=True,
        unique_fields=["pool"],
        update_fields=list(fields),
    )


class Scheduler:
    """It remembers nothing that it cannot read again, so it can restart at any moment, and two can run."""

    def __init__(self) -> None:
        self.queues: dict[int, KeptQueue] = defaultdict(KeptQueue)
        self.listening_since = self.ticked_at = self.next_move_at = clock.now()
        self.has_passed = False

    def tick(self) -> None:
        glances, now = glance_at(own_pools()), clock.now()
        if now - self.ticked_at > STALL:
            self.listening_since = now
        once_a_second = self.listening_since if now != self.ticked_at else None
        for glance in glances:
            self.has_passed |= attend(glance, self.queues[glance.pool.pk], listening_since=once_a_second)
        self.ticked_at = now
        if self.has_passed and now >= self.next_move_at and len(glances) > 1:
            self.has_passed, self.next_move_at = False, now + BETWEEN_MOVES
            move_jobs(self.queues)


def run(stop: threading.Event) -> None:
    """Schedule every pool until `stop` is set."""
    scheduler = Scheduler()
    while not stop.is_set():
        try:
            scheduler.tick()
        except Exception:
            logger.exception("The scheduler cannot read the database, and will try again.")
            connection.close()
            stop.wait(AFTER_AN_ERROR.total_seconds())
        stop.wait(POLL_S)
    connection.close()

"""Snapshots for requests. The threads of a process share what was read, so none reads a whole queue."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from threading import Lock
from time import monotonic

from django.db import connection

from accounts.base import clock
from accounts.base.clock import to_seconds
from budgets.models import Pool
from scheduling import policy
from scheduling.scheduler.snapshots import take_snapshot
from scheduling.scheduler.waiting import KeptQueue

RECENT_S = 2


@dataclass
class _Memory:
    """Of one pool."""

    kept: KeptQueue = field(default_factory=KeptQueue)
    borrowing: Lock = field(default_factory=Lock)
    recent: tuple[int, float, policy.Snapshot] | None = None
    """The pool's version, when it was read, and a snapshot with no queue."""
    reading: Lock = field(default_factory=Lock)
    """So that in a burst of submissions one thread reads, and the others wait for it."""


_memories: dict[int, _Memory] = {}


@contextmanager
def borrowed_snapshot(pool: Pool) -> Iterator[policy.Snapshot]:
    """The pool now. Its queue is good only inside the block, and must be left as it was found."""
    memory = _memory_of(pool)
    with memory.borrowing:
        yield take_snapshot(pool, kept=memory.kept)


def recent_snapshot(pool: Pool, account: int) -> policy.Snapshot:
    """Enough to admit a job to the account: no queue, and up to `RECENT_S` old while the version stands."""
    memory = _memory_of(pool)
    pool.refresh_from_db()
    with memory.reading:
        if memory.recent:
            version, read_s, snapshot = memory.recent
            age_s = max(monotonic() - read_s, abs(to_seconds(clock.now()) - snapshot.now))
            if version == pool.version and account in snapshot.tree.leaf and age_s <= RECENT_S:
                return snapshot
        snapshot = take_snapshot(pool, with_queue=False)
        memory.recent = pool.version, monotonic(), snapshot
        return snapshot


def forget() -> None:
    """For a process whose database has been replaced."""
    _memories.clear()


def _memory_of(pool: Pool) -> _Memory:
    """What a transaction reads may be rolled back, so that is not for sharing."""
    return _Memory() if connection.in_atomic_block else _memories.setdefault(pool.pk, _Memory())

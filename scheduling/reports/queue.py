"""Open jobs in the order in which people see them. A paginator works out only as far as its page."""

from collections.abc import Sequence
from itertools import islice

from budgets.models import Pool
from scheduling import policy
from scheduling.models import Job
from scheduling.scheduler.snapshot_cache import borrowed_snapshot

Place = tuple[int, int | None]
"""A job and its position. One that has GPUs, or is set aside, has none."""


def with_gpus(snapshot: policy.Snapshot) -> set[int]:
    return {*snapshot.holdings.runs, *(loan.guest for loan in snapshot.loans if loan.guest)}


class WaitingJobs:
    """Those in a pool's queue, by position, and then those that are set aside."""

    def __init__(self, pool: Pool, snapshot: policy.Snapshot) -> None:
        self._snapshot = snapshot
        self._queued = pool.jobs.filter(state=Job.State.QUEUED).exclude(
            pk__in=pool.runs.filter(end=None).values("job")
        )

    def __len__(self) -> int:
        return self._queued.count()

    def __getitem__(self, page: slice) -> list[Place]:
        order = policy.queue_order(self._snapshot, page.stop)
        places: list[Place] = [(job, position) for position, job in enumerate(order, 1)]
        if missing := page.stop - len(places):
            queued = self._queued.values_list("id", flat=True)
            aside = (job for job in queued if job not in self._snapshot.queue.jobs)
            places += [(job, None) for job in islice(aside, missing)]
        return places[page]


class OpenJobs:
    """For each pool in turn, the jobs that have GPUs and then those that wait."""

    def __init__(self, pools: Sequence[Pool]) -> None:
        self._sizes = {pool: pool.jobs.filter(state__in=Job.OPEN_STATES).count() for pool in pools}

    def __len__(self) -> int:
        return sum(self._sizes.values())

    def __getitem__(self, page: slice) -> list[Place]:
        places: list[Place] = []
        start, stop = page.start or 0, page.stop
        for pool, size in self._sizes.items():
            if max(start, 0) < min(stop, size):
                places += _front(pool, min(stop, size))[max(start, 0) :]
            start, stop = start - size, stop - size
        return places


def _front(pool: Pool, most: int) -> list[Place]:
    with borrowed_snapshot(pool) as snapshot:
        places: list[Place] = [(job, None) for job in sorted(with_gpus(snapshot))[:most]]
        return places + (WaitingJobs(pool, snapshot)[: most - len(places)] if most > len(places) else [])

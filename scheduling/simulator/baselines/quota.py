"""`quota`: a fixed number of GPUs for each team, which no other team can borrow."""

from collections import Counter
from collections.abc import Hashable
from math import ceil

from accounts.base.units import GPU
from scheduling.policy import Job, Slot, Snapshot
from scheduling.simulator.baselines.backfill import Backfill
from scheduling.simulator.baselines.floor import Floor


class Quota(Backfill):
    """An account may hold its share of the GPUs, rounded up. A job over the limit does not block others.

    An account that holds nothing may start any one job, or one larger than its quota could never run.
    """

    def __init__(self) -> None:
        super().__init__()
        self._quota_mgpu: dict[int, int] = {}
        self._held_mgpu: Counter[int] = Counter()

    def group_of(self, job: Job) -> Hashable:
        return job.account

    def prepare(self, snapshot: Snapshot, floor: Floor) -> None:
        tree, holdings = snapshot.tree, snapshot.holdings
        self._quota_mgpu = self._quota_mgpu or {
            account: ceil(round(tree.fraction[leaf] * holdings.layout.healthy_mgpu) / GPU) * GPU
            for account, leaf in tree.leaf.items()
        }
        self._held_mgpu = Counter(holdings.held)
        self._held_mgpu.update(holdings.spare_held)

    def allows(self, job: Job) -> bool:
        held, quota = self._held_mgpu[job.account], self._quota_mgpu[job.account]
        return held + job.needs.mgpu <= quota or held == 0 < quota

    def start(self, job: Job, slots: tuple[Slot, ...], floor: Floor) -> None:
        super().start(job, slots, floor)
        self._held_mgpu[job.account] += job.needs.mgpu

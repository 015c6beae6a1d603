"""`fair-tree`: Slurm's Fair Tree ranking (https://slurm.schedmd.com/fair_tree.html), with no preemption."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import groupby
from math import inf

from accounts.base.units import MINUTE, WEEK
from budgets.tree import Tree
from scheduling.policy import Job, Plan, Snapshot
from scheduling.simulator.baselines.backfill import Backfill
from scheduling.simulator.baselines.floor import Floor

HALF_LIFE_S = WEEK
"""Slurm's default `PriorityDecayHalfLife`."""
RANKING_PERIOD_S = 5 * MINUTE
"""Slurm's default `PriorityCalcPeriod`."""

Member = tuple[int, int]
"""An account and a person."""


def ranking(tree: Tree, use: Mapping[Member, float]) -> Iterator[list[Member]]:
    """Members from first to last, those that tie together.

    Siblings go by Level FS, their part of the shares ÷ their part of the use, and all under one account go
    before all under the next. Accounts that tie have their children sorted as one list. The members of an
    account have equal shares.
    """
    used: dict[int | None, float] = defaultdict(float)
    members: dict[int | None, list[Member]] = defaultdict(list)
    for member, amount in use.items():
        members[tree.leaf[member[0]]].append(member)
        for place in (None, *tree.levels(member[0])):
            used[place] += amount

    def level_fs(share: float, own: float, siblings: float) -> float:
        return share and (share * siblings / own if own else inf)

    def below(parents: Iterable[int | None]) -> Iterator[list[Member]]:
        entries: list[tuple[float, int | Member]] = []
        for parent in parents:
            children, people = tree.children.get(parent, ()), members[parent]
            shares = sum(tree.fraction[child] for child in children) or 1
            entries += [(level_fs(tree.fraction[c] / shares, used[c], used[parent]), c) for c in children]
            entries += [(level_fs(1 / len(people), use[each], used[parent]), each) for each in people]
        for _, tie in groupby(sorted(entries, key=lambda entry: -entry[0]), key=lambda entry: entry[0]):
            tied = [each for _, each in tie]
            if people := [each for each in tied if isinstance(each, tuple)]:
                yield people
            if accounts := [each for each in tied if isinstance(each, int)]:
                yield from below(accounts)

    return below([None])


class FairTree(Backfill):
    def __init__(self) -> None:
        super().__init__()
        self._use: dict[Member, float] = {}
        self._held_mgpu: dict[Member, int] = {}
        self._counted_at = self._ranked_at = 0
        self._ranks: dict[Hashable, int] = {}

    def __call__(self, snapshot: Snapshot, *, urgent_only: bool = False) -> Plan:
        plan = super().__call__(snapshot)
        for start in plan.starts:
            job = snapshot.queue.jobs[start.job]
            member = self.group_of(job)
            self._held_mgpu[member] = self._held_mgpu.get(member, 0) + job.needs.mgpu
        return plan

    def group_of(self, job: Job) -> Member:
        return job.account, job.person

    def rank(self, group: Hashable) -> float:
        return self._ranks[group]

    def prepare(self, snapshot: Snapshot, floor: Floor) -> None:
        now = snapshot.now
        for member, mgpu in self._held_mgpu.items():
            self._use[member] += mgpu * (now - self._counted_at)
        self._held_mgpu = {member: mgpu for member, mgpu in snapshot.holdings.member_held.items() if mgpu}
        self._counted_at = now
        if now - self._ranked_at >= RANKING_PERIOD_S or not self.lines.groups.keys() <= self._ranks.keys():
            decay = 0.5 ** ((now - self._ranked_at) / HALF_LIFE_S)
            use = {member: amount * decay for member, amount in self._use.items()}
            waiting = (next(iter(lines.values()))[0] for lines in self.lines.groups.values())
            self._use = dict.fromkeys(map(self.group_of, waiting), 0.0) | use
            self._ranks = {
                each: rank for rank, tie in enumerate(ranking(snapshot.tree, self._use)) for each in tie
            }
            self._ranked_at = now

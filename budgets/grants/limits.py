"""What an account can give, and the shares that a grant amounts to."""

from bisect import bisect_right
from collections import defaultdict
from datetime import datetime
from decimal import Decimal
from itertools import pairwise

from django.db.models import Min

from accounts.base.clock import to_seconds
from budgets.files.percent import clean_percent
from budgets.ledger.payments import Credit, Purse
from budgets.models import Capacity, Pool
from budgets.models.grants import Grant
from budgets.shares.history import History
from budgets.tree import Tree


class Means:
    """A pool's accounts as givers over one period. An account with children gives from its own part."""

    def __init__(self, pool: Pool, starts_at: datetime, ends_at: datetime) -> None:
        self._start_s, self._end_s = to_seconds(starts_at), to_seconds(ends_at)
        self._history = History(pool)
        self._changes = self._history.changes()
        self._trees: dict[int, Tree] = {}
        capacity = Capacity.objects.filter(pool=pool, end=None).first()
        self._installed_mgpu = capacity.installed_mgpu if capacity else 0
        self._given: defaultdict[int, list[Credit]] = defaultdict(list)
        earliest = pool.grants.filter(ends_at__gt=starts_at).aggregate(first=Min("starts_at"))["first"]
        since = min(earliest or starts_at, starts_at)
        for credit in Purse(Grant.objects.lasting_past(since).filter(pool=pool)).credits:
            self._given[credit.giver_id].append(credit)

    def can_give(self, account: int) -> int:
        """What its share comes to over the period, less what it has given, in milli-GPU-seconds.

        The same must hold over each overlapping grant's dates too, or a day could be given twice.
        """
        given = self._given[account]
        overlapping = (
            each for each in given if max(each.start_s, self._start_s) < min(each.stop_s, self._end_s)
        )
        spans = {(min(each.start_s, self._start_s), max(each.stop_s, self._end_s)) for each in overlapping}
        spare = (
            self._worth(account, *span) - sum(each.cost_between(*span) for each in given)
            for span in {(self._start_s, self._end_s), *spans}
        )
        return max(min(spare), 0)

    def equivalent_shares(self, giver: int, receiver: int, mgpu_s: int) -> dict[int, Decimal]:
        """The percentages, by account, that would move time as fast as this grant does."""
        tree = self._tree(self._start_s)
        whole = self._installed_mgpu * (self._end_s - self._start_s)
        moved = min(mgpu_s / whole if whole else 0, tree.fraction[tree.leaf[giver]])
        losing, gaining = set(tree.levels(giver)), set(tree.levels(receiver))
        change = dict.fromkeys(losing - gaining, -moved) | dict.fromkeys(gaining - losing, moved)
        shares = {}
        for account, branch in tree.branches.items():
            if account in change or branch.parent in change:
                above = tree.fraction[branch.parent] + change.get(branch.parent, 0) if branch.parent else 1
                part = (tree.fraction[account] + change.get(account, 0)) / above if above > 1e-12 else 0
                shares[account] = clean_percent(Decimal(f"{min(max(part, 0), 1) * 100:.9f}"), branch.path)
        return shares

    def _worth(self, account: int, start_s: int, end_s: int) -> int:
        total = 0.0
        changes = (date for date in self._changes if start_s < date < end_s)
        for since_s, until_s in pairwise([start_s, *changes, end_s]):
            tree = self._tree(since_s)
            total += tree.fraction[tree.leaf[account]] * (until_s - since_s)
        return round(total * self._installed_mgpu)

    def _tree(self, moment_s: int) -> Tree:
        era = bisect_right(self._changes, moment_s)
        if era not in self._trees:
            self._trees[era] = self._history.tree(moment_s)
        return self._trees[era]

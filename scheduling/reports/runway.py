"""How long an account's budget will last, if what it runs now goes on."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from math import inf
from typing import NamedTuple

from django.db.models import F, Sum
from django.utils import timezone

from budgets.models import LedgerEntry, Pool
from scheduling import policy

STEPS = 168
"""Old use leaves the window in this many steps: by the hour, where the window is a week."""
ASK_FOR_HOURS = "To ask for more, use `gpufund request hours` or the Requests page."


class Burn(NamedTuple):
    """GPUs that are charged for, and for how much longer."""

    mgpu: int
    left_s: float


class Runway(NamedTuple):
    """The part of an account that pays for its own jobs. Amounts are milli-GPU-seconds."""

    name: str
    budget: int
    granted: int
    """What is left of its grants."""
    charged: int
    pledged: int
    burn_mgpu: int
    lasts_s: int | None
    """0 if it is spent, and None if it would last for a whole window."""
    lag_s: int | None = None
    credit_s: int = 0

    @property
    def funds(self) -> int:
        return self.budget + self.granted

    @property
    def spent(self) -> int:
        return self.charged + self.pledged

    @property
    def standing(self) -> float | None:
        return self.spent / self.funds if self.funds else None


def runways(pool: Pool, snapshot: policy.Snapshot, accounts: Collection[int]) -> dict[int, Runway]:
    return Runways(pool, snapshot).of(accounts)


class Runways:
    """Runs go on to their time limits. What is read of an account is kept, for the next to ask."""

    def __init__(self, pool: Pool, snapshot: policy.Snapshot) -> None:
        self._pool, self._snapshot = pool, snapshot
        self._standings = policy.standings(snapshot)
        self._step_s = -(-snapshot.rules.window_s // STEPS)
        self._leaving: dict[int, Counter[int]] = {}
        self._burns: dict[int, list[Burn]] = {}
        for run in snapshot.holdings.runs.values():
            if run.charged and not run.stopping:
                self._burns.setdefault(run.job.account, []).append(self._burn(run.job, run.started))

    def of(self, accounts: Collection[int], *, adding: policy.Job | None = None) -> dict[int, Runway]:
        """By account, in one query at most. `adding` counts as starting now."""
        burns = {account: self._burns.get(account, []) for account in accounts}
        if adding and adding.id not in self._snapshot.holdings.runs:
            burns[adding.account] = [*burns[adding.account], self._burn(adding, self._snapshot.now)]
        if unread := [each for each in accounts if burns[each] and each not in self._leaving]:
            self._leaving |= _leaving(self._pool, self._snapshot, unread, self._step_s)
        return {account: self._runway(account, burns[account]) for account in accounts}

    def _burn(self, job: policy.Job, started: int) -> Burn:
        return Burn(job.needs.mgpu, (job.time_limit_s or inf) + started - self._snapshot.now)

    def _runway(self, account: int, burns: list[Burn]) -> Runway:
        snapshot = self._snapshot
        leaf = snapshot.tree.leaf[account]
        figures, granted = self._standings[leaf], snapshot.balances.granted.get(leaf, 0)
        left, back = figures.budget + granted - figures.charged, self._leaving.get(account, Counter())
        if left < granted:  # Grants pay even where the share is overspent.
            left, back = granted, Counter()
        return Runway(
            name=snapshot.tree.name(leaf),
            budget=figures.budget,
            granted=granted,
            charged=figures.charged,
            pledged=figures.pledged,
            burn_mgpu=sum(burn.mgpu for burn in burns),
            lasts_s=_lasts_s(left, burns, back, snapshot.rules.window_s, self._step_s),
            lag_s=figures.lag_s,
            credit_s=figures.credit_s,
        )


def _leaving(
    pool: Pool, snapshot: policy.Snapshot, accounts: list[int], step_s: int
) -> dict[int, Counter[int]]:
    """What each account gets back in each step from now, as its old use leaves the window."""
    since_s = snapshot.now - snapshot.rules.window_s
    entries = LedgerEntry.objects.filter(
        pool=pool, account__in=accounts, end_s__gt=since_s, paid_by=LedgerEntry.PaidBy.SHARE
    )
    steps = entries.annotate(step=(F("end_s") - since_s) / step_s).values_list("account", "step")
    leaving: dict[int, Counter[int]] = {account: Counter() for account in accounts}
    for account, step, mgpu_s in steps.annotate(total=Sum("mgpu_s")):
        leaving[account][step] = int(mgpu_s)
    return leaving


def _lasts_s(
    left: float, burns: Sequence[Burn], leaving: Mapping[int, int], window_s: int, step_s: int
) -> int | None:
    if left <= 0:
        return 0
    for step, from_s in enumerate(range(0, window_s, step_s)):
        burns = [burn for burn in burns if burn.left_s > from_s]
        if not burns:
            break
        net = sum(burn.mgpu * min(burn.left_s - from_s, step_s) for burn in burns) - leaving.get(step, 0)
        if net > left:
            busy_s = min(max(burn.left_s for burn in burns) - from_s, step_s)
            return max(from_s + round(busy_s * left / net), 1)
        left -= net
    return None


def run_out(runway: Runway, now: datetime) -> str:
    """To the minute, since it is an estimate."""
    return f"{timezone.localtime(now + timedelta(seconds=runway.lasts_s or 0)):%Y-%m-%d %H:%M %Z}"

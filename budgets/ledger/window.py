"""A pool's budgets and the use that counts against them, over the window that ends now."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from accounts.base.clock import from_seconds, to_seconds
from budgets.arithmetic import Balances, Period, balances
from budgets.capacity import healthy_in_window
from budgets.ledger.entries import Stay, use_between
from budgets.ledger.payments import Purse
from budgets.models import Pool
from budgets.models.grants import Grant
from budgets.shares.history import History
from budgets.tree import Tree


class Window(NamedTuple):
    tree: Tree
    balances: Balances
    member_use: Mapping[tuple[int, int], int]
    """Milli-GPU-seconds held, by account and person."""


def read_window(pool: Pool, now: datetime, tails: Sequence[Stay] = ()) -> Window:
    """`tails` are the open runs' time that is not booked yet.

    A grant counts against its giver, evenly over its dates. What it paid for does not count.
    """
    history, end_s = History(pool), to_seconds(now)
    start_s = end_s - pool.rules.window_s
    changes = [date for date in history.changes() if start_s < date <= end_s]
    bounds = [start_s, *changes, end_s]
    tree = history.tree(end_s)
    earliest = from_seconds(min([start_s, *(tail.start_s for tail in tails)]))
    purse = Purse(Grant.objects.lasting_past(earliest).filter(pool=pool, starts_at__lte=now))
    periods = []
    member_use: Counter[tuple[int, int]] = Counter()
    uses = use_between(bounds, pool, tails, purse=purse)
    for (since_s, until_s), members in zip(pairwise(bounds), uses, strict=True):
        charged: Counter[int] = Counter()
        for credit in purse.credits:
            if cost := credit.cost_between(since_s, until_s):
                charged[credit.giver_id] += cost
        held = charged.copy()
        for (account, person), use in members.items():
            held[account] += use.held_mgpu_s - use.granted_mgpu_s
            charged[account] += use.charged_mgpu_s - use.granted_mgpu_s
            member_use[account, person] += use.held_mgpu_s
        if held:
            periods.append(Period(tree if since_s == bounds[-2] else history.tree(since_s), held, charged))
    figures = balances(tree, healthy_in_window(pool, now), periods, purse.left_at(end_s))
    giving: Counter[int] = Counter()
    for credit in purse.credits:
        if mgpu := credit.cost_between(end_s, end_s + 1):
            giving.update(dict.fromkeys(tree.levels(credit.giver_id), mgpu))
    return Window(tree, replace(figures, giving_mgpu=giving), dict(member_use))

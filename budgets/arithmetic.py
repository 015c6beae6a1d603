"""From shares and past use to budgets. The live service and the simulator both call this."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from budgets.tree import Tree


class Period(NamedTuple):
    """A part of the window in which no share changed, and each account's own use in it, in mGPU-seconds."""

    tree: Tree
    held: Mapping[int, int]
    charged: Mapping[int, int]


@dataclass(frozen=True, slots=True)
class Balances:
    """Milli-GPU-seconds over one window for every place in the tree, its children included."""

    budget: Mapping[int, int]
    charged: Mapping[int, int]
    held: Mapping[int, int]
    granted: Mapping[int, int] = field(default_factory=dict)
    """What is left of the grants that can be spent now, for the places that have any."""
    giving_mgpu: Mapping[int, int] = field(default_factory=dict)
    """The pace at which the places that give grants are paying for them now."""


def balances(
    tree: Tree, healthy_mgpu_s: int, periods: Iterable[Period], granted: Mapping[int, int] | None = None
) -> Balances:
    """Each place's budget under today's shares, and the use that counts against it.

    Time spent under a larger share counts in proportion, so a cut is not held against an account.
    `granted` is what each account has left of its grants.
    """
    charged = dict.fromkeys(tree.fraction, 0)
    held = charged.copy()
    for period in periods:
        weights = None if period.tree is tree else _weights(period.tree, tree)
        for totals, use in ((held, period.held), (charged, period.charged)):
            for account, amount in use.items():
                for place in tree.levels(account):
                    totals[place] += amount if weights is None else round(amount * weights[place])
    budget = {place: round(fraction * healthy_mgpu_s) for place, fraction in tree.fraction.items()}
    left: Counter[int] = Counter()
    for account, amount in (granted or {}).items():
        left.update(dict.fromkeys(tree.levels(account), amount))
    return Balances(budget, charged, held, +left)


def _weights(then: Tree, now: Tree) -> dict[int, float]:
    weights = {}
    for place, fraction in now.fraction.items():
        # An account that had no children then had no remainder either: the whole account paid.
        before = then.fraction.get(place, then.fraction.get(abs(place), 0))
        weights[place] = fraction / before if before > fraction else 1
    return weights

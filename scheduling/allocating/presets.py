"""Applies a preset to a pool: its house rules, and caps that are sized to the pool."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from django.db import transaction
from django.db.models import Sum

from accounts.access import require_operator
from accounts.base import clock
from accounts.base.errors import unknown
from accounts.base.units import GPU
from accounts.locks import lock_organisation
from accounts.models import Account, Person
from budgets.models import Capacity, Pool
from budgets.models.costs import Cap
from budgets.pools import set_rules
from budgets.presets import PRESETS
from budgets.shares.dated import tree_at
from scheduling.caps import set_cap


class Limits(NamedTuple):
    days: int
    """An account may spend this many days of its share in one day."""
    hard: bool
    person_part: float
    """The part of the pool that one person may hold at once, but at least a node. 0 is no limit."""


LIMITS = {
    "small": Limits(days=3, hard=False, person_part=0),
    "medium": Limits(days=2, hard=False, person_part=0),
    "large": Limits(days=2, hard=True, person_part=0.5),
}
LEAST_DAILY_GPU_HOURS = 32
"""So that one GPU, held round the clock, stays below the warning at 80%."""
CAP_REASON = "Set by a preset, so that a week's budget is not spent in a day"


class Applied(NamedTuple):
    preset: str
    settings: dict[str, str]
    caps: list[Cap]


def preset_for(people: int) -> str:
    return "small" if people <= 5 else "medium" if people <= 15 else "large"


@transaction.atomic
def apply_preset(
    *, actor: Person, pool: Pool, preset: str, settings: Mapping[str, str] | None = None, reason: str = ""
) -> Applied:
    """All or nothing. `settings` win over the preset's, and a daily cap that was set by hand stays."""
    require_operator(actor)
    if preset not in PRESETS:
        raise unknown("preset", preset[:100], PRESETS, f"The presets are {', '.join(PRESETS)}.")
    lock_organisation()
    limits = LIMITS[preset]
    typed = {**PRESETS[preset], "person_gpus": str(_person_gpus(pool, limits)), **(settings or {})}
    set_rules(actor=actor, pool=pool, settings=typed, reason=reason or f"The {preset} preset")
    caps = [
        set_cap(
            actor=actor,
            account=account,
            limit=limit,
            period=Cap.Period.DAY,
            hard=limits.hard,
            reason=CAP_REASON,
        )
        for account, limit in _daily_gpu_hours(pool, limits).items()
    ]
    shown = pool.rules.shown()
    return Applied(preset, {key: shown[key] for key in typed}, caps)


def _person_gpus(pool: Pool, limits: Limits) -> int:
    nodes = pool.nodes.filter(retired_at=None, devices__installed=True).annotate(mgpu=Sum("devices__mgpu"))
    sizes = [node.mgpu for node in nodes]
    return int(max(sum(sizes) * limits.person_part, *sizes) // GPU) if sizes and limits.person_part else 0


def _daily_gpu_hours(pool: Pool, limits: Limits) -> dict[Account, Decimal]:
    """For the lowest accounts that have a share of the pool. A cap counts all pools, so its size does too."""
    now = clock.now()
    share_mgpu: Counter[int] = Counter()
    capped: list[int] = []
    for capacity in Capacity.objects.filter(end=None, installed_mgpu__gt=0).select_related("pool"):
        tree = tree_at(capacity.pool, now)
        share_mgpu.update(
            {each: round(part * capacity.installed_mgpu) for each, part in tree.fraction.items()}
        )
        if capacity.pool == pool:
            capped = [each for each, leaf in tree.leaf.items() if each == leaf and tree.fraction[each]]
    daily = Cap.objects.filter(person=None, period=Cap.Period.DAY, unit=Cap.Unit.GPU_HOURS)
    accounts = Account.objects.filter(pk__in=capped).exclude(
        pk__in=daily.exclude(reason=CAP_REASON).values("account")
    )
    return {
        account: Decimal(max(share_mgpu[account.pk] * 24 * limits.days // GPU, LEAST_DAILY_GPU_HOURS))
        for account in accounts
    }

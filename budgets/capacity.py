"""How many GPUs a pool had, and how many of them were healthy, over time."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q

from accounts.base.clock import from_seconds, to_seconds
from budgets.models import Capacity, Pool
from budgets.pools import lock_pool


def record_capacity(*, pool: Pool, at: datetime, installed_mgpu: int, healthy_mgpu: int) -> None:
    """Note the pool's size from `at` on. Only a change is stored, and only a change spoils a plan."""
    amounts = {"installed_mgpu": installed_mgpu, "healthy_mgpu": healthy_mgpu}
    current = Capacity.objects.filter(pool=pool, end=None)
    if current.filter(**amounts).exists():
        return
    with transaction.atomic():
        lock_pool(pool)
        # A stretch that starts at `at` or later has had no length yet, so it is replaced.
        if not current.filter(start__gte=at).update(**amounts):
            current.update(end=at)
            Capacity.objects.create(pool=pool, start=at, **amounts)


def healthy_in_window(pool: Pool, now: datetime) -> int:
    """The milli-GPU-seconds that budgets are shares of.

    Today's GPUs count for the whole window, so that a new site or node can be spent at once.
    Time for which a GPU was down is taken off.
    """
    end_s = to_seconds(now)
    start_s = end_s - pool.rules.window_s
    overlapping = Q(end=None) | Q(end__gt=from_seconds(start_s))
    stretches = list(Capacity.objects.filter(overlapping, pool=pool, start__lte=now))
    installed_mgpu = stretches[-1].installed_mgpu if stretches else 0
    total = installed_mgpu * (end_s - start_s)
    for each in stretches:
        length_s = min(to_seconds(each.end or now), end_s) - max(to_seconds(each.start), start_s)
        since_removed_mgpu = max(each.installed_mgpu - installed_mgpu, 0)
        total += (since_removed_mgpu - (each.installed_mgpu - each.healthy_mgpu)) * length_s
    return total

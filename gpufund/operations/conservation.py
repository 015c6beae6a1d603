"""Time is conserved: installed = down + idle + charged + uncharged + used outside gpufund.

Idle time comes from the runs and held time from the ledger, so neither is what the other leaves.
"""

from collections import Counter
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from django.db.models import Min, Q, Sum

from accounts.base.clock import from_seconds, to_seconds
from accounts.base.units import GPU
from budgets.models import LedgerEntry, Pool
from scheduling.lifecycle.metering import tails
from telemetry.totals.activity import outside_use

FROM_RUNS = Q(key__startswith="run:")
PARTS = ("down", "idle", "charged", "uncharged", "outside")


class Balance(NamedTuple):
    pool: str
    mgpu_s: Counter[str]
    """`installed` and its `PARTS`, before corrections. Beside them stand `corrected`, the net of those, and
    `unmeasured`: time held while the pool's size was not on record, as before a cluster was first read."""
    problems: list[str]


def balance_of(pool: Pool, now: datetime) -> Balance:
    totals, problems = _sweep(pool, now)
    entries = LedgerEntry.objects.filter(pool=pool)
    sums = entries.aggregate(
        charged=Sum("mgpu_s", filter=FROM_RUNS & ~Q(paid_by=""), default=0),
        uncharged=Sum("mgpu_s", filter=FROM_RUNS & Q(paid_by=""), default=0),
        corrected=Sum("mgpu_s", filter=~FROM_RUNS, default=0),
    )
    totals.update({key: int(total) for key, total in sums.items()})
    for stay in tails(now, pool):
        totals["charged" if stay.charged else "uncharged"] += stay.mgpu * (stay.end_s - stay.start_s)
    if first := pool.capacities.first():
        _take_out_outside_use(totals, pool, first.start, now)
    if gap := sum(totals[part] for part in PARTS) - totals["unmeasured"] - totals["installed"]:
        problems.append(
            f"Pool {pool}: the parts differ from the installed time by {gap / GPU:+,.3f} GPU-seconds."
        )
    return Balance(pool.name, totals, problems)


def _take_out_outside_use(totals: Counter[str], pool: Pool, start: datetime, end: datetime) -> None:
    """Only samples tell of it. A GPU that someone's own process blocks was recorded as down."""
    outside = outside_use(pool, start, end)
    from_down = min(outside.down_mgpu_s, totals["down"])
    totals.update(down=-from_down, idle=from_down)
    totals["outside"] = min(outside.held_mgpu_s, max(totals["idle"], 0))
    totals["idle"] -= totals["outside"]


def _sweep(pool: Pool, now: datetime) -> tuple[Counter[str], list[str]]:
    """Walk through every moment at which the pool's size, its health or what was held changed."""
    records, installed, healthy = Counter[int](), Counter[int](), Counter[int]()
    for each in pool.capacities.all():
        for changes, amount in ((records, 1), (installed, each.installed_mgpu), (healthy, each.healthy_mgpu)):
            _add(changes, each.start, each.end or now, amount)
    held = _held(pool, now)
    totals, problems = Counter[str](), dict[str, str]()
    on_record = installed_mgpu = healthy_mgpu = held_mgpu = 0
    for start_s, end_s in pairwise(sorted({*records, *held})):
        on_record, held_mgpu = on_record + records[start_s], held_mgpu + held[start_s]
        installed_mgpu, healthy_mgpu = installed_mgpu + installed[start_s], healthy_mgpu + healthy[start_s]
        totals["installed"] += installed_mgpu * (end_s - start_s)
        totals["down"] += (installed_mgpu - healthy_mgpu) * (end_s - start_s)
        if not on_record:
            totals["unmeasured"] += held_mgpu * (end_s - start_s)
            continue
        totals["idle"] += (healthy_mgpu - held_mgpu) * (end_s - start_s)
        if on_record > 1:
            problems.setdefault("twice", f"{_when(pool, start_s)}: its size is on record twice.")
        if held_mgpu > healthy_mgpu:
            found = f"runs held {held_mgpu / GPU:g} GPUs, and {healthy_mgpu / GPU:g} were healthy"
            problems.setdefault("overfull", f"{_when(pool, start_s)}: {found}.")
    return totals, list(problems.values())


def _held(pool: Pool, now: datetime) -> Counter[int]:
    """An open run counts until now, or until its node went silent."""
    changes = Counter[int]()
    for start, end, mgpu in pool.runs.order_by().values_list("start", "end", "mgpu").iterator():
        if start and end:
            _add(changes, start, end, mgpu)
    active = pool.runs.filter(end=None).annotate(silent_since=Min("allocations__node__silent_since"))
    for run in active.exclude(start=None):
        assert run.start is not None
        _add(changes, run.start, max(run.silent_since or now, run.booked_until or run.start), run.mgpu)
    return changes


def _add(changes: Counter[int], start: datetime, end: datetime, amount: int) -> None:
    if start < end:
        changes[to_seconds(start)] += amount
        changes[to_seconds(end)] -= amount


def _when(pool: Pool, moment_s: int) -> str:
    return f"Pool {pool}, first at {from_seconds(moment_s):%Y-%m-%d %H:%M:%S} UTC"

"""The period that was imported, and the GPUs that the cluster had in it, which `sacct` does not say."""

from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import connection, transaction
from django.db.models import F, Min, Q
from django.utils.timezone import localtime

from accounts import audit
from accounts.access import require_operator
from accounts.base import clock
from accounts.base.units import GPU, format_gpus
from accounts.locks import lock_organisation
from accounts.models import Person
from budgets.models import Capacity, Pool
from budgets.pools import lock_pool
from scheduling import policy
from scheduling.imports.names import slurm_cluster
from scheduling.imports.tree import backdate_shares
from scheduling.models import Job, Run
from scheduling.models.imports import ImportedSpan

_ABANDONED = timedelta(minutes=1)
_PEAK = f"""
WITH runs AS (
    SELECT run.start, run."end", run.mgpu FROM {Run._meta.db_table} run
    JOIN {Job._meta.db_table} job ON job.id = run.job_id
    WHERE job.cluster_id = %s AND run.pool_id + 0 = %s AND run.start < run."end" AND run."end" <= %s
), steps AS (SELECT start AS moment, mgpu FROM runs UNION ALL SELECT "end", -mgpu FROM runs)
SELECT MAX(held) FROM (SELECT SUM(mgpu) OVER (ORDER BY moment) AS held FROM steps) AS levels
"""


class Finished(NamedTuple):
    span: ImportedSpan
    peak_mgpu: int


def finish_import(*, actor: Person, pool: Pool, cluster: str, gpus: int | None = None) -> Finished | None:
    """Give the pool the cluster's GPUs for all its imported history. None if it has none.

    Until an operator says how many there were, they are the most that were held at once, in whole nodes.
    """
    require_operator(actor)
    with transaction.atomic():
        lock_organisation()
        span = ImportedSpan.objects.filter(pool=pool, cluster=slurm_cluster(cluster)).first()
    if span is None:
        return None
    peak_mgpu = _peak_mgpu(span)  # It takes seconds, so no lock is held.
    with transaction.atomic():
        lock_organisation()
        lock_pool(pool)
        span.refresh_from_db()
        _resize(actor, span, peak_mgpu, gpus)
        backdate_shares(pool)
    return Finished(span, peak_mgpu)


def _peak_mgpu(span: ImportedSpan) -> int:
    with connection.cursor() as cursor:
        end = connection.ops.adapt_datetimefield_value(span.last_end)
        cursor.execute(_PEAK, [span.cluster_id, span.pool_id, end])
        return int(cursor.fetchone()[0] or 0)


def _resize(actor: Person, span: ImportedSpan, peak_mgpu: int, gpus: int | None) -> None:
    before = (span.start, span.end, span.mgpu)
    span.node_mgpu, span.batch_at = span.node_mgpu or GPU, None
    if gpus:
        span.mgpu, span.is_estimated = gpus * GPU, False
    elif span.is_estimated:
        span.mgpu = -(-peak_mgpu // span.node_mgpu) * span.node_mgpu
    # From when the cluster reports its own nodes, they are counted.
    observed = span.cluster.nodes.filter(pool=span.pool).aggregate(since=Min("created_at"))["since"]
    span.end = min(filter(None, (span.last_end, observed)))
    first = span.cluster.jobs.filter(pool=span.pool).aggregate(first=Min("submitted_at"))["first"]
    span.start = min(first or span.end, span.end)
    span.save()
    if before != (span.start, span.end, span.mgpu):
        if before[0] and before[1]:
            _add_capacity(span.pool, before[0], before[1], -before[2])
        _add_capacity(span.pool, span.start, span.end, span.mgpu)
        audit.record(
            actor=actor, action="import.sacct", summary=f"Imported into {span.pool}: {_caveat(span)}"
        )


def _add_capacity(pool: Pool, start: datetime, end: datetime, mgpu: int) -> None:
    """On top of what the pool had of its own."""
    if start >= end:
        return
    first = pool.capacities.first()
    if first is None or start < first.start:
        until = first.start if first else None
        pool.capacities.create(start=start, end=until, installed_mgpu=0, healthy_mgpu=0)
    for cut in (start, end):
        for stretch in pool.capacities.filter(Q(end=None) | Q(end__gt=cut), start__lt=cut):
            Capacity.objects.filter(pk=stretch.pk).update(end=cut)
            stretch.pk, stretch.start = None, cut
            stretch.save(force_insert=True)
    pool.capacities.filter(start__gte=start, end__lte=end).update(
        installed_mgpu=F("installed_mgpu") + mgpu, healthy_mgpu=F("healthy_mgpu") + mgpu
    )


def is_importing(pool: Pool) -> bool:
    return ImportedSpan.objects.filter(pool=pool, batch_at__gt=clock.now() - _ABANDONED).exists()


def caveats(pool: Pool | None, start: datetime, end: datetime) -> list[str]:
    """What a reader of the period's figures should know."""
    spans = ImportedSpan.objects.filter(Q(pool=pool) if pool else Q(), start__lt=end, end__gt=start)
    return [_caveat(span) for span in spans.select_related("cluster")]


def _caveat(span: ImportedSpan) -> str:
    source = "an estimate from its busiest moment" if span.is_estimated else "as an operator stated"
    return (
        f"The history of {span.cluster} from {localtime(span.start):%Y-%m-%d} to "
        f"{localtime(span.end):%Y-%m-%d} comes from Slurm's accounting. It counts {format_gpus(span.mgpu)}, "
        f"{source}. Outages are not known, and no budget was charged."
    )


def imported_end(pool: Pool) -> datetime | None:
    """Where the pool's history ends, if its latest jobs were imported."""
    span = ImportedSpan.objects.filter(pool=pool, end__isnull=False).order_by("end").last()
    return span.end if span and not pool.jobs.filter(submitted_at__gt=span.end).exists() else None


def stand_in_nodes(pool: Pool, end: datetime) -> list[policy.Node]:
    """Nodes of one size, for a replay up to that moment. None if the pool had run later jobs by then."""
    nodes: list[policy.Node] = []
    spans = list(ImportedSpan.objects.filter(pool=pool, start__lt=end).order_by("end", "id"))
    if not spans or pool.jobs.filter(submitted_at__gt=spans[-1].end, submitted_at__lt=end).exists():
        return nodes
    for span in spans:
        for at in range(0, span.mgpu, span.node_mgpu):
            number = len(nodes) + 1
            nodes.append(policy.Node(number, f"stand-in-{number}", min(span.node_mgpu, span.mgpu - at)))
    return nodes

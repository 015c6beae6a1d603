"""What jobs have cost so far, with their open runs, refunds and corrections."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db.models import Q

from accounts.base.sql import consistent_read
from accounts.base.units import format_gpu_time
from budgets.costs.prices import format_money, price_lists
from budgets.costs.spending import Spending, read_pieces
from scheduling.lifecycle.metering import tails
from scheduling.models import Job


@dataclass(slots=True)
class JobCost(Spending):
    corrected_mgpu_s: int = 0
    """What refunds and corrections have added to its charged time."""


def job_costs(jobs: Iterable[Job], now: datetime) -> dict[int, JobCost]:
    """By job id, in a fixed number of queries. A job that has not run costs 0 if its pool has a price."""
    jobs = list(jobs)
    costs = {job.pk: JobCost() for job in jobs}
    with consistent_read():
        is_any_running = any(job.state == Job.State.RUNNING for job in jobs)
        unbooked = tails(now, where=Q(job__in=costs)) if is_any_running else []
        pieces = read_pieces(start=None, end=None, where=Q(job_id__in=costs), tails=unbooked, detailed=True)
        priced = price_lists()
    for piece in pieces:
        assert piece.job_id is not None
        costs[piece.job_id].count(piece.mgpu_s, piece.paid_by, piece.cost)
        costs[piece.job_id].corrected_mgpu_s += piece.mgpu_s if piece.reason and piece.paid_by else 0
    for job in jobs:
        if costs[job.pk].cost is None and not costs[job.pk].unpriced_mgpu_s and job.pool_id in priced:
            costs[job.pk].cost = Decimal(0)
    return costs


def format_cost(spending: Spending) -> str:
    """Empty where there was no price."""
    if spending.cost is None:
        return ""
    unpriced = f", and {format_gpu_time(spending.unpriced_mgpu_s)} that had no price"
    return format_money(spending.cost) + unpriced * bool(spending.unpriced_mgpu_s)

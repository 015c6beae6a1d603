"""Builds the demo's lab in an empty database."""

from datetime import timedelta
from decimal import Decimal

from django.db import transaction

from accounts import audit
from accounts.base import clock
from accounts.base.units import GPU
from accounts.models import Person
from accounts.people import add_person
from budgets.capacity import record_capacity
from budgets.costs.prices import set_price
from budgets.periods import span_around
from budgets.pools import ensure_pool
from gpufund.demo import activity, office, past, script
from gpufund.local_site import POOL
from scheduling.models import Job
from scheduling.replays import store_replay
from telemetry import totals

PRICE = Decimal("2.40")


def build() -> Person:
    """Returns its operator."""
    now = clock.now()
    start = span_around(now - timedelta(weeks=4), "week").start
    result, recorder, outage = past.simulate(int((now - start).total_seconds()))
    with transaction.atomic():
        pool, operator = ensure_pool(POOL), add_person(actor=None, username="operator", is_operator=True)
        set_price(actor=operator, pool=pool, per_gpu_hour=PRICE, starts_at=start, reason="A made-up price")
        stored = store_replay(
            actor=operator, result=result, pool=pool, start=start, recorder=recorder, keep_open=True
        )
        for second, gpus in ((outage.start, past.GPUS - past.NODE_GPUS), (outage.stop, past.GPUS)):
            at = start + timedelta(seconds=second)
            record_capacity(pool=pool, at=at, installed_mgpu=past.GPUS * GPU, healthy_mgpu=gpus * GPU)
        audit.record(actor=None, action="demo.build", summary="Simulated the lab's past, with one outage")
        shown = [
            (job, work.duration_s)
            for work in result.scenario.work
            if (job := stored.jobs.get(work.job.id)) and (job.ended_at is None or work.user == "researcher")
        ]
        for job, duration_s in shown:
            job.command, job.directory = script.command_for(duration_s), script.DIRECTORY
        Job.objects.bulk_update([job for job, _ in shown], ["command", "directory"])
        Person.objects.update(is_trusted=True)
        office.fill(pool, now)
        activity.store_past(stored, now)
    totals.catch_up()
    return operator

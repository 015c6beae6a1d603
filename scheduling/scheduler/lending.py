"""Held GPUs that are idle take guests. A guest's time is its host's, so it is counted nowhere."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db import transaction

from accounts.base import clock
from budgets.models import Pool
from scheduling import policy
from scheduling.lifecycle.nodes import lock_node
from scheduling.models import Allocation, Decision, Job, Node, Run
from scheduling.models.runs import Offer, Setback


def store_offers(node: Node, offers: Sequence[Offer]) -> None:
    """Replace the node's offers. Only a change that could alter a plan calls for a pass."""
    now, stored = clock.now(), Offer.objects.filter(device__node=node)
    before = {
        (*row, until >= now)
        for *row, until in stored.values_list("device", "holder", "free_mgpu", "fresh_until")
    }
    if before == {(each.device_id, each.holder_id, each.free_mgpu, True) for each in offers}:
        Offer.objects.bulk_update(offers, ["fresh_until"])
        return
    with transaction.atomic():
        lock_node(node)
        stored.delete()
        Offer.objects.bulk_create(offers)


def read_loans(pool: Pool, now: datetime) -> list[policy.Loan]:
    """A guest's loan stays until it has gone, with nothing free once the offer has lapsed."""
    loans = {loan.device: loan for loan in _offered(pool, now)}
    guests = Allocation.objects.filter(node__pool=pool, held=True, role=Allocation.Role.GUEST)
    for device, node, holder, guest, wanted in guests.values_list(
        "device", "node", "run__host__job", "run__job", "run__wanted"
    ):
        free_mgpu = loans[device].free_mgpu if device in loans else 0
        loans[device] = policy.Loan(device, node, holder, free_mgpu, guest, wanted == Run.Wanted.STOP)
    return sorted(loans.values())


def _offered(pool: Pool, now: datetime) -> list[policy.Loan]:
    if not pool.rules.lend_after_s:
        return []
    offers = Offer.objects.filter(
        fresh_until__gte=now,
        holder__pool=pool,
        holder__phase=Run.Phase.ACTIVE,
        holder__wanted=Run.Wanted.RUN,
        device__blocked="",
        device__node__silent_since=None,
        device__node__faulty_since=None,
        device__node__drain_by=None,
    ).exclude(holder__stirred_at__gt=now - timedelta(seconds=pool.rules.lend_after_s))
    return [
        policy.Loan(*row) for row in offers.values_list("device", "device__node", "holder__job", "free_mgpu")
    ]


def open_guest(lent: policy.Lent, number: int, now: datetime) -> None:
    job = Job.objects.get(pk=lent.job)
    held = Allocation.objects.get(device=lent.device, held=True)
    run = Run.objects.create(
        job=job,
        number=number,
        pool_id=job.pool_id,
        mgpu=0,
        host_id=held.run_id,
        created_at=now,
        funding=[[clock.to_seconds(now), False]],
    )
    run.allocations.create(
        node_id=held.node_id, device_id=lent.device, mgpu=job.mgpu, role=Allocation.Role.GUEST
    )


def record_eviction(guest: Run, reason: str) -> None:
    """The agent saw the host stir, which samples may have missed, so its idle time begins again."""
    Run.objects.filter(pk=guest.host_id or 0).update(stirred_at=clock.now())
    if guest.wanted == Run.Wanted.RUN:
        kind = Decision.Kind.PREEMPTION
        decision = Decision.objects.create(job=guest.job, run_number=guest.number, kind=kind, reason=reason)
        Setback.objects.create(decision=decision)

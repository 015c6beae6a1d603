"""An elastic job changes size by a restart that no pass has a say in. Callers hold the pool's lock."""

from collections.abc import Sequence
from datetime import datetime

from accounts.base import clock
from accounts.base.units import GPU
from scheduling import policy
from scheduling.lifecycle.devices import Allocator, Role, cards_of, hold
from scheduling.lifecycle.topology import best_connected
from scheduling.models import Allocation, Run


def order_resize(run: Run, resize: policy.Resize, now: datetime) -> None:
    """Warn the run, and take now whatever more it will need. It replaces a resize that is under way."""
    if run.wanted == Run.Wanted.RUN:
        run.wanted, run.stop_reason, run.stop_ordered_at = Run.Wanted.STOP, Run.Outcome.RESIZED, now
    run.next_extra_mgpu, run.shrinks_for_id = resize.extra_mgpu, resize.for_job
    run.save()
    held = list(run.allocations.all())
    missing_mgpu = resize.extra_mgpu - sum(each.mgpu for each in held if each.role != Role.BASE)
    if missing_mgpu > 0:
        allocator = Allocator([held[0].node_id])
        allocator.keep_for_restart(run, held[0].node_id, missing_mgpu)
        allocator.store()


def restart(ended: Run, had: Sequence[Allocation]) -> None:
    """Open the next run on the same base devices, with the funding and the protection that are left."""
    now, extra_mgpu = clock.now(), ended.next_extra_mgpu or 0
    until = ended.protected_until
    left_s = max(int((until - now).total_seconds()), 0) if until else ended.protected_s
    run = Run.objects.create(
        job=ended.job,
        number=ended.number + 1,
        pool_id=ended.pool_id,
        mgpu=ended.mgpu - ended.extra_mgpu + extra_mgpu,
        extra_mgpu=extra_mgpu,
        created_at=now,
        protected_s=left_s,
        protected_until=until if left_s else None,
        funding=[[clock.to_seconds(now), ended.charged]],
    )
    base = [each for each in had if each.role == Role.BASE]
    spare = [each for each in had if each.role != Role.BASE]
    kept = {card.id for card in best_connected(cards_of(spare), extra_mgpu // GPU, cards_of(base))}
    extras = [each for each in spare if each.device_id in kept]
    hold([_copy(each, run, Role.BASE) for each in base] + [_copy(each, run, Role.EXTRA) for each in extras])


def _copy(allocation: Allocation, run: Run, role: str) -> Allocation:
    kept = {key: getattr(allocation, key) for key in ("node_id", "device_id", "mgpu", "cpus", "memory_mb")}
    return Allocation(run=run, role=role, **kept)

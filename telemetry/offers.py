"""Which held GPUs have been seen to be idle for long enough to be lent."""

from django.db.models import F

from accounts.base.clock import from_seconds
from accounts.base.units import GPU
from scheduling.models import Allocation, Node
from scheduling.models.runs import Offer
from scheduling.scheduler.lending import store_offers
from telemetry.models.samples import GpuState

STEP_MGPU = 10
"""Free memory is counted in hundredths of a card, so that a flicker calls for no pass."""


def offer_idle_gpus(node: Node) -> None:
    """Only whole cards that one run holds are lent, and never while the memory in use is unknown."""
    held = Allocation.objects.filter(node=node, held=True, mgpu=GPU, role__in=["base", "extra"])
    holders = set(held.values_list("device", "run"))
    idle = GpuState.objects.filter(
        device__node=node, device__lendable=True, idle_since_s__lte=F("at_s") - node.pool.rules.lend_after_s
    )
    offers = [
        Offer(
            device_id=state.device_id,
            holder_id=state.run_id,
            free_mgpu=free_mgpu,
            fresh_until=from_seconds(state.fresh_until_s),
        )
        for state in idle.select_related("device")
        if state.run_id and (state.device_id, state.run_id) in holders and (free_mgpu := _free_mgpu(state))
    ]
    store_offers(node, offers)


def _free_mgpu(state: GpuState) -> int:
    if state.device.simulated and state.memory_used_mb is None:
        return GPU
    if state.memory_used_mb is None or not state.device.memory_mb:
        return 0
    return max(GPU - round(GPU * state.memory_used_mb / state.device.memory_mb / STEP_MGPU) * STEP_MGPU, 0)

"""How much of a pool's GPUs a job is given for what it asks."""

from django.db.models import Min

from accounts.base.errors import Refused
from accounts.base.units import GPU
from budgets.models import Pool
from budgets.sizes import Size
from scheduling.lifecycle.eligibility import partition_of
from scheduling.models import Device

LEAST_MGPU = 10


def size_job(pool: Pool, asked: Size, *, memory_mb: int, resumable: bool) -> tuple[Size, list[str]]:
    """The size, and notices that explain it. `memory_mb` of a card stands in for a size."""
    mgpu, most_mgpu = asked.mgpu, 0 if asked.most_mgpu == asked.mgpu else asked.most_mgpu
    _check(mgpu, most_mgpu, memory_mb, resumable)
    if mgpu >= GPU and not most_mgpu:
        return Size(mgpu), []
    if partition := partition_of(pool):
        cluster = partition.cluster
        raise Refused(
            f"Pool {pool} is on {cluster.get_backend_display()}, where gpufund cannot "
            f"{'resize a job' if most_mgpu else 'share a card'}. "
            "Give --gpus one whole number, or use a pool of agents."
        )
    if most_mgpu:
        return Size(mgpu, most_mgpu), []
    return _fraction(pool, mgpu, memory_mb)


def _check(mgpu: int, most_mgpu: int, memory_mb: int, resumable: bool) -> None:
    if memory_mb and (mgpu or most_mgpu):
        raise Refused("--gpu-memory asks for part of one card, in place of --gpus. Give one of the two.")
    if not (mgpu or memory_mb):
        raise Refused(
            "The job has no size. Give --gpus, like --gpus 1, or --gpu-memory, like --gpu-memory 10GB."
        )
    if 0 < mgpu < LEAST_MGPU:
        raise Refused(f"That is too little of a card. Ask for at least {LEAST_MGPU / GPU} GPUs.")
    if (mgpu > GPU or most_mgpu) and (mgpu % GPU or most_mgpu % GPU):
        raise Refused("A fraction is part of one card. Above 1, and in a range, give whole numbers of GPUs.")
    if 0 < most_mgpu < mgpu:
        raise Refused("The range of GPUs is backwards. Give the least first, like --gpus 2-8.")
    if most_mgpu and not resumable:
        raise Refused(
            "A job changes size by saving and restarting, so only a resumable one can take a range. "
            "Submit it with --checkpoint-dir or --resumable, or give --gpus one number."
        )


def _fraction(pool: Pool, mgpu: int, memory_mb: int) -> tuple[Size, list[str]]:
    """An instance takes only a job of its own size, so a fraction grows to the smallest that holds it."""
    devices = Device.objects.filter(
        node__pool=pool, node__retired_at=None, node__measured_only=False, installed=True
    )
    kinds = list(devices.values_list("mig", "mgpu").annotate(Min("memory_mb")).order_by("mgpu"))
    card_mb = next((mb for mig, _, mb in kinds if not mig), None)
    notices = []
    if memory_mb and card_mb is not None:
        mgpu = _part_of(card_mb, memory_mb, pool)
        notices.append(
            f"{memory_mb:,} MB is {mgpu / GPU:g} of this pool's smallest card, which has {card_mb:,} MB."
        )
    sizes = [size for mig, size, mb in kinds if mig and size >= mgpu and mb >= memory_mb]
    if sizes and sizes[0] > mgpu and (card_mb is None or sizes[0] < GPU):
        mgpu = sizes[0]
        notices.append(
            f"Its size is rounded up to {mgpu / GPU:g} of a card, the smallest MIG instance that holds it."
        )
    if kinds and card_mb is None and not sizes:
        _, largest, largest_mb = kinds[-1]
        raise Refused(
            f"All the cards of pool {pool} are split by MIG, and the largest instance is {largest / GPU:g} "
            f"of one, with {largest_mb:,} MB. Ask for that or less."
        )
    return Size(mgpu or GPU), notices


def _part_of(card_mb: int, memory_mb: int, pool: Pool) -> int:
    if not card_mb:
        raise Refused(f"A card in pool {pool} does not say how much memory it has. Give --gpus instead.")
    if memory_mb > card_mb:
        raise Refused(
            f"{memory_mb:,} MB is more than the smallest card in pool {pool} has, which is {card_mb:,} MB. "
            "Ask for less, or for whole cards with --gpus."
        )
    return max(-(-memory_mb * GPU // card_mb), LEAST_MGPU)

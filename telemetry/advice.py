"""What a job's samples suggest, with the GPU time at stake. Only time that was sampled is counted."""

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from accounts.base import clock
from accounts.base.units import GPU, GPU_HOUR, MINUTE
from budgets.costs.prices import price_at
from scheduling.models import Job
from telemetry.activity import Activity, GpuUse, activity_of

ENOUGH_MGPU_S = 10 * MINUTE * GPU
"""A GPU is judged only after this much, since most jobs start slowly."""
UNTOUCHED_BELOW = 0.1
LITTLE_MEMORY = 0.2
LOOKS_BUSY_FROM = 70
IDLE_SMS_BELOW = 30

Kind = Literal["untouched", "memory", "idle_sms"]
_Finding = tuple[Kind, str, str, int]


@dataclass(frozen=True, slots=True)
class Advice:
    kind: Kind
    finding: str
    remedy: str
    at_stake_mgpu_s: int
    cost: Decimal | None


def advice_for(job: Job, activity: Activity | None = None) -> list[Advice]:
    """The most at stake comes first. It is valued at the price when the job ended, or now."""
    gpus = [each for each in (activity or activity_of(job)).gpus if each.sampled_mgpu_s >= ENOUGH_MGPU_S]
    untouched = [each for each in gpus if each.busy_mgpu_s < each.sampled_mgpu_s * UNTOUCHED_BELOW / 100]
    used = [each for each in gpus if each not in untouched]
    findings = [*_untouched(untouched, used), *_little_memory(used), *_idle_sms(used)]
    price = price_at(job.pool, job.ended_at or clock.now()) if findings else None
    advice = [Advice(*each, None if price is None else price * each[3] / GPU_HOUR) for each in findings]
    return sorted(advice, key=lambda each: -each.at_stake_mgpu_s)


def _untouched(untouched: list[GpuUse], used: list[GpuUse]) -> Iterator[_Finding]:
    if not untouched:
        return
    at_stake = sum(each.sampled_mgpu_s for each in untouched)
    if used:
        finding = f"It never used {len(untouched)} of its {len(untouched) + len(used)} GPUs."
        yield "untouched", finding, "Ask for fewer, or start one process for each GPU.", at_stake
    else:
        yield "untouched", "It never used a GPU.", "Check that the code finds CUDA and runs on it.", at_stake


def _little_memory(used: list[GpuUse]) -> Iterator[_Finding]:
    """At stake is the time that it would not need on a part of a card twice as large as its peak."""
    parts = [
        (each.peak_memory_mb / each.memory_mb, each)
        for each in used
        if each.peak_memory_mb and each.memory_mb
    ]
    if parts and (peak := max(part for part, _ in parts)) < LITTLE_MEMORY:
        yield (
            "memory",
            f"It used at most {max(peak, 0.01):.0%} of a GPU's memory.",
            "Try larger batches, several experiments in one job, or a pool of smaller GPUs.",
            round((1 - 2 * peak) * sum(each.sampled_mgpu_s for _, each in parts)),
        )


def _idle_sms(used: list[GpuUse]) -> Iterator[_Finding]:
    profiled = Activity(0, [each for each in used if each.profiled_mgpu_s >= ENOUGH_MGPU_S])
    busy, sms = profiled.utilisation, profiled.sm_activity
    if busy is not None and sms is not None and busy >= LOOKS_BUSY_FROM and sms < IDLE_SMS_BELOW:
        yield (
            "idle_sms",
            f"Its GPUs looked {busy:.0f}% busy, but their SMs worked only {sms:.0f}% of the time.",
            "Its kernels are too small to fill them. Try CUDA graphs or larger batches.",
            round(profiled.total("profiled_mgpu_s") * (busy - sms) / 100),
        )

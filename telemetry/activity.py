"""How busy a job has kept its GPUs."""

from dataclasses import dataclass

from django.db.models import Avg, F, Max, Sum

from accounts.base import clock
from accounts.base.clock import to_seconds
from accounts.base.units import HOUR
from scheduling.lifecycle.metering import time_held
from scheduling.models import Job
from telemetry.models.samples import GpuHour, Sample

MOST_STEPS = 60
SAMPLES_SHOWN_UP_TO_S = 12 * HOUR


@dataclass(frozen=True, slots=True)
class GpuUse:
    """A job's totals on one GPU."""

    node: str
    index: int
    memory_mb: int
    simulated: bool
    sampled_mgpu_s: int
    busy_mgpu_s: int
    profiled_mgpu_s: int
    sm_mgpu_s: int
    energy_j: int
    peak_memory_mb: int | None

    @property
    def utilisation(self) -> float | None:
        return percent(self.busy_mgpu_s, self.sampled_mgpu_s)

    @property
    def sm_activity(self) -> float | None:
        return percent(self.sm_mgpu_s, self.profiled_mgpu_s)


@dataclass(frozen=True, slots=True)
class Activity:
    held_mgpu_s: int
    gpus: list[GpuUse]

    def total(self, field: str) -> int:
        return sum(getattr(each, field) for each in self.gpus)

    @property
    def utilisation(self) -> float | None:
        return percent(self.total("busy_mgpu_s"), self.total("sampled_mgpu_s"))

    @property
    def sm_activity(self) -> float | None:
        return percent(self.total("sm_mgpu_s"), self.total("profiled_mgpu_s"))

    @property
    def coverage(self) -> float | None:
        return percent(min(self.total("sampled_mgpu_s"), self.held_mgpu_s), self.held_mgpu_s)

    @property
    def peak_memory_mb(self) -> int | None:
        return max(
            (each.peak_memory_mb for each in self.gpus if each.peak_memory_mb is not None), default=None
        )

    @property
    def energy_kwh(self) -> float | None:
        return self.total("energy_j") / (1000 * HOUR) or None

    @property
    def simulated(self) -> bool:
        return any(each.simulated for each in self.gpus)


def percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None


def activity_of(job: Job) -> Activity:
    card = ("device__node__name", "device__index", "device__memory_mb", "device__simulated")
    sums = ("sampled_mgpu_s", "busy_mgpu_s", "profiled_mgpu_s", "sm_mgpu_s", "energy_j")
    rows = GpuHour.objects.filter(job=job).values_list(*card).annotate(*map(Sum, sums), Max("peak_memory_mb"))
    now, runs = clock.now(), job.runs.prefetch_related("allocations__node")
    return Activity(
        sum(time_held(run, now)[0] for run in runs), [GpuUse(*row) for row in rows.order_by(*card)]
    )


def timeline(job: Job) -> list[tuple[int, float | None]]:
    """Its utilisation in equal steps from its first start, each with its Unix time."""
    runs = [(run.pk, run.start, run.end or clock.now()) for run in job.runs.all() if run.start]
    if not runs:
        return []
    start_s, end_s = to_seconds(runs[0][1]), to_seconds(runs[-1][2])
    samples = Sample.objects.filter(run__in=[run[0] for run in runs])
    span_s = (
        samples.aggregate(most=Max("span_s"))["most"] if end_s - start_s <= SAMPLES_SHOWN_UP_TO_S else None
    )
    if span_s:
        step_s = max((end_s - start_s) // MOST_STEPS + 1, span_s)
        steps = samples.values_list((F("at_s") - start_s - 1) / step_s).annotate(Avg("utilisation"))
        means = dict(steps)
    else:
        start_s -= start_s % HOUR
        step_s = ((end_s - start_s) // HOUR // MOST_STEPS + 1) * HOUR
        hours = GpuHour.objects.filter(job=job).values_list((F("hour_s") - start_s) / step_s)
        totals = hours.annotate(Sum("busy_mgpu_s"), Sum("sampled_mgpu_s"))
        means = {step: percent(busy, sampled) for step, busy, sampled in totals}
    return [(at_s, means.get(step)) for step, at_s in enumerate(range(start_s, end_s, step_s))]

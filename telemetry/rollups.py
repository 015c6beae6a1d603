"""Hourly totals. Samples are added to them on arrival, so expiring a sample changes no total."""

from collections.abc import Iterator

from django.conf import settings

from accounts.base import clock
from accounts.base.units import GPU, HOUR
from telemetry import bulk
from telemetry.holders import Holder
from telemetry.models.samples import GpuHour, Sample

EXPIRED_AT_ONCE = 20_000
_SUMS = [column for column in bulk.columns_of(GpuHour) if column.endswith(("_mgpu_s", "_j"))]
_MERGE = dict.fromkeys(_SUMS, "{old} + {new}") | {
    "changed_hour_s": "{new}",
    "peak_memory_mb": "CASE WHEN {old} IS NULL OR {new} > {old} THEN {new} ELSE {old} END",
}


class Tally:
    """What one batch adds to the hours."""

    def __init__(self, pool_id: int, now_s: int) -> None:
        self._pool_id, self._now_s = pool_id, now_s
        self._hours: dict[tuple[int, int, str], bulk.Row] = {}

    def add(self, sample: bulk.Row, holder: Holder, *, power_w: float, idle: bool, down: bool) -> None:
        """A run is credited with no time from before it started."""
        start_s = sample["at_s"] - sample["span_s"]
        if run := holder.tenancy:
            start_s = max(start_s, run.start_s or run.created_s)
        for hour_s, seconds in _by_hour(start_s, sample["at_s"]):
            hour, mgpu_s = self._hour(hour_s, sample["device_id"], holder), holder.mgpu * seconds
            hour["observed_mgpu_s"] += mgpu_s
            hour["down_mgpu_s"] += mgpu_s * down
            hour["energy_j"] += round(power_w * mgpu_s / GPU)
            if sample["utilisation"] is not None:
                hour["sampled_mgpu_s"] += mgpu_s
                hour["busy_mgpu_s"] += round(mgpu_s * sample["utilisation"] / 100)
                hour["idle_mgpu_s"] += mgpu_s * idle
            if sample["sm_activity"] is not None:
                hour["profiled_mgpu_s"] += mgpu_s
                hour["sm_mgpu_s"] += round(mgpu_s * sample["sm_activity"] / 100)
                hour["tensor_mgpu_s"] += round(mgpu_s * (sample["tensor_activity"] or 0) / 100)
            if sample["memory_used_mb"] is not None:
                hour["peak_memory_mb"] = max(hour["peak_memory_mb"] or 0, sample["memory_used_mb"])

    def store(self) -> None:
        bulk.upsert(GpuHour, self._hours.values(), key="hour_s, device_id, holder", merge=_MERGE)

    def _hour(self, hour_s: int, device: int, holder: Holder) -> bulk.Row:
        run = holder.tenancy
        name = f"job:{run.job}" if run else holder.unix_user and f"user:{holder.unix_user}"
        if (hour_s, device, name) not in self._hours:
            self._hours[hour_s, device, name] = dict.fromkeys(_SUMS, 0) | {
                "hour_s": hour_s,
                "device_id": device,
                "holder": name,
                "pool_id": run.pool if run else self._pool_id,
                "job_id": run and run.job,
                "account_id": run and run.account,
                "person_id": run and run.person,
                "unix_user": holder.unix_user,
                "changed_hour_s": self._now_s - self._now_s % HOUR,
                "peak_memory_mb": None,
            }
        return self._hours[hour_s, device, name]


def _by_hour(start_s: int, end_s: int) -> Iterator[tuple[int, int]]:
    while start_s < end_s:
        hour_s = start_s - start_s % HOUR
        yield hour_s, min(end_s, hour_s + HOUR) - start_s
        start_s = hour_s + HOUR


def roll_up() -> None:
    """Delete the samples that are too old to keep, a few at a time so that writers never wait long."""
    old = Sample.objects.filter(at_s__lt=clock.to_seconds(clock.now()) - settings.KEEP_SAMPLES_S)
    while Sample.objects.filter(pk__in=old.values("pk")[:EXPIRED_AT_ONCE]).delete()[0]:
        pass

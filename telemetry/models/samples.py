"""What GPUs reported. Null means unknown, percentages run from 0 to 100, and times are Unix seconds.

These tables take thousands of rows a second, so the database does not check their references.
Nothing that they refer to is ever deleted.
"""

from typing import Any

from django.db import models

from accounts.base import clock
from accounts.models import Account, Person
from budgets.models import Pool
from scheduling.models import Device, Job, Node, Run

_UNCHECKED: dict[str, Any] = {"db_constraint": False, "db_index": False, "related_name": "+"}
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}


class Measures(models.Model):
    """One GPU at one moment."""

    at_s = models.BigIntegerField()
    run = models.ForeignKey(
        Run, models.DO_NOTHING, null=True, blank=True, db_constraint=False, db_index=False, related_name="+"
    )
    unix_user = models.CharField(max_length=64, blank=True, help_text="Who used it outside gpufund.")
    utilisation = models.FloatField(null=True, blank=True)
    sm_activity = models.FloatField(null=True, blank=True)
    tensor_activity = models.FloatField(null=True, blank=True)
    memory_used_mb = models.IntegerField(null=True, blank=True)
    power_w = models.FloatField(null=True, blank=True)
    energy_mj = models.BigIntegerField(null=True, blank=True, help_text="Since the driver was loaded.")
    temperature_c = models.IntegerField(null=True, blank=True)
    throttling = models.BigIntegerField(null=True, blank=True, help_text="NVML's mask of reasons.")
    ecc_corrected = models.BigIntegerField(null=True, blank=True)
    ecc_uncorrected = models.BigIntegerField(null=True, blank=True)
    fault = models.CharField(max_length=300, blank=True, help_text="What was wrong with the hardware.")
    details = models.JSONField(null=True, blank=True, help_text="Its processes, MIG instances and XIDs.")

    class Meta:
        abstract = True

    @property
    def throttled_by(self) -> list[str]:
        return [name for mask, name in _THROTTLES.items() if (self.throttling or 0) & mask]


class Sample(Measures):
    """Kept for a few days. `GpuHour` has counted it from the moment that it arrived."""

    device = models.ForeignKey(Device, models.DO_NOTHING, **_UNCHECKED)
    span_s = models.IntegerField(help_text="It stands for this much time before it was taken.")

    class Meta:
        indexes = [
            models.Index(fields=["at_s"]),
            models.Index(fields=["run", "at_s"], condition=~models.Q(run=None), name="samples_of_a_run"),
        ]

    def __str__(self) -> str:
        return f"Sample {self.pk}"


class GpuState(Measures):
    """A GPU's latest sample. Once it is no longer fresh, how busy the GPU is now is unknown."""

    device = models.OneToOneField(Device, models.CASCADE, primary_key=True, related_name="state")
    fresh_until_s = models.BigIntegerField()
    idle_since_s = models.BigIntegerField(
        null=True, blank=True, help_text="Every sample since, with none missing, was idle under this holder."
    )
    tenants = models.JSONField(
        null=True, blank=True, help_text="On a shared card, each run's id and its own idle_since_s."
    )
    healthy_since_s = models.BigIntegerField(
        null=True, blank=True, help_text="Every sample since, with none missing, was free of faults."
    )

    def __str__(self) -> str:
        return f"State of GPU {self.device_id}"

    @property
    def is_fresh(self) -> bool:
        return clock.to_seconds(clock.now()) <= self.fresh_until_s


class GpuHour(models.Model):
    """What one holder did with one GPU in one UTC hour. It is kept for good.

    The holder is a job, or a Unix user outside gpufund, or nobody. Utilisation is busy ÷ sampled,
    and coverage is sampled ÷ the time held.
    """

    hour_s = models.BigIntegerField()
    device = models.ForeignKey(Device, models.DO_NOTHING, **_UNCHECKED)
    holder = models.CharField(max_length=80, blank=True, help_text="job:ID, user:NAME, or empty.")
    pool = models.ForeignKey(Pool, models.DO_NOTHING, **_UNCHECKED)
    job = models.ForeignKey(
        Job, models.DO_NOTHING, null=True, blank=True, db_constraint=False, db_index=False, related_name="+"
    )
    account = models.ForeignKey(
        Account,
        models.DO_NOTHING,
        null=True,
        blank=True,
        db_constraint=False,
        db_index=False,
        related_name="+",
    )
    person = models.ForeignKey(
        Person,
        models.DO_NOTHING,
        null=True,
        blank=True,
        db_constraint=False,
        db_index=False,
        related_name="+",
    )
    unix_user = models.CharField(max_length=64, blank=True, help_text="Only for use outside gpufund.")
    changed_hour_s = models.BigIntegerField(default=0, help_text="The hour in which a sample last came in.")

    observed_mgpu_s = models.BigIntegerField(default=0, help_text="All the time that samples stand for.")
    down_mgpu_s = models.BigIntegerField(default=0, help_text="Of that, what the pool counted as down.")
    sampled_mgpu_s = models.BigIntegerField(default=0, help_text="Of that, what has a known utilisation.")
    busy_mgpu_s = models.BigIntegerField(default=0, help_text="Sampled time × utilisation.")
    idle_mgpu_s = models.BigIntegerField(default=0, help_text="Sampled time below the pool's idle_below.")
    profiled_mgpu_s = models.BigIntegerField(default=0, help_text="Time with a known SM activity.")
    sm_mgpu_s = models.BigIntegerField(default=0, help_text="Profiled time × SM activity.")
    tensor_mgpu_s = models.BigIntegerField(default=0, help_text="Profiled time × tensor activity.")
    energy_j = models.BigIntegerField(default=0)
    peak_memory_mb = models.IntegerField(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["changed_hour_s"]),
            models.Index(fields=["job"], condition=~models.Q(job=None), name="hours_of_a_job"),
        ]
        constraints = [models.UniqueConstraint(fields=["hour_s", "device", "holder"], name="gpu_hour_is_one")]

    def __str__(self) -> str:
        return f"GPU {self.device_id} in the hour from {clock.from_seconds(self.hour_s):%Y-%m-%d %H:%M}"


class Stream(models.Model):
    """How far one life of a node's sampler has been stored, so that no sweep is stored twice."""

    node = models.ForeignKey(Node, models.PROTECT, related_name="+", db_index=False)
    key = models.CharField(max_length=64)
    sequence = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["node", "key"], name="stream_is_unique")]

    def __str__(self) -> str:
        return self.key


class IdleFlag(models.Model):
    """A run whose owner has been told that it is idle. It goes when the run works again, or ends."""

    run = models.OneToOneField(Run, models.CASCADE, primary_key=True, related_name="idle_flag")
    since_s = models.BigIntegerField()
    reclaim_at_s = models.BigIntegerField(null=True, blank=True, help_text="Empty if it is only flagged.")

    def __str__(self) -> str:
        return f"{self.run} is idle"

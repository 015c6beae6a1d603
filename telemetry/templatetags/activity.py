"""What `telemetry/job_activity.html` shows."""

from typing import Any

from django import template

from accounts.base.clock import from_seconds
from scheduling.models import Job
from telemetry.activity import activity_of, timeline
from telemetry.advice import advice_for
from telemetry.models.samples import IdleFlag

register = template.Library()


@register.simple_tag
def job_activity(job: Job) -> dict[str, Any]:
    activity, flag = activity_of(job), IdleFlag.objects.filter(run__job=job, run__end=None).first()
    return {
        "totals": activity,
        "advice": advice_for(job, activity),
        "steps": [{"at": from_seconds(at_s), "utilisation": value} for at_s, value in timeline(job)],
        "idle_since": flag and from_seconds(flag.since_s),
        "reclaim_at": flag and flag.reclaim_at_s and from_seconds(flag.reclaim_at_s),
    }


@register.filter
def percent_or_unknown(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.0f}%"


@register.filter
def gigabytes(memory_mb: int | None) -> str:
    return "unknown" if memory_mb is None else f"{memory_mb / 1024:,.1f} GB"

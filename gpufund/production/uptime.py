"""A worker can be up while no web process is. Nodes are not to blame for the silence of that time."""

from datetime import datetime

from django.db.models import Case, F, Value, When

from accounts.base import clock
from budgets.models.pools import Uptime
from gpufund.loop import STALL


def note_listening() -> None:
    now = clock.now()
    start = Case(When(end__lt=now - STALL, then=Value(now)), default=F("start"))
    if not Uptime.objects.update(start=start, end=now):
        Uptime.objects.bulk_create([Uptime(pk=1, start=now, end=now)], ignore_conflicts=True)


def listening_since() -> datetime | None:
    """None while no web process is there."""
    return Uptime.objects.filter(end__gte=clock.now() - STALL).values_list("start", flat=True).first()

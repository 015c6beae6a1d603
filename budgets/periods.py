"""Periods of time, in the site's calendar and in Unix time."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from django.utils import timezone

from accounts.base.clock import to_seconds
from accounts.base.errors import Refused

_ALL_TIME_S = 2**40


class Span(NamedTuple):
    start: datetime
    end: datetime


def midnight(day: date) -> datetime:
    """When the day begins in the site's zone."""
    return datetime.combine(day, time(), timezone.get_default_timezone()).astimezone(UTC)


def span_around(moment: datetime, period: str) -> Span:
    """The `day`, `week` or `month` that holds the moment, in the site's zone. Weeks begin on Monday."""
    first = timezone.localdate(moment)
    if period == "month":
        first = first.replace(day=1)
        return Span(midnight(first), midnight((first + timedelta(days=31)).replace(day=1)))
    if period == "week":
        first -= timedelta(days=first.weekday())
    return Span(midnight(first), midnight(first + timedelta(days=7 if period == "week" else 1)))


def span_s(start: datetime | None, end: datetime | None) -> tuple[int, int]:
    """A period in Unix time. None leaves an end open."""
    start_s = to_seconds(start) if start else -_ALL_TIME_S
    end_s = to_seconds(end) if end else _ALL_TIME_S
    if end_s < start_s:
        raise Refused("The period ends before it starts. Give the earlier time first.")
    return start_s, end_s

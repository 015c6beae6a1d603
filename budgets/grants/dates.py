"""A grant's dates. People name its first and last day; it is kept as [start, end)."""

from datetime import date, datetime, time, timedelta

from django.utils.timezone import localtime

from accounts.base import clock
from accounts.base.errors import Refused
from budgets.periods import midnight


def day_start(day: date) -> datetime:
    if not 2000 <= day.year < 3000:
        raise Refused(f"{day} is too far from today. Check its year.")
    return midnight(day)


def day_end(day: date) -> datetime:
    return localtime(day_start(day)) + timedelta(days=1)


def last_day(ends_at: datetime) -> date:
    return localtime(ends_at - timedelta(seconds=1)).date()


def clean_period(starts_at: datetime | None, ends_at: datetime) -> tuple[datetime, datetime]:
    """No start, or one earlier today, means now."""
    now = clock.now()
    if starts_at and starts_at < now - timedelta(hours=25):
        raise Refused("A grant is never backdated. Give a start from today on.")
    start, end = max(starts_at or now, now).replace(microsecond=0), ends_at.replace(microsecond=0)
    if end <= start:
        raise Refused(f"The grant would end before {'it starts' if end > now else 'now'}. Give a later end.")
    if end > now + clock.FARTHEST:
        raise Refused("The end is too far ahead. Give one in the next ten years.")
    return start, end


def format_period(starts_at: datetime, ends_at: datetime) -> str:
    """Like `10 Mar 2030 to 20 Mar 2030`, in the site's zone. An end at midnight is the day before."""
    return f"{_format_day(localtime(starts_at))} to {format_end(ends_at)}"


def format_end(ends_at: datetime) -> str:
    end = localtime(ends_at)
    return _format_day(last_day(end)) + ("" if end.time() == time() else f" {end:%H:%M}")


def _format_day(day: date) -> str:
    return f"{day.day} {day:%b %Y}"

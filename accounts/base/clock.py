"""The service's one clock. It ticks in whole seconds, so every amount of GPU time is an exact integer."""

from datetime import UTC, datetime, timedelta

FARTHEST = timedelta(days=3660)
"""How far ahead anything may be dated."""


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def to_seconds(moment: datetime) -> int:
    """Unix time, which is how the policy counts."""
    return int(moment.timestamp())


def from_seconds(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)

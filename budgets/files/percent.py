"""Percentages, as shares are kept and shown."""

from decimal import ROUND_DOWN, Decimal

from accounts.base.errors import Refused

_STEP = Decimal("0.000001")


def clean_percent(percent: Decimal | int, path: str) -> Decimal:
    """Cut to six decimals, downwards, so that a spreadsheet's thirds and sixths still fit in 100."""
    value = Decimal(percent)
    if not (value.is_finite() and 0 <= value <= 100):
        raise Refused(f"The share of {path} is {value:.12g}%. Give a share from 0 to 100.")
    return abs(value).quantize(_STEP, ROUND_DOWN)


def plain_percent(percent: Decimal | float) -> str:
    """As it would be typed: `12.5`."""
    return f"{percent:.6f}".rstrip("0").rstrip(".")


def format_percent(percent: Decimal | float) -> str:
    return f"{plain_percent(percent)}%"

"""How the live service words times and GPUs."""

from datetime import datetime

from django.utils import timezone

from accounts.base.units import format_gpus


def format_held(mgpu: int, simulated: bool) -> str:
    return format_gpus(mgpu) + " (simulated)" * simulated


def format_moment(moment: datetime) -> str:
    """In the site's zone."""
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}"

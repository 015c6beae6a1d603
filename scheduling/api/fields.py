"""How amounts and times look in the API."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from accounts.base import clock
from accounts.base.errors import Refused
from accounts.base.units import GPU, parse_duration


def in_gpus(thousandths: float) -> float:
    """GPUs or GPU-seconds. A whole amount stays an integer, and so exact."""
    return int(thousandths // GPU) if thousandths % GPU == 0 else round(thousandths / GPU, 3)


@extend_schema_field(OpenApiTypes.NUMBER)
class Gpus(serializers.Field[float, float, float, Any]):
    """Shows thousandths of a GPU as GPUs, and milli-GPU-seconds as GPU-seconds."""

    def to_representation(self, value: float) -> float:
        return in_gpus(value)


class Moment(serializers.DateTimeField):
    """A date or an ISO time, in the site's zone unless it has an offset."""

    default_error_messages = {
        "invalid": "Write a date or a time, like 2026-03-01, 2026-03-01T09:30 or 2026-03-01T09:30+01:00.",
        "make_aware": "That time is skipped or repeated by a clock change in {timezone}. Add its offset.",
    }


class Deadline(Moment):
    """Also a duration from now, like `2h`. `10:00:00` could be either, and is refused."""

    def to_internal_value(self, value: Any) -> datetime:
        if isinstance(value, str) and ":" not in value:
            with suppress(Refused):
                return clock.now() + timedelta(seconds=parse_duration(value[:100]))
        return super().to_internal_value(value)

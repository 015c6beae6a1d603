"""How money looks in the API."""

from decimal import Decimal
from typing import Any

from django.conf import settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from budgets.costs.prices import to_cents


@extend_schema_field(OpenApiTypes.NUMBER)
class Money(serializers.Field[Decimal, float, float, Any]):
    """In whole cents. Null where there was no price."""

    def __init__(self, **options: Any) -> None:
        super().__init__(read_only=True, allow_null=True, **options)

    def to_representation(self, value: Decimal) -> float:
        return float(to_cents(value))


class Currency(serializers.CharField):
    """The site's currency, like USD."""

    def __init__(self) -> None:
        super().__init__(source="*", read_only=True)

    def to_representation(self, value: object) -> str:
        return str(settings.CURRENCY)

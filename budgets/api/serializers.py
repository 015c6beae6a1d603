"""The shapes of pools, capacity and ledger entries."""

from datetime import datetime
from typing import Any

from django.utils.timezone import localtime
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from accounts.api.serializers import ReasonSerializer
from accounts.base.clock import from_seconds
from accounts.base.units import GPU
from budgets.models import Capacity, LedgerEntry, Pool


@extend_schema_field(float)
class Thousandths(serializers.ReadOnlyField):
    """GPUs or GPU-seconds, which are stored in thousandths."""

    def to_representation(self, value: int) -> float:
        return value / GPU


class PoolSerializer(serializers.ModelSerializer[Pool]):
    settings = serializers.DictField(source="rules.shown", child=serializers.CharField())

    class Meta:
        model = Pool
        fields = ["id", "name", "settings", "created_at"]


class NewPoolSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()


class PoolChangeSerializer(serializers.Serializer[Any]):
    settings = serializers.DictField(
        child=serializers.CharField(max_length=100), allow_empty=False, help_text='Like {"grace": "90s"}.'
    )
    reason = serializers.CharField(required=False, allow_blank=True)


class CapacitySerializer(serializers.ModelSerializer[Capacity]):
    pool = serializers.CharField()
    installed_gpus = Thousandths(source="installed_mgpu")
    healthy_gpus = Thousandths(source="healthy_mgpu")

    class Meta:
        model = Capacity
        fields = ["pool", "start", "end", "installed_gpus", "healthy_gpus"]


class MoveSerializer(ReasonSerializer):
    path = serializers.CharField(help_text="The account's whole new path.")


class LedgerEntrySerializer(serializers.ModelSerializer[LedgerEntry]):
    pool = serializers.CharField()
    account = serializers.CharField()
    person = serializers.CharField()
    job = serializers.IntegerField(source="job_id", allow_null=True)
    start = serializers.SerializerMethodField()
    end = serializers.SerializerMethodField()
    gpu_seconds = Thousandths(source="mgpu_s")
    charged = serializers.BooleanField(source="is_charged")
    paid_by = serializers.CharField(help_text="share, grant, or empty for nobody.")
    author = serializers.CharField(allow_null=True, help_text="Who made it, if it is a correction.")

    class Meta:
        model = LedgerEntry
        fields = [
            "id",
            "pool",
            "account",
            "person",
            "job",
            "start",
            "end",
            "gpu_seconds",
            "charged",
            "paid_by",
            "grant",
            "author",
            "reason",
        ]

    def get_start(self, entry: LedgerEntry) -> datetime:
        return localtime(from_seconds(entry.start_s))

    def get_end(self, entry: LedgerEntry) -> datetime:
        return localtime(from_seconds(entry.end_s))

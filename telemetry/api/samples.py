"""Samples coming in, and what they say of each GPU and each job."""

from typing import Any, cast

from django.db.models import QuerySet
from django.urls import path
from drf_spectacular.plumbing import resolve_type_hint
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.api.auth import IsAgent
from accounts.api.plumbing import validated
from accounts.base.clock import from_seconds
from accounts.base.errors import NotFound
from accounts.base.units import GPU
from accounts.models import Token
from scheduling.api.agent import NodeReportSerializer
from scheduling.api.reports import PoolQuery, pools_named
from scheduling.models import Job
from telemetry.activity import activity_of
from telemetry.advice import Advice, advice_for
from telemetry.ingest import store_batch
from telemetry.models.samples import GpuState
from telemetry.protocol import Batch, Receipt


class SamplesView(APIView):
    permission_classes = [IsAgent]

    @extend_schema(
        request={"application/json": resolve_type_hint(Batch)},  # type: ignore[no-untyped-call]
        responses={200: resolve_type_hint(Receipt)},  # type: ignore[no-untyped-call]
    )
    def post(self, request: Request) -> Response:
        """Store a node's GPU samples. A repeat stores nothing twice. Needs the node's token."""
        batch = request.data
        if isinstance(batch, dict) and "node" in batch:
            batch = batch | {"node": validated(NodeReportSerializer, batch["node"])}
        return Response(store_batch(node_name=cast(Token, request.auth).node_name, batch=cast(Batch, batch)))


def _percent() -> serializers.FloatField:
    return serializers.FloatField(allow_null=True, help_text="From 0 to 100; null if unknown.")


class LatestSampleSerializer(serializers.Serializer[GpuState]):
    node = serializers.CharField(source="device.node.name")
    index = serializers.IntegerField(source="device.index")
    uuid = serializers.CharField(source="device.uuid")
    simulated = serializers.BooleanField(source="device.simulated")
    at = serializers.SerializerMethodField()
    fresh = serializers.BooleanField(source="is_fresh", help_text="If not, how it is now is unknown.")
    job = serializers.IntegerField(source="run.job_id", allow_null=True)
    unix_user = serializers.CharField(help_text="Who uses it outside gpufund.")
    utilisation = _percent()
    sm_activity = _percent()
    tensor_activity = _percent()
    memory_used_mb = serializers.IntegerField(allow_null=True)
    power_w = serializers.FloatField(allow_null=True)
    temperature_c = serializers.IntegerField(allow_null=True)
    throttled_by = serializers.ListField(child=serializers.CharField())
    ecc_corrected = serializers.IntegerField(allow_null=True)
    ecc_uncorrected = serializers.IntegerField(allow_null=True)
    fault = serializers.CharField()
    details = serializers.JSONField(allow_null=True, help_text="Its processes, MIG instances and XIDs.")

    def get_at(self, state: GpuState) -> str:
        return str(serializers.DateTimeField().to_representation(from_seconds(state.at_s)))


@extend_schema(parameters=[PoolQuery])
class LatestSamplesView(generics.ListAPIView[GpuState]):
    """The latest sample of each GPU."""

    serializer_class = LatestSampleSerializer
    queryset = GpuState.objects.select_related("device__node", "run").order_by(
        "device__node__name", "device__index"
    )
    filter_backends = []

    def filter_queryset(self, queryset: QuerySet[Any, Any]) -> QuerySet[Any, Any]:
        return queryset.filter(
            device__node__pool__in=pools_named(self.request), device__node__retired_at=None
        )


class AdviceSerializer(serializers.Serializer[Advice]):
    kind = serializers.CharField(help_text="untouched, memory or idle_sms.")
    finding = serializers.CharField()
    remedy = serializers.CharField()
    gpu_seconds_at_stake = serializers.SerializerMethodField()
    cost = serializers.DecimalField(None, 2, allow_null=True)

    def get_gpu_seconds_at_stake(self, advice: Advice) -> float:
        return advice.at_stake_mgpu_s / GPU


class GpuUseSerializer(serializers.Serializer[Any]):
    node = serializers.CharField()
    index = serializers.IntegerField()
    utilisation = _percent()
    sm_activity = _percent()
    peak_memory_mb = serializers.IntegerField(allow_null=True)


class JobActivitySerializer(serializers.Serializer[Any]):
    utilisation = _percent()
    sm_activity = _percent()
    coverage = serializers.FloatField(
        allow_null=True, help_text="The percentage of its time that was sampled."
    )
    peak_memory_mb = serializers.IntegerField(allow_null=True)
    energy_kwh = serializers.FloatField(allow_null=True)
    simulated = serializers.BooleanField()
    gpus = GpuUseSerializer(many=True)
    advice = AdviceSerializer(many=True)


class JobActivityView(APIView):
    @extend_schema(responses=JobActivitySerializer)
    def get(self, request: Request, id: int) -> Response:
        """How busy the job has kept its GPUs, and advice."""
        job = Job.objects.filter(pk=id).first()
        if job is None:
            raise NotFound(f"There is no job {id}. `gpufund queue` lists the open ones.")
        activity = activity_of(job)
        keys = JobActivitySerializer().get_fields()
        figures = {key: getattr(activity, key) for key in keys if key != "advice"}
        return Response(JobActivitySerializer(figures | {"advice": advice_for(job, activity)}).data)


urlpatterns = [
    path("agent/samples/", SamplesView.as_view()),
    path("samples/latest/", LatestSamplesView.as_view()),
    path("jobs/<int:id>/activity/", JobActivityView.as_view()),
]

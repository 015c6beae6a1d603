"""A submission, as the API takes it."""

from decimal import Decimal
from typing import Any

from rest_framework import serializers
from rest_framework.request import Request

from accounts.api.auth import actor_of
from accounts.api.plumbing import validated
from accounts.base.errors import Refused, unknown
from accounts.base.units import GPU, LONGEST_DURATION_S
from accounts.tree import find_account
from budgets.pools import find_pool
from scheduling.api.job_serializers import MOST_GPUS
from scheduling.intake.sweeps import MOST_JOBS
from scheduling.intake.terms import Submission
from scheduling.models import Job

MOST_PRIORITY = 10**6
MOST_AWAITED = 1000


def _ids(meaning: str) -> serializers.ListField:
    child = serializers.IntegerField(min_value=0, max_value=2**63 - 1)
    return serializers.ListField(child=child, required=False, max_length=MOST_AWAITED, help_text=meaning)


def _word(**options: Any) -> serializers.CharField:
    return serializers.CharField(allow_blank=True, trim_whitespace=False, **options)


def _seconds(source: str, least: int, meaning: str) -> serializers.IntegerField:
    return serializers.IntegerField(
        source=source,
        min_value=least,
        max_value=LONGEST_DURATION_S,
        required=False,
        allow_null=True,
        help_text=meaning,
    )


class SubmissionSerializer(serializers.Serializer[Any]):
    gpus = serializers.DecimalField(
        max_digits=10,
        decimal_places=3,
        source="mgpu",
        min_value=Decimal("0.001"),
        max_value=Decimal(MOST_GPUS),
        coerce_to_string=False,
        required=False,
        help_text="Whole GPUs, or a fraction of one.",
    )
    most_gpus = serializers.IntegerField(
        source="most_mgpu", min_value=1, max_value=MOST_GPUS, required=False, help_text="Makes it elastic."
    )
    gpu_memory_mb = serializers.IntegerField(
        min_value=1, max_value=10**9, required=False, help_text="Part of one card, in place of `gpus`."
    )
    command = serializers.ListField(child=_word())
    directory = _word(max_length=4096, help_text="Where it runs.")
    environment = serializers.DictField(child=_word(), required=False, help_text="Never shown again.")
    account = serializers.CharField(required=False, allow_null=True, max_length=1000)
    pool = serializers.CharField(required=False, allow_null=True, max_length=100)
    min_runtime_seconds = _seconds("min_runtime_s", 0, "How long it is protected. The pool has a default.")
    unprotected = serializers.BooleanField(required=False)
    time_limit_seconds = _seconds("time_limit_s", 1, "For all its runs together.")
    resumable = serializers.BooleanField(required=False)
    saves_every_seconds = _seconds("saves_every_s", 0, "Makes it resumable. 0 if it saves when it is warned.")
    restart_cost_seconds = _seconds("restart_s", 0, "How long it takes to make progress again after a stop.")
    cpus = serializers.IntegerField(required=False, min_value=0, max_value=10**8)
    memory_mb = serializers.IntegerField(required=False, min_value=0, max_value=10**12)
    priority = serializers.IntegerField(required=False, min_value=-MOST_PRIORITY, max_value=MOST_PRIORITY)
    signal = serializers.ChoiceField(
        Job.Signal.choices,
        required=False,
        error_messages={"invalid_choice": f"Choose one of {', '.join(Job.Signal.values)}."},
    )
    name = serializers.CharField(required=False, allow_blank=True)
    image = serializers.CharField(required=False, allow_blank=True, help_text="Its container, on Kubernetes.")
    idempotency_key = serializers.CharField(required=False, allow_blank=True, max_length=100)
    over_cap = serializers.CharField(
        required=False, allow_blank=True, help_text="Why it may go past the soft caps that are reached."
    )
    checkpoint_dir = _word(required=False, max_length=4096, help_text="Where it saves. Makes it resumable.")
    session = serializers.ChoiceField(Job.Session.choices, required=False, allow_blank=True)
    after = _ids("Jobs that must succeed first.")
    after_sweeps = _ids("Sweeps whose jobs must all succeed first.")
    even_if_failed = serializers.BooleanField(required=False, help_text="What it comes after need only end.")
    other_pools = serializers.ListField(
        child=serializers.CharField(max_length=100),
        required=False,
        max_length=10,
        help_text="Where it may run if `pool` cannot start it, best first.",
    )

    def to_internal_value(self, data: Any) -> Any:
        """A misspelt term is refused: ignoring it would give the job other terms than its owner meant."""
        for key in data if isinstance(data, dict) else ():
            if key not in self.fields:
                raise Refused(str(unknown("field", key[:100], self.fields, "The schema lists them.")))
        return super().to_internal_value(data)

    def validate_gpus(self, gpus: Decimal) -> int:
        return int(gpus * GPU)

    def validate_most_gpus(self, gpus: int) -> int:
        return gpus * GPU


class SweepSubmissionSerializer(SubmissionSerializer):
    indexes = serializers.ListField(
        child=serializers.IntegerField(min_value=0, max_value=2**31 - 1),
        help_text=f"One job for each, up to {MOST_JOBS:,}. It replaces {{index}} in the command.",
    )
    at_once = serializers.IntegerField(required=False, allow_null=True, min_value=1, max_value=MOST_JOBS)


class PrioritySerializer(serializers.Serializer[Any]):
    priority = serializers.IntegerField(min_value=-MOST_PRIORITY, max_value=MOST_PRIORITY)
    reason = serializers.CharField(default="", allow_blank=True, help_text="Why, for all to see.")


def submitted(request: Request, shape: type[SubmissionSerializer] = SubmissionSerializer) -> dict[str, Any]:
    """The arguments of `submit_job`, or of `submit_sweep`."""
    fields = validated(shape, request.data)
    path, pool = fields.pop("account", None), find_pool(fields.pop("pool", None))
    fields["other_pools"] = [find_pool(name) for name in fields.get("other_pools", ())]
    sweep = {key: fields.pop(key) for key in ("indexes", "at_once") if key in fields}
    who = {"actor": actor_of(request), "account": find_account(path) if path else None}
    return {"submission": Submission(**fields), "pool": pool, **who, **sweep}

"""A Job with GPUs: what it asks for, and what the Job controller says of it."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from accounts.base.errors import Refused, unknown
from accounts.base.units import parse_duration
from scheduling.backends.kubernetes import fields
from scheduling.backends.kubernetes.client import Object
from scheduling.backends.kubernetes.nodes import Node, wishes_of
from scheduling.protocols.driver import SeenJob, State

LABELS = (fields.ACCOUNT, fields.MIN_RUNTIME, fields.TIME_LIMIT, fields.UNPROTECTED, fields.RESUMABLE)


class Job(NamedTuple):
    uid: str
    asked: SeenJob
    """Its terms. Its state, stays and nodes are yet to be filled in."""
    pods: int = 1
    """How many run at once."""
    completions_left: int | None = None
    one_per_node: bool = False
    wishes: str = "[{}, [], []]"
    is_marked: bool = False
    """It has one of gpufund's labels or annotations."""
    run_key: str = ""
    """Empty unless gpufund has placed it."""
    grace_s: int = 0
    """The most that a pod of it may take to stop."""
    suspended: bool = False
    suspended_s: int | None = None
    """When the Job controller acted on that."""
    resumed_s: int | None = None
    has_pods: bool = False
    deleted: bool = False
    ending: str = ""
    """Known before its last pods have gone."""
    ended_s: int | None = None
    detail: str = ""

    @property
    def path(self) -> str:
        return f"/apis/batch/v1/namespaces/{self.asked.namespace}/jobs/{self.asked.name}"


def job_id(namespace: str, name: str, uid: str) -> str:
    """A name is often used again, even while the pods of the last Job to have it are stopping."""
    return f"{namespace}/{name}@{uid[:8]}"


def read_job(job: Object) -> Job | None:
    meta, spec, status = job["metadata"], job["spec"], job.get("status", {})
    pod, notes, completions = spec["template"]["spec"], fields.annotations(job), spec.get("completions")
    pods = spec["parallelism"] if completions is None else min(spec["parallelism"], completions)
    if not pods or not fields.requested(pod, fields.GPU):
        return None
    apart = fields.dig(pod, "affinity", "podAntiAffinity", fields.REQUIRED) or ()
    own_grace_s = pod["terminationGracePeriodSeconds"]
    pool_grace = notes.get(fields.GRACE, "")
    return Job(
        uid=meta["uid"],
        asked=_asked(job, pods),
        pods=pods,
        completions_left=completions and completions - status.get("succeeded", 0),
        one_per_node=any(each["topologyKey"] == "kubernetes.io/hostname" for each in apart),
        wishes=wishes_of(pod, own_terms(job)),
        is_marked=any(key.startswith(fields.PREFIX) for key in (*fields.labels(job), *notes)),
        run_key=fields.annotations(spec["template"]).get(fields.RUN_KEY, ""),
        grace_s=min(own_grace_s, int(pool_grace)) if pool_grace.isdecimal() else own_grace_s,
        suspended=spec.get("suspend", False),
        suspended_s=fields.since_s(job, "Suspended"),
        resumed_s=fields.seconds(status.get("startTime")),
        has_pods=bool(status.get("active") or status.get("terminating")),
        deleted="deletionTimestamp" in meta,
        **_ending(job),
    )


def own_terms(job: Object) -> list[Object]:
    """The node affinity that its owner required, without gpufund's placement."""
    try:
        kept = json.loads(fields.annotations(job)[fields.OWN_AFFINITY])
        return [dict(term) for term in kept]
    except (KeyError, ValueError, TypeError):
        required = fields.dig(job, "spec", "template", "spec", "affinity", "nodeAffinity", fields.REQUIRED)
        return list(required["nodeSelectorTerms"]) if required else []


def spread(job: Job, nodes: Sequence[Node]) -> tuple[int, str]:
    """How many of these nodes it takes, or else why gpufund cannot place it.

    kube-scheduler is told only which nodes, so each must be unable to take more pods than it is meant to.
    """
    gpus, largest = job.asked.gpus // job.pods, max((node.seen.gpus for node in nodes), default=0)
    if not nodes:
        return 0, "No node with GPUs matches its nodeSelector, affinity and tolerations. Change them."
    if gpus > largest:
        return (
            0,
            f"Each pod asks for {gpus} GPUs, and its largest node has {largest}. Use more, smaller pods.",
        )
    each = 1 if job.one_per_node else min(largest // gpus, job.pods)
    if job.pods % each:
        return 0, (
            f"Its {job.pods} pods neither fit on one node nor fill whole nodes. Make its parallelism "
            f"a multiple of {each}, or keep its pods apart with a podAntiAffinity on kubernetes.io/hostname."
        )
    return job.pods // each, ""


def _asked(job: Object, pods: int) -> SeenJob:
    meta, pod, notes = job["metadata"], job["spec"]["template"]["spec"], fields.annotations(job)
    asked = SeenJob(
        id=job_id(meta["namespace"], meta["name"], meta["uid"]),
        submitted_s=fields.seconds(meta["creationTimestamp"]) or 0,
        state=State.HELD,
        user=notes.get(fields.USER, ""),
        name=meta["name"],
        namespace=meta["namespace"],
        # A label's value cannot hold a slash.
        account=notes.get(fields.ACCOUNT) or fields.labels(job).get(fields.ACCOUNT, "").replace(".", "/"),
        partition=pod.get("nodeSelector", {}).get(fields.PARTITION, ""),
        gpus=pods * fields.requested(pod, fields.GPU),
        cpus=pods * fields.requested(pod, "cpu"),
        memory_mb=pods * fields.requested(pod, "memory", 2**20),
        marker=notes.get(fields.MARKER, ""),
    )
    try:
        return _with_labels(asked, fields.labels(job), job["spec"].get("activeDeadlineSeconds"))
    except Refused as error:
        return replace(asked, problem=str(error))


def _with_labels(asked: SeenJob, labels: dict[str, str], deadline_s: int | None) -> SeenJob:
    for key in labels:
        if key.startswith(fields.PREFIX) and key not in LABELS:
            raise unknown("label", key, LABELS, f"gpufund reads {', '.join(LABELS)}.")
    limit_s = _duration(labels, fields.TIME_LIMIT)
    if limit_s == 0:
        raise Refused(f"The label {fields.TIME_LIMIT} leaves the job no time. For no limit, leave it out.")
    return replace(
        asked,
        min_runtime_s=_duration(labels, fields.MIN_RUNTIME),
        time_limit_s=limit_s or deadline_s or None,
        unprotected=_flag(labels, fields.UNPROTECTED),
        resumable=_flag(labels, fields.RESUMABLE),
    )


def _duration(labels: dict[str, str], key: str) -> int | None:
    try:
        return parse_duration(labels[key]) if key in labels else None
    except Refused as error:
        raise Refused(f"The label {key}: {str(error).partition(', or as hours')[0].rstrip('.')}.") from None


def _flag(labels: dict[str, str], key: str) -> bool:
    value = labels.get(key, "false")
    if value.lower() not in ("true", "false"):
        raise Refused(f'The label {key} is {value!r}. Make it "true" or "false".')
    return value.lower() == "true"


def _ending(job: Object) -> dict[str, Any]:
    for kind in ("Complete", "SuccessCriteriaMet", "Failed", "FailureTarget"):
        if (ended_s := fields.since_s(job, kind)) is None:
            continue
        if not kind.startswith("Fail"):
            return {"ending": "succeeded", "ended_s": ended_s}
        cause = fields.condition(job, kind)
        ending = "timed_out" if cause.get("reason") == "DeadlineExceeded" else "failed"
        return {"ending": ending, "ended_s": ended_s, "detail": cause.get("message", "")}
    return {}

"""What gpufund writes into Jobs."""

import json
from math import ceil, gcd

from scheduling.backends.kubernetes import fields
from scheduling.backends.kubernetes.client import Object
from scheduling.backends.kubernetes.jobs import own_terms
from scheduling.protocols.driver import OTHERS, Launch, Start

HOLDING: Object = {"spec": {"suspend": True}}
KEEP_FOR_S = 7 * 24 * 3600
LONGEST_GRACE_S = 600
"""A pod gets its pool's grace where that is shorter."""


def starting(job: Object, start: Start) -> Object:
    """The patch that resumes a Job on the given nodes. Terms are alternatives, and each may name one node."""
    own = own_terms(job)
    terms = [
        term | {"matchFields": [*term.get("matchFields", ()), _is_node(place.node)]}
        for place in start.places
        for term in own or [{}]
    ]
    run = {
        fields.RUN_KEY: start.run_key,
        fields.RUN_NUMBER: str(start.run_number),
        fields.PROTECTED_UNTIL: str(start.protected_until_s),
    }
    patch = _resuming(terms, {fields.OWN_AFFINITY: json.dumps(own), fields.GRACE: str(start.grace_s)}, run)
    # Otherwise a pod that is still stopping may be replaced, and two would write one checkpoint.
    patch["spec"]["podReplacementPolicy"] = "Failed"
    return patch


def releasing(job: Object) -> Object:
    """The patch that resumes a Job as its owner wrote it."""
    run = dict.fromkeys([fields.RUN_KEY, fields.RUN_NUMBER, fields.PROTECTED_UNTIL])
    if fields.OWN_AFFINITY not in fields.annotations(job):
        return {"metadata": {}, "spec": {"suspend": False}}
    return _resuming(own_terms(job), dict.fromkeys([fields.OWN_AFFINITY, fields.GRACE]), run)


def job_for(launch: Launch) -> Object:
    """A job from `gpufund submit`, with one pod on each node."""
    gpus = gcd(*(place.gpus for place in launch.places))
    pods = sum(place.gpus for place in launch.places) // gpus
    pod = {
        "restartPolicy": "Never",
        "containers": [_container(launch, gpus, pods)],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": LONGEST_GRACE_S,
        "tolerations": [{"key": fields.GPU, "operator": "Exists"}],
        "nodeSelector": {} if launch.partition in ("", OTHERS) else {fields.PARTITION: launch.partition},
    }
    notes = {fields.MARKER: launch.marker, fields.ACCOUNT: launch.account, fields.USER: launch.user}
    return {
        "metadata": {
            "name": launch.marker,
            "labels": {fields.RESUMABLE: str(launch.resumable).lower()},
            "annotations": notes,
        },
        "spec": {
            "suspend": True,
            "completionMode": "Indexed",
            "parallelism": pods,
            "completions": pods,
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": KEEP_FOR_S,
            "podFailurePolicy": {
                "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]
            },
            "template": {"spec": pod},
        },
    }


def _container(launch: Launch, gpus: int, pods: int) -> Object:

    run = {"GPUFUND_RUN": fields.RUN_NUMBER, "GPUFUND_PROTECTED_UNTIL": fields.PROTECTED_UNTIL}
    needs = {"cpu": f"{ceil(launch.cpus / pods)}", "memory": f"{ceil(launch.memory_mb / pods)}Mi"}
    return {
        "name": "job",
        "image": launch.image,
        "command": [_literal(word) for word in launch.command],
        "env": [{"name": name, "value": _literal(value)} for name, value in launch.environment.items()]
        + [
            {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}}
            for name, key in run.items()
        ],
        "resources": {
            "limits": {fields.GPU: gpus},
            "requests": {name: amount for name, amount in needs.items() if not amount.startswith("0")},
        },
    }


def _literal(text: str) -> str:
    """Kubernetes would expand `$(NAME)`, and turn `$$` into `$`."""
    return text.replace("$", "$$")


def _is_node(name: str) -> Object:
    return {"key": "metadata.name", "operator": "In", "values": [name]}


def _resuming(terms: list[Object], notes: Object, pod_notes: Object) -> Object:
    affinity = {"nodeAffinity": {fields.REQUIRED: {"nodeSelectorTerms": terms} if terms else None}}
    template = {"metadata": {"annotations": pod_notes}, "spec": {"affinity": affinity}}
    return {"metadata": {"annotations": notes}, "spec": {"suspend": False, "template": template}}

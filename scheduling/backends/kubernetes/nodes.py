"""Nodes, and which of them a pod's own selector, affinity and tolerations allow."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from scheduling.backends.kubernetes import fields
from scheduling.backends.kubernetes.client import Object
from scheduling.protocols.driver import SeenNode

PASSING_TAINTS = "node.kubernetes.io/"
"""These tell of a node's health. They close it for now, and bar no job from it for good."""


class Node(NamedTuple):
    seen: SeenNode
    labels: dict[str, str]
    taints: list[Object]


def read_node(node: Object) -> Node | None:
    """A GPU that the device plugin calls unhealthy is still in `capacity`, but not `allocatable`."""
    status, labels = node.get("status", {}), fields.labels(node)
    room = status.get("allocatable")
    if not (gpus := int(fields.quantity(status.get("capacity"), fields.GPU))):
        return None
    taints = [each for each in node["spec"].get("taints", ()) if each["effect"] != "PreferNoSchedule"]
    seen = SeenNode(
        name=node["metadata"]["name"],
        gpus=gpus,
        foreign_gpus=max(gpus - int(fields.quantity(room, fields.GPU)), 0),
        cpus=int(fields.quantity(room, "cpu")),
        memory_mb=int(fields.quantity(room, "memory") / 2**20),
        model=labels.get("nvidia.com/gpu.product", ""),
        rack=labels.get(fields.RACK, ""),
        partitions=(labels[fields.PARTITION],) if labels.get(fields.PARTITION) else (),
        closed=_closed(node, taints),
    )
    return Node(seen, labels, [each for each in taints if not each["key"].startswith(PASSING_TAINTS)])


def _closed(node: Object, taints: list[Object]) -> str:
    if fields.since_s(node, "Ready") is None:
        return "Kubernetes says that it is not ready."
    if node["spec"].get("unschedulable"):
        return "It is cordoned."
    return next(
        (f"It has the taint {each['key']}." for each in taints if each["key"].startswith(PASSING_TAINTS)), ""
    )


def wishes_of(pod: Object, terms: list[Object]) -> str:
    """All that limits a pod's nodes, as text, so that the many Jobs that are alike are matched once."""
    return json.dumps([pod.get("nodeSelector", {}), terms, pod.get("tolerations", [])], sort_keys=True)


def allowed(wishes: str, nodes: Iterable[Node]) -> list[Node]:
    selector, terms, tolerations = json.loads(wishes)
    return [
        node
        for node in nodes
        if selector.items() <= node.labels.items()
        and (not terms or any(_meets(node, term) for term in terms))
        and all(any(_tolerates(each, taint) for each in tolerations) for taint in node.taints)
    ]


def _meets(node: Node, term: Object) -> bool:
    tests = [(each, node.labels.get(each["key"])) for each in term.get("matchExpressions", ())]
    tests += [(each, node.seen.name) for each in term.get("matchFields", ())]
    return bool(tests) and all(_passes(test, value) for test, value in tests)


def _passes(test: Object, value: str | None) -> bool:
    match test["operator"]:
        case "In" | "NotIn":
            return bool((value in test["values"]) == (test["operator"] == "In"))
        case "Exists" | "DoesNotExist":
            return bool((value is not None) == (test["operator"] == "Exists"))
    try:
        excess = int(value or "") - int(test["values"][0])
    except ValueError:
        return False
    return excess > 0 if test["operator"] == "Gt" else excess < 0


def _tolerates(toleration: Object, taint: Object) -> bool:
    return (
        toleration.get("effect") in (None, taint["effect"])
        and toleration.get("key") in (None, taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value") == taint.get("value"))
    )

"""Slurm's nodes, and which of them a job may use."""

import re
from collections import defaultdict
from collections.abc import Iterable

from scheduling.backends.slurm.tools import Row, listing
from scheduling.protocols.driver import SeenNode

FIELDS = (
    "NodeList",
    "PartitionName",
    "Available",
    "StateLong",
    "Gres",
    "CPUs",
    "Memory",
    "Features",
    "Reason",
)
IN_SERVICE = re.compile(r"(idle|mixed|allocated|completing|planned)[~#!%+-]*")
"""The other marks are for nodes that do not answer, are in maintenance, or are to reboot."""
_GPUS = re.compile(r"(?:^|,)gpu(?::([^:,(]+))?:([0-9]+)")


class Nodes:
    def __init__(self, rows: Iterable[Row], *, counts_memory: bool) -> None:
        self.counts_memory = counts_memory
        self.seen: dict[str, SeenNode] = {}
        self.partitions: dict[str, set[str]] = defaultdict(set)
        self._labels: dict[str, set[str]] = {}
        by_name: dict[str, list[Row]] = defaultdict(list)
        for row in rows:
            by_name[row["NodeList"]].append(row)
        for name, own in by_name.items():
            if cards := _GPUS.findall(own[0]["Gres"]):
                self.seen[name] = self._node(own, cards)
                self._labels[name] = {*own[0]["Features"].split(","), *(f"gpu:{model}" for model, _ in cards)}
                for row in own:
                    self.partitions[row["PartitionName"]].add(name)

    @classmethod
    def read(cls, *, counts_memory: bool) -> "Nodes":
        return cls(listing(("sinfo", "--all", "--Node"), FIELDS), counts_memory=counts_memory)

    def _node(self, rows: list[Row], cards: list[tuple[str, str]]) -> SeenNode:
        row, closed = rows[0], ""
        if not IN_SERVICE.fullmatch(row["StateLong"]):
            closed = f"Slurm has it as {row['StateLong']}" + (f": {row['Reason']}" if row["Reason"] else ".")
        elif not any(each["Available"] == "up" for each in rows):
            closed = "None of its partitions is up."
        return SeenNode(
            name=row["NodeList"],
            gpus=sum(int(count) for _, count in cards),
            cpus=int(row["CPUs"]),
            memory_mb=int(row["Memory"]) if self.counts_memory else 0,
            model=cards[0][0],
            partitions=tuple(each["PartitionName"] for each in rows),
            closed=closed,
        )

    def matching(self, partitions: str, constraint: str, model: str) -> set[str]:
        """`constraint` is features joined by & and |, with & binding first."""
        names = {name for each in partitions.split(",") for name in self.partitions.get(each, ())}
        typed = {f"gpu:{model}"} if model else set()
        choices = [typed | set(filter(None, re.split("[&,]", each))) for each in constraint.split("|")]
        return {name for name in names if any(wanted <= self._labels[name] for wanted in choices)}

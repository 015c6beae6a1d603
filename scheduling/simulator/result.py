"""What a replay produced."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scheduling.policy import Slot
from scheduling.simulator.scenario import Scenario, Work

Outcome = Literal["finished", "preempted", "resized", "running"]


class RunRecord(NamedTuple):
    work: Work
    start: int
    end: int
    outcome: Outcome
    protected_s: int
    charged_mgpu_s: int
    lost_s: int
    """The part of the run that went on its restart, its grace period and work that it had not saved."""
    slots: tuple[Slot, ...]
    extra_mgpu: int = 0
    is_guest: bool = False

    @property
    def mgpu(self) -> int:
        """What it held. A guest holds nothing: its time is the holder's."""
        return 0 if self.is_guest else self.work.job.needs.mgpu + self.extra_mgpu

    @property
    def ends_its_job(self) -> bool:
        return self.outcome == "finished" or (
            self.outcome == "preempted" and not self.work.job.needs.resumable
        )

    @property
    def held(self) -> list[tuple[int, int]]:
        """The nodes that it ran on, and its GPUs on each."""
        return [(slot.node, slot.mgpu + self.extra_mgpu) for slot in self.slots]


class PromiseRecord(NamedTuple):
    work: Work
    made: int
    start_by: int


class Refusal(NamedTuple):
    """A job that the live service would have refused."""

    work: Work
    reason: str
    resubmitted: bool
    """It could fit but never be paid for, so it ran unprotected, as its owner would have had to."""


@dataclass(slots=True)
class Result:
    scenario: Scenario
    runs: list[RunRecord] = field(default_factory=list)
    promises: list[PromiseRecord] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    passes: int = 0

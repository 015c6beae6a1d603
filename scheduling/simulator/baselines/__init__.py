"""The policies that a replay can run: gpufund's own, and the usual ones to measure it against.

A baseline knows nothing of budgets, so its runs are neither protected nor charged. It gives out only
whole GPUs, and resizes nothing.
"""

from collections.abc import Callable

from accounts.base.errors import unknown
from scheduling.policy import plan
from scheduling.simulator.baselines.backfill import Backfill
from scheduling.simulator.baselines.fair_tree import FairTree
from scheduling.simulator.baselines.priority import Priority
from scheduling.simulator.baselines.quota import Quota
from scheduling.simulator.engine import Policy, replay
from scheduling.simulator.result import Result
from scheduling.simulator.scenario import Scenario

OWN_POLICY = "gpufund"
POLICIES: dict[str, Callable[[Scenario], Policy]] = {
    OWN_POLICY: lambda _: plan,
    "fifo": lambda _: Backfill(),
    "priority": Priority,
    "quota": lambda _: Quota(),
    "fair-tree": lambda _: FairTree(),
}
"""Baselines remember their queues, so each replay makes its own."""


def check_policy(name: str) -> None:
    if name not in POLICIES:
        raise unknown("policy", name, POLICIES, f"The policies are {', '.join(POLICIES)}.")


def replay_named(scenario: Scenario, name: str, progress: Callable[[int], None] | None = None) -> Result:
    scenario = scenario if name == OWN_POLICY else scenario.in_whole_gpus()
    result = replay(scenario, POLICIES[name](scenario), progress)
    if name != OWN_POLICY:
        # No baseline turns a job away for its price.
        result.refusals = [refusal for refusal in result.refusals if not refusal.resubmitted]
    return result

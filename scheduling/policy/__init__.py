"""The policy: a snapshot goes in and a plan comes out. It has no clock and does no I/O."""

from scheduling.policy.admission import check_admission
from scheduling.policy.explain import explain_wait, explain_waits
from scheduling.policy.figures import Standing, standings
from scheduling.policy.holdings import Holdings
from scheduling.policy.memory import Lags
from scheduling.policy.model import Job, Loan, Needs, Node, Promise, Run, Slot
from scheduling.policy.planner import plan
from scheduling.policy.queue import Queue
from scheduling.policy.ranking import queue_order
from scheduling.policy.snapshot import (
    LANE_WINDOW_S,
    Funding,
    Lent,
    Missed,
    Plan,
    Preemption,
    Promised,
    Recall,
    Resize,
    Snapshot,
    Start,
)

__all__ = [
    "LANE_WINDOW_S",
    "Funding",
    "Holdings",
    "Job",
    "Lags",
    "Lent",
    "Loan",
    "Missed",
    "Needs",
    "Node",
    "Plan",
    "Preemption",
    "Promise",
    "Promised",
    "Queue",
    "Recall",
    "Resize",
    "Run",
    "Slot",
    "Snapshot",
    "Standing",
    "Start",
    "check_admission",
    "explain_wait",
    "explain_waits",
    "plan",
    "queue_order",
    "standings",
]

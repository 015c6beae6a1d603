"""Scores as people read them, the same in the terminal, the report and the docs."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from accounts.base.units import DAY, HOUR, MINUTE, format_duration, format_gpus
from scheduling.simulator.scenario import Scenario
from scheduling.simulator.scores import Scores

MISSING = "-"


def percent(ratio: float | None) -> str:
    return MISSING if ratio is None else f"{ratio:.1%}"


def wait(seconds: int | None) -> str:
    if seconds is None:
        return MISSING
    for unit, size in (("d", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds} s"


class Figure(NamedTuple):
    label: str
    meaning: str
    show: Callable[[Scores], str]


FIGURES = (
    Figure("Useful", "of capacity made progress, while demand could fill it", lambda s: percent(s.useful)),
    Figure("Delivered", "of the time owed to accounts reached them", lambda s: percent(s.delivered)),
    Figure(
        "Worst account", "of its time reached the account served worst", lambda s: percent(s.delivered_worst)
    ),
    Figure(
        "Occupancy", "of GPU time was held, while demand could fill the pool", lambda s: percent(s.occupancy)
    ),
    Figure("Waste", "of held time went on stops, restarts and unsaved work", lambda s: percent(s.waste)),
    Figure("Quick wait, p90", "or less for 9 in 10 quick jobs to start", lambda s: wait(s.quick_wait_p90)),
    Figure("Wait, median", "or less for half of all jobs to start", lambda s: wait(s.wait_p50)),
    Figure(
        "Wait within share, p90",
        "or less for 9 in 10 jobs that fitted in their account's share",
        lambda s: wait(s.entitled_wait_p90),
    ),
    Figure(
        "Large wait, median", "or less for half the jobs of 64 GPUs or more", lambda s: wait(s.large_wait_p50)
    ),
    Figure(
        "Worst division", "of its time reached the division served worst", lambda s: percent(s.worst_division)
    ),
    Figure("Protected", "of the protection asked for was granted", lambda s: percent(s.protected)),
    Figure("Charged", "of held time was paid from a budget", lambda s: percent(s.charged)),
    Figure("Finished", "jobs ran to their end", lambda s: f"{s.finished:,}"),
    Figure("Preemptions", "runs were stopped for other work", lambda s: f"{s.preemptions:,}"),
    Figure("Most for one job", "preemptions of the job that had most", lambda s: f"{s.most_preemptions:,}"),
    Figure("Ended for good", "jobs were preempted and could not resume", lambda s: f"{s.killed:,}"),
    Figure(
        "Long jobs' stay",
        "was how long jobs of over a day ran between preemptions",
        lambda s: MISSING if s.long_stay_hours is None else f"{s.long_stay_hours:.1f} h",
    ),
)


def side_by_side(scores: Mapping[str, Scores]) -> list[list[str]]:
    """A row for each figure, with a column for each policy."""
    return [[figure.label, *map(figure.show, scores.values())] for figure in FIGURES]


def describe(scenario: Scenario, scores: Scores) -> str:
    gpus = format_gpus(sum(node.mgpu for node in scenario.nodes))
    jobs = f"{scores.jobs:,} job{'' if scores.jobs == 1 else 's'}"
    return f"{jobs} on {gpus} over {format_duration(scenario.horizon_s)}"

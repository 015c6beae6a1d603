"""Replays generated labs under gpufund and Fair Tree, and prints each score's mean and worst."""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from statistics import mean
from typing import Any

from benchmarks.measure import print_header, print_row
from scheduling.simulator.baselines import replay_named
from scheduling.simulator.figures import percent, wait
from scheduling.simulator.generator import generate
from scheduling.simulator.scenario import Scenario
from scheduling.simulator.scores import Scores, score

POLICIES = ("gpufund", "fair-tree")
ROWS: dict[str, tuple[str, Callable[..., Any], Callable[[Any], str]]] = {
    "Useful": ("useful", min, percent),
    "Delivered": ("delivered", min, percent),
    "Worst account": ("delivered_worst", min, percent),
    "Worst division": ("worst_division", min, percent),
    "Quick wait, p90": ("quick_wait_p90", max, lambda s: wait(round(s))),
    "Wait within share, p90": ("entitled_wait_p90", max, lambda s: wait(round(s))),
    "Large wait, median": ("large_wait_p50", max, lambda s: wait(round(s))),
    "Most preemptions of one job": ("most_preemptions", max, "{:.0f}".format),
    "Long jobs' stay": ("long_stay_hours", min, "{:.0f} h".format),
}


def lab(seed: int) -> Scenario:
    """Seeds go round three sizes and four shapes, so that twelve of them have every pair."""
    gpus = (256, 512, 1024)[(seed - 1) % 3]
    return generate(seed=seed, shape=("lab", "giant", "flood", "lab")[(seed - 1) % 4], gpus=gpus)


def replayed(seed: int) -> list[Scores]:
    scenario = lab(seed)
    return [score(replay_named(scenario, policy)) for policy in POLICIES]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.seeds", description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    with ProcessPoolExecutor() as workers:
        results = list(workers.map(replayed, range(1, parser.parse_args().seeds + 1)))
    print_header("Simulated", *(f"{policy}, {kind}" for policy in POLICIES for kind in ("mean", "worst")))
    for label, (key, worst, show) in ROWS.items():
        cells = []
        for scores in zip(*results, strict=True):
            values = [value for each in scores if (value := getattr(each, key)) is not None]
            cells += [show(mean(values)), show(worst(values))] if values else ["-", "-"]
        print_row(label, *cells)


if __name__ == "__main__":
    main()

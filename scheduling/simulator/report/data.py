"""What the report's charts are drawn from."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby

from accounts.base.units import GPU
from scheduling.simulator.result import Result
from scheduling.simulator.scores import Scores


def chart_data(result: Result, scores: Scores) -> dict[str, object]:
    scenario = result.scenario
    index = {each.account: number for number, each in enumerate(scores.accounts)}
    paths = {key: branch.path for key, branch in scenario.tree.branches.items()}
    return {
        "horizon": scenario.horizon_s,
        "nodes": [(node.name, node.mgpu // GPU) for node in scenario.nodes],
        "accounts": [asdict(each) for each in scores.accounts],
        "sizes": [asdict(each) for each in scores.sizes],
        "runs": [
            (
                *(run.start, run.end, index[paths[run.work.job.account]], run.work.name, run.work.user),
                *(sum(mgpu for _, mgpu in run.held) / GPU, run.outcome, rows),
            )
            for run, rows in zip(result.runs, gpu_rows(result), strict=True)
        ],
    }


def gpu_rows(result: Result) -> Iterator[list[tuple[int, int]]]:
    """For each run, its GPUs as pairs of a first row and a count, with the pool's GPUs numbered from 0.

    A replay places runs on nodes. Within a node, each is drawn on the first GPUs that were free.
    Fractions are drawn over each other on their card, and guests not at all.
    """
    rows_of: dict[int, range] = {}
    free_at: list[int] = []
    for each in result.scenario.nodes:
        rows_of[each.id] = range(len(free_at), len(free_at) + each.mgpu // GPU)
        free_at += [0] * len(rows_of[each.id])
    shared: dict[tuple[int, int], tuple[int, int]] = {}
    """For each node and shared card, its row and when its last tenant leaves."""
    for run in result.runs:
        rows: list[int] = []
        for node, mgpu in () if run.is_guest else run.held:
            free = [row for row in rows_of[node] if free_at[row] <= run.start]
            if card := run.slots[0].card:
                if shared.get((node, card), (0, 0))[1] <= run.start:
                    shared[node, card] = (free or rows_of[node])[0], 0
                row, until = shared[node, card]
                shared[node, card], free = (row, max(until, run.end)), [row]
            rows += free[: max(mgpu // GPU, 1)]
        for row in rows:
            free_at[row] = max(free_at[row], run.end)
        blocks = (list(block) for _, block in groupby(enumerate(rows), key=lambda pair: pair[1] - pair[0]))
        yield [(block[0][1], len(block)) for block in blocks]

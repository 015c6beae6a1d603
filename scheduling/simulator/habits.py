"""Made-up habits for jobs whose own are not known: how they save, and how long they take to restart."""

from dataclasses import replace
from random import Random

from accounts.base.units import GPU, HOUR, MINUTE
from scheduling.simulator.scenario import Work

_RESTARTS_S = {1: 2 * MINUTE, 8: 5 * MINUTE, 64: 10 * MINUTE}
"""For jobs of up to that many GPUs. Meta measured 5 to 20 minutes on large ones (arXiv 2410.21680)."""
_LONGEST_RESTART_S = 15 * MINUTE
_SAVES_EVERY_S = {0: 2, 15 * MINUTE: 1, 30 * MINUTE: 2, HOUR: 1}
"""With their weights. 0 saves when it is warned."""
_ROUND_RUNTIMES_S = (15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR)


def typical_restart_s(mgpu: int) -> int:
    return next((s for gpus, s in _RESTARTS_S.items() if mgpu <= gpus * GPU), _LONGEST_RESTART_S)


def typical_saves_every_s(random: Random) -> int:
    return random.choices([*_SAVES_EVERY_S], [*_SAVES_EVERY_S.values()])[0]


def with_habits(work: Work, random: Random) -> Work:
    """Half of the small funded jobs that protection can cover cannot resume. Most ask for that cover."""
    job, needs = replace(work.job, restart_s=typical_restart_s(work.job.needs.mgpu)), work.job.needs
    cover_s = next((each for each in _ROUND_RUNTIMES_S if work.duration_s <= each), 0)
    if not (cover_s and needs.min_runtime_s and needs.mgpu <= 8 * GPU and random.random() < 0.5):
        return work._replace(job=replace(job, saves_every_s=typical_saves_every_s(random)))
    min_runtime_s = cover_s if random.random() < 0.9 else needs.min_runtime_s
    return work._replace(job=replace(job, needs=needs._replace(resumable=False, min_runtime_s=min_runtime_s)))

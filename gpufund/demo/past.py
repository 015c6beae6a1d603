"""Four weeks of a made-up lab, scheduled by the real policy."""

from collections import Counter
from dataclasses import replace
from operator import itemgetter
from random import Random
from typing import NamedTuple

from accounts.base.units import DAY, GPU, HOUR, MINUTE
from scheduling import policy
from scheduling.replays import Recorder
from scheduling.simulator.engine import Engine
from scheduling.simulator.generator import generate
from scheduling.simulator.habits import with_habits
from scheduling.simulator.result import Result
from scheduling.simulator.scenario import Scenario, Work

SEED = 4
GPUS, NODE_GPUS = 32, 8
LOAD = 1.2
BACKLOG_GPUS = 12
"""While an account waits for this many, its members submit only quick jobs."""
STRETCH = 3
"""Jobs are this much longer and fewer than the generator's, so that the demo starts sooner."""
OUTAGE_FROM_S, OUTAGE_S = 17 * DAY + 10 * HOUR, 30 * HOUR
NAMES = ("finetune", "ablation", "pretrain", "distil", "eval", "lr-search", "baseline")
QUICK_NAMES = ("debug", "smoke-test", "profile")


class Past(NamedTuple):
    result: Result
    recorder: Recorder
    outage: range
    """The seconds for which one node was down."""


def simulate(horizon_s: int) -> Past:
    """From a Monday's midnight, for up to five weeks."""
    made = generate(
        seed=SEED, gpus=GPUS, node_gpus=NODE_GPUS, teams=7, days=35, load=LOAD / STRETCH, ideal=True
    )
    scenario = replace(made, name="demo", work=[], horizon_s=horizon_s, pass_interval_s=10 * MINUTE)
    random = Random(SEED)
    wishes = [
        with_habits(_reshaped(each), random) for each in made.work if each.job.needs.mgpu <= NODE_GPUS * GPU
    ]
    recorder, users = Recorder(), _usernames(wishes)
    engine, submitted = Engine(scenario, recorder), list[Work]()
    events: list[tuple[int, Work | list[policy.Node]]] = [*_outage(scenario)]
    events += [(each.job.submitted, each) for each in wishes]
    for second, event in sorted((each for each in events if each[0] < horizon_s), key=itemgetter(0)):
        engine.run_until(second)
        if isinstance(event, list):
            engine.world.holdings = policy.Holdings(event, engine.world.holdings.runs.values(), second)
        elif _is_worth_submitting(event.job, engine.world.queue):
            job = replace(event.job, id=len(submitted) + 1)  # The id that the database will give it.
            submitted.append(
                Work(job, job_name(job.id, job.time_limit_s), users[event.user], event.duration_s)
            )
            engine.submit(submitted[-1])
    engine.run_until(horizon_s)
    result = replace(engine.finish(), scenario=replace(scenario, work=submitted))
    return Past(result, recorder, range(OUTAGE_FROM_S, OUTAGE_FROM_S + OUTAGE_S))


def _outage(scenario: Scenario) -> list[tuple[int, list[policy.Node]]]:
    """The nodes as one of them is drained, taken down and brought back."""
    *others, node = scenario.nodes
    empty_by = OUTAGE_FROM_S - HOUR
    return [
        (empty_by - scenario.rules.min_runtime_cap_s, [*others, replace(node, drain_by=empty_by)]),
        (OUTAGE_FROM_S, [*others, replace(node, down_mgpu=node.mgpu)]),
        (OUTAGE_FROM_S + OUTAGE_S, [*others, node]),
    ]


def _is_worth_submitting(job: policy.Job, queue: policy.Queue) -> bool:
    waiting_mgpu = sum(each.needs.mgpu for each in queue.jobs.values() if each.account == job.account)
    return _is_quick(job.time_limit_s) or waiting_mgpu < BACKLOG_GPUS * GPU


def _is_quick(time_limit_s: int | None) -> bool:
    return time_limit_s is not None and time_limit_s < HOUR


def _reshaped(work: Work) -> Work:
    """Stretched, and now and then as wide as a node."""
    job = work.job
    if _is_quick(job.time_limit_s):
        return work
    mgpu = NODE_GPUS * GPU if job.id % 40 == 0 else job.needs.mgpu
    limit_s = job.time_limit_s and job.time_limit_s * STRETCH
    job = replace(job, needs=job.needs._replace(mgpu=mgpu), time_limit_s=limit_s)
    return work._replace(job=job, duration_s=work.duration_s * STRETCH * work.job.needs.mgpu // mgpu)


def job_name(number: int, time_limit_s: int | None) -> str:
    names = QUICK_NAMES if _is_quick(time_limit_s) else NAMES
    return names[number % len(names)]


def _usernames(work: list[Work]) -> dict[str, str]:
    """The busiest member of the first account is the one whom a visitor can be."""
    first = min(each.job.account for each in work)
    [(busiest, _)] = Counter(each.user for each in work if each.job.account == first).most_common(1)
    return {each.user: f"member-{each.job.person}" for each in work} | {busiest: "researcher"}

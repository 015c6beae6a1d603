"""Makes up a lab and its workload. The same seed and options give the same scenario."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from math import log, pi, sin
from random import Random
from typing import NamedTuple

from accounts.base.errors import Refused, unknown
from accounts.base.units import DAY, GPU, HOUR, MINUTE, WEEK
from budgets.rules import Rules
from budgets.tree import Branch, Tree
from scheduling.policy import Job, Needs, Node
from scheduling.simulator.habits import with_habits
from scheduling.simulator.scenario import Scenario, Work

MOST_JOBS = 1_000_000
NODES_PER_RACK = 16
_DIVISIONS = ("language", "vision", "robotics", "science", "speech", "safety", "platform", "biology")
_TEAMS = ("pretraining", "data", "evals", "agents", "tuning", "theory", "serving", "tools")
_QUICK_S = 15 * MINUTE


class Shape(NamedTuple):
    gpus: int
    teams: int
    load: float


SHAPES = {
    "lab": Shape(512, 12, 1.5),
    "team": Shape(4, 9, 1.3),
    "flood": Shape(512, 12, 1.3),
    "giant": Shape(512, 12, 1.5),
    "sweeps": Shape(256, 10, 1.2),
}


@dataclass(frozen=True, slots=True)
class Team:
    """One account's habits."""

    account: int
    people: Sequence[str]
    share_gpus: float
    demand_gpus: float
    """The work that it submits, as GPUs kept busy."""
    sizes: Sequence[int]
    typical_s: int
    """The median length of its jobs."""
    sweep: int
    """The most jobs that one person submits at once."""
    quick_odds: float
    """The chance that a quick job goes before a submission."""
    active: float
    """The part of its days on which it submits anything."""


class Request(NamedTuple):
    submitted: int
    user: str
    account: int
    gpus: int
    duration_s: int
    min_runtime_s: int
    time_limit_s: int | None


def generate(
    *,
    seed: int,
    shape: str = "lab",
    gpus: int | None = None,
    node_gpus: int = 8,
    teams: int | None = None,
    days: int = 14,
    load: float | None = None,
    ideal: bool = False,
) -> Scenario:
    """`load` is the work submitted ÷ the pool's capacity. What is None takes the shape's own value.

    `ideal` jobs all save when they are warned, and restart in the pool's `restart_cost`.
    """
    if shape not in SHAPES:
        raise unknown("shape", shape, SHAPES, f"The shapes are {', '.join(SHAPES)}.")
    gpus = SHAPES[shape].gpus if gpus is None else gpus
    teams = SHAPES[shape].teams if teams is None else teams
    load = SHAPES[shape].load if load is None else load
    for option, value, least, most in (
        ("gpus", gpus, 1, 100_000),
        ("node-gpus", node_gpus, 1, 1024),
        ("teams", teams, 2 if shape in ("flood", "giant") else 1, 1000),
        ("days", days, 1, 366),
        ("load", load, 0.01, 20),
    ):
        if not least <= value <= most:
            raise Refused(f"--{option} is {value}. Give a number from {least} to {most:,}.")

    random = Random(seed)
    tree = _flat_tree(teams) if shape == "team" else _lab_tree(random, teams)
    requests: list[Request] = []
    for team in _teams(random, tree, shape, gpus, load):
        for request in _requests(random, team, days):
            requests.append(request)
            if len(requests) > MOST_JOBS:
                raise Refused(f"That makes over {MOST_JOBS:,} jobs. Lower --gpus, --days or --load.")
    work = [each if ideal else with_habits(each, random) for each in _number(requests)]
    return Scenario(f"{shape}-{seed}", _nodes(gpus, node_gpus), tree, work, days * DAY)


def _nodes(gpus: int, node_gpus: int) -> list[Node]:
    return [
        Node(i + 1, f"n{i + 1:04}", min(node_gpus, gpus - first) * GPU, rack=f"r{i // NODES_PER_RACK + 1:02}")
        for i, first in enumerate(range(0, gpus, node_gpus))
    ]


def _flat_tree(people: int) -> Tree:
    share = Decimal(10_000 // people) / 100
    return Tree(Branch(number, None, f"researcher-{number}", share) for number in range(1, people + 1))


def _lab_tree(random: Random, teams: int) -> Tree:
    count = min(round(teams**0.5), len(_DIVISIONS))
    branches: list[Branch] = []
    for index, share in enumerate(_shares(random, count)):
        division = Branch(len(branches) + 1, None, _DIVISIONS[index], share)
        branches.append(division)
        for number, part in enumerate(_shares(random, len(range(index, teams, count)))):
            lap, name = divmod(number, len(_TEAMS))
            path = f"{division.path}/{_TEAMS[name]}{f'-{lap + 1}' if lap else ''}"
            branches.append(Branch(len(branches) + 1, division.id, path, part))
    return Tree(branches)


def _shares(random: Random, count: int) -> list[Decimal]:
    """Uneven percentages that add up to 100, largest first."""
    weights = sorted((random.lognormvariate(0, 0.6) for _ in range(count)), reverse=True)
    rest = [Decimal(int(10_000 * weight / sum(weights))) / 100 for weight in weights[1:]]
    return [100 - sum(rest, Decimal()), *rest]


def _teams(random: Random, tree: Tree, shape: str, gpus: int, load: float) -> list[Team]:
    accounts = sorted(
        (each for each in tree.branches if tree.leaf[each] == each), key=tree.fraction.__getitem__
    )
    wants = {account: tree.fraction[account] * random.lognormvariate(0, 0.4) for account in accounts}
    teams = []
    for account in accounts:
        name, share_gpus = tree.branches[account].path.replace("/", "-"), tree.fraction[account] * gpus
        largest = min(gpus, 4 if shape == "team" else max(2, share_gpus * random.uniform(0.3, 1.2)))
        team = Team(
            account,
            people=[f"{name}-{number + 1}" for number in range(random.randint(3, 14))],
            share_gpus=share_gpus,
            demand_gpus=load * gpus * wants[account] / sum(wants.values()),
            sizes=[2**power for power in range(int(largest).bit_length())],
            typical_s=random.randint(HOUR, 6 * HOUR),
            sweep=random.choice((1, 2, 4)),
            quick_odds=0.6,
            active=random.choice((1, 1, 1, 0.6, 0.35)),
        )
        if shape == "team":
            team = replace(team, people=[name], sweep=1)
        elif shape == "sweeps":
            team = replace(team, sizes=[1] * 12 + list(team.sizes), typical_s=team.typical_s // 4, sweep=60)
        teams.append(team)
    if shape == "flood":
        names = [f"{teams[0].people[0]}-{number + 1}" for number in range(40)]
        teams[0] = replace(teams[0], people=names, demand_gpus=gpus, sweep=30, active=1)
    elif shape == "giant":
        teams[-2] = replace(teams[-2], sizes=[max(1, gpus // 4)], typical_s=6 * HOUR, sweep=1, quick_odds=0)
    return teams


def _requests(random: Random, team: Team, days: int) -> Iterator[Request]:
    """Submissions until the demand is met: a backlog at the start, then mostly in office hours."""
    active_days = [day for day in range(days) if random.random() < team.active] or [random.randrange(days)]
    size_weights = [size**-0.25 for size in team.sizes]
    left_gpu_s = team.demand_gpus * days * DAY
    while left_gpu_s > 0:
        moment = 0 if random.random() < 0.3 / days else _moment(random, active_days)
        user, gpus = random.choice(team.people), random.choices(team.sizes, size_weights)[0]
        if random.random() < team.quick_odds:
            duration_s = random.randint(20, _QUICK_S)
            left_gpu_s -= duration_s
            yield Request(_moment(random, active_days), user, team.account, 1, duration_s, _QUICK_S, _QUICK_S)
        typical_s = random.lognormvariate(log(team.typical_s), 0.9)
        min_runtime_s = _min_runtime_s(random, team, gpus, typical_s)
        has_limit = random.random() < 0.5
        for _ in range(random.randint(1, team.sweep) if gpus <= 8 else 1):
            duration_s = min(WEEK, max(MINUTE, round(typical_s * random.uniform(0.7, 1.3))))
            limit_s = HOUR * 2 ** (2 * duration_s // HOUR).bit_length() if has_limit else None
            yield Request(moment, user, team.account, gpus, duration_s, min_runtime_s, limit_s)
            left_gpu_s -= gpus * duration_s
            if left_gpu_s <= 0:
                break


def _moment(random: Random, days: Sequence[int]) -> int:
    """A time on one of the days: likeliest in mid-afternoon, and less so at weekends."""
    while True:
        day, second = random.choice(days), random.randrange(DAY)
        busy = 0.6 + 0.4 * sin(2 * pi * (second - 9 * HOUR) / DAY)
        if random.random() < busy * (0.5 if day % 7 >= 5 else 1):
            return day * DAY + second


def _min_runtime_s(random: Random, team: Team, gpus: int, typical_s: float) -> int:
    """What a person would declare: a round figure near the job's length that the account can pay for."""
    if gpus <= 8 and random.random() < 0.08:
        return 0
    most_s = min(max(HOUR, typical_s * random.uniform(0.5, 2)), team.share_gpus * Rules().window_s / gpus / 2)
    return max(
        (each for each in (HOUR // 2, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR) if each <= most_s), default=0
    )


def _number(requests: list[Request]) -> list[Work]:
    people: dict[str, int] = {}
    work = []
    for number, each in enumerate(sorted(requests, key=lambda each: each.submitted), start=1):
        needs = Needs(each.gpus * GPU, each.min_runtime_s, resumable=True)
        person = people.setdefault(each.user, len(people) + 1)
        job = Job(number, each.account, person, each.submitted, needs, each.time_limit_s)
        work.append(Work(job, str(number), each.user, each.duration_s))
    return work

"""The seeded pool that every benchmark uses: full, with a deep queue and a week of uneven use behind it."""

from collections.abc import Iterator
from decimal import Decimal
from itertools import count
from random import Random

from accounts.base.units import DAY, GPU, HOUR, MINUTE
from budgets.tree import Branch, Tree
from scheduling.policy import Job, Lags, Needs, Node, Run
from scheduling.policy.layout import slot_on
from scheduling.policy.memory import Drift
from scheduling.simulator.engine import Engine
from scheduling.simulator.scenario import Scenario, Work

NODES, WAITING, PEOPLE, PROJECTS, DIVISIONS = 128, 10_000, 150, 30, 5
SIZES = {1: 45, 2: 15, 4: 12, 8: 18, 16: 5, 32: 3, 64: 2}
"""GPUs, and the percentage of jobs that ask for them."""


def organisation() -> Tree:
    """Projects have the ids 1 to `PROJECTS`, and unequal shares."""
    divisions = [Branch(PROJECTS + 1 + n, None, f"d{n}", Decimal(10 + 5 * n)) for n in range(DIVISIONS)]
    projects = [
        Branch(n + 1, above.id, f"{above.path}/p{n + 1}", Decimal((5, 10, 15, 20, 20, 30)[n // DIVISIONS]))
        for n in range(PROJECTS)
        for above in [divisions[n % DIVISIONS]]
    ]
    return Tree([*divisions, *projects])


def project_of(person: int) -> int:
    return (person - 1) % PROJECTS + 1


class Workload:
    """`scale` multiplies the nodes and the waiting jobs. `largest` caps a job's GPUs."""

    def __init__(self, scale: float = 1, largest: int = 64, now: int = 0) -> None:
        self.now, self.tree = now, organisation()
        self._random, self._ids = Random(1), count(1)
        self.nodes = [
            Node(n + 1, f"n{n + 1}", 8 * GPU, 64, 512_000, f"r{n // 16}") for n in range(round(NODES * scale))
        ]
        self.standings = {project: self._random.uniform(0.6, 1.05) for project in range(1, PROJECTS + 1)}
        self.running = [each for node in self.nodes for each in self._fill(node)]
        sizes = self._random.choices([*SIZES], [*SIZES.values()], k=round(WAITING * scale))
        self.waiting = [self._work(min(gpus, largest)) for gpus in sizes]

    def engine(self) -> Engine:
        """The pool before its first pass. No scheduler arranged it, so that pass has much to put right."""
        scenario = Scenario("benchmark", self.nodes, self.tree, [], self.now + DAY, pass_interval_s=0)
        engine = Engine(scenario, now=self.now)
        budget = engine.world.balances().budget
        past = {project: round(standing * budget[project]) for project, standing in self.standings.items()}
        engine.world.charged.recall(past, self.now)
        engine.world.held.recall(past, self.now)
        engine.world.lags = self.lags()
        for work, run in self.running:
            engine.adopt(work, run)
        for work in self.waiting:
            engine.submit(work)
        return engine

    def lags(self) -> Lags:
        """From 15 hours behind for a project that stands at 0.6 to 12 ahead for one at 1.05."""
        pool_mgpu = sum(node.mgpu for node in self.nodes)
        drifts = {
            project: Drift((0.85 - standing) * 60 * HOUR * self.tree.fraction[project] * pool_mgpu)
            for project, standing in self.standings.items()
        }
        return Lags(self.now, drifts, drifts)

    def _work(self, gpus: int) -> Work:
        pick, person = self._random.choice, self._random.randint(1, PEOPLE)
        min_runtime_s = pick([0, 30 * MINUTE, HOUR, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR])
        limit_s = pick([8 * HOUR, 12 * HOUR, DAY])
        needs = Needs(gpus * GPU, min_runtime_s, resumable=True)
        submitted = self.now - self._random.randrange(DAY)
        job = Job(next(self._ids), project_of(person), person, submitted, needs, limit_s)
        return Work(job, str(job.id), f"u{person}", self._random.randint(10 * MINUTE, limit_s))

    def _fill(self, node: Node) -> Iterator[tuple[Work, Run]]:
        for gpus in self._random.choice([[8], [8], [4, 4], [4, 2, 1, 1], [2, 2, 1, 1, 1, 1]]):
            work = self._work(gpus)
            needs, started = work.job.needs, self.now - self._random.randint(1, 3 * HOUR)
            slots = (slot_on(node, needs, needs.mgpu),)
            yield work, Run(work.job, slots, started, started + needs.min_runtime_s, needs.min_runtime_s > 0)

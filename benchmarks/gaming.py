"""One team tries to get more than its share, in several ways. Prints what each gains over honesty."""

import argparse
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from decimal import Decimal
from itertools import count, product
from statistics import mean

from accounts.base.units import DAY, GPU, HOUR
from benchmarks.measure import print_header, print_row
from budgets.tree import Branch, Tree
from scheduling.policy import Run
from scheduling.simulator.engine import Engine
from scheduling.simulator.generator import generate
from scheduling.simulator.scenario import Scenario, Work

GPUS, DAYS = 256, 14
Strategy = Callable[[Scenario, int], Engine]


def selfish_team(scenario: Scenario) -> int:
    """Of the teams with at least a twentieth of the pool, the one that asks for most beside its share."""
    asked: Counter[int] = Counter()
    for each in scenario.work:
        asked[each.job.account] += each.job.needs.mgpu * each.duration_s
    fraction = scenario.tree.fraction
    return max(
        (team for team in asked if fraction[team] >= 0.05), key=lambda team: asked[team] / fraction[team]
    )


def is_long(work: Work, team: int) -> bool:
    job = work.job
    return job.account == team and job.needs.min_runtime_s > 0 and (job.time_limit_s or DAY) >= HOUR


def rewritten(scenario: Scenario, team: int, rewrite: Callable[[Work], Iterator[Work]]) -> Engine:
    work = [new for each in scenario.work for new in (rewrite(each) if is_long(each, team) else [each])]
    numbered = [each._replace(job=replace(each.job, id=number)) for number, each in enumerate(work, start=1)]
    return Engine(replace(scenario, work=numbered))


def needing(work: Work, **needs: int) -> Work:
    return work._replace(job=replace(work.job, needs=work.job.needs._replace(**needs)))


def hides_saves(scenario: Scenario, team: int) -> Engine:
    class Hiding(Engine):
        def _begin(self, job: int, now: int) -> None:
            super()._begin(job, now)
            if (run := self.world.holdings.runs[job]).job.account == team:
                self.world.holdings.replace(run._replace(saved=now))

        def _saved(self, run: Run, moment: int) -> None:
            if run.job.account != team:
                super()._saved(run, moment)

    return Hiding(scenario)


def overstates_restart(scenario: Scenario, team: int) -> Engine:
    class Overstating(Engine):
        def submit(self, work: Work) -> None:
            declared = replace(work.job, restart_s=DAY) if work.job.account == team else work.job
            super().submit(work._replace(job=declared))
            self._work[work.job.id] = work

    return Overstating(scenario)


def asks_for_8_hours(scenario: Scenario, team: int) -> Engine:
    return rewritten(scenario, team, lambda work: iter([needing(work, min_runtime_s=8 * HOUR)]))


def chops_into_hours(scenario: Scenario, team: int) -> Engine:
    def pieces(work: Work) -> Iterator[Work]:
        for start_s in range(0, work.duration_s, HOUR):
            yield needing(work, min_runtime_s=HOUR)._replace(duration_s=min(HOUR, work.duration_s - start_s))

    return rewritten(scenario, team, pieces)


def chops_into_gpus(scenario: Scenario, team: int) -> Engine:
    return rewritten(
        scenario, team, lambda work: iter([needing(work, mgpu=GPU)] * (work.job.needs.mgpu // GPU))
    )


def divided(scenario: Scenario, team: int, shares: Sequence[int]) -> tuple[Scenario, list[int]]:
    branches, path = scenario.tree.branches, scenario.tree.name(team)
    parts = [
        Branch(part, team, f"{path}/{part}", Decimal(share))
        for part, share in enumerate(shares, max(branches) + 1)
    ]
    return replace(scenario, tree=Tree([*branches.values(), *parts])), [each.id for each in parts]


def charged_to(work: Work, account: int) -> Work:
    return work._replace(job=replace(work.job, account=account))


def splits_into_accounts(scenario: Scenario, team: int) -> Engine:
    (scenario, parts), turn = divided(scenario, team, [10] * 10), count()
    work = [
        charged_to(each, parts[next(turn) % 10]) if each.job.account == team else each
        for each in scenario.work
    ]
    return Engine(replace(scenario, work=work))


def games_the_credit(scenario: Scenario, team: int) -> Engine:
    """One account always asks for just its nine tenths of the share. Another takes the rest of the work."""
    scenario, (modest, greedy) = divided(scenario, team, [90, 10])
    share_mgpu, withheld = scenario.tree.fraction[modest] * GPUS * GPU, deque[Work]()

    class Feeding(Engine):
        def submit(self, work: Work) -> None:
            if is_long(work, team):
                withheld.append(work)
            else:
                super().submit(charged_to(work, greedy) if work.job.account == team else work)

        def _pass(self) -> None:
            queue = self.world.queue
            left_mgpu = (
                share_mgpu - self.world.holdings.occupied(funded=True)[modest] - queue.asked_mgpu(modest)
            )
            for work in list(withheld):
                fits = work.job.needs.mgpu <= left_mgpu
                if fits or queue.asked_mgpu(greedy) < share_mgpu:
                    withheld.remove(work)
                    super().submit(charged_to(work, modest if fits else greedy))
                    left_mgpu -= work.job.needs.mgpu if fits else 0
            super()._pass()

    return Feeding(scenario)


STRATEGIES: dict[str, Strategy] = {
    "Is honest": lambda scenario, team: Engine(scenario),
    "Hides its saves": hides_saves,
    "Overstates its restart": overstates_restart,
    "Always asks for 8 hours": asks_for_8_hours,
    "Chops its jobs into hours": chops_into_hours,
    "Chops its jobs into single GPUs": chops_into_gpus,
    "Splits into ten accounts": splits_into_accounts,
    "Games the credit": games_the_credit,
}


def held_mgpu_s(trial: tuple[str, int]) -> int:
    scenario = generate(seed=trial[1], gpus=GPUS, days=DAYS)
    team = selfish_team(scenario)
    engine = STRATEGIES[trial[0]](scenario, team)
    engine.run_until(scenario.horizon_s)
    own = (run for run in engine.finish().runs if team in engine.world.tree.lineage[run.work.job.account])
    return sum(run.mgpu * (run.end - run.start) for run in own)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gaming", description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    seeds = range(1, parser.parse_args().seeds + 1)
    honest, *selfish = STRATEGIES
    trials = list(product(STRATEGIES, seeds))
    with ProcessPoolExecutor() as workers:
        held = dict(zip(trials, workers.map(held_mgpu_s, trials), strict=True))
    print_header("The team (simulated)", "Time held, beside honesty: mean", "Best seed")
    for strategy in selfish:
        gains = [held[strategy, seed] / held[honest, seed] - 1 for seed in seeds]
        print_row(strategy, f"{mean(gains):+.1%}", f"{max(gains):+.1%}")


if __name__ == "__main__":
    main()

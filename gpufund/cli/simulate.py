"""`gpufund simulate`. It needs no server."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from accounts.base.errors import Refused
from accounts.base.units import GPU_HOUR
from gpufund.cli.output import AsJson, print_json, print_table, say
from gpufund.cli.pools import parse_settings

if TYPE_CHECKING:
    from scheduling.simulator.scenario import Scenario
    from scheduling.simulator.trial import Trial

REFUSALS_SHOWN = 5
_POLICY_HELP = "gpufund (the default), or a baseline: fifo, priority, quota or fair-tree."


def simulate(
    scenario: Annotated[Path, typer.Argument(help="A folder with nodes, budgets, jobs and settings.")],
    out: Annotated[Path | None, typer.Option("--out", help="The folder for the runs and the report.")] = None,
    policy: Annotated[str | None, typer.Option("--policy", help=_POLICY_HELP)] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Replay every policy, side by side.")] = False,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a workload on simulated GPUs, through the policy that the service runs."""
    from scheduling.simulator.baselines import OWN_POLICY, POLICIES, check_policy
    from scheduling.simulator.reading import read_scenario
    from scheduling.simulator.trial import run_trials

    if compare and policy is not None:
        raise Refused("--compare replays every policy. Leave out either it or --policy.")
    policy = OWN_POLICY if policy is None else policy
    check_policy(policy)
    loaded = read_scenario(scenario).changed(parse_settings(settings or []))
    with _progress(loaded.horizon_s) as progress:
        trials = run_trials(loaded, list(POLICIES) if compare else [policy], out, progress)
    if as_json:
        print_json([each.summary for each in trials.values()] if compare else trials[policy].summary)
        return
    _print_scores(loaded, trials)
    _print_refusals(trials[policy], listed=out is not None)
    say(f"\nThe report is {out / 'report.html'}" if out else "\nAdd --out DIR for the runs and a report.")


@contextmanager
def _progress(horizon_s: int) -> Iterator[Callable[[str, int], None]]:
    """A bar for each policy on a terminal, and elsewhere a line for each quarter. It shows only once told."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, refresh_per_second=4)
    on_terminal = sys.stderr.isatty()
    steps = 200 if on_terminal else 4
    reached: dict[str, int] = {}

    def advance(policy: str, now: int) -> None:
        step = now * steps // horizon_s
        if step == reached.get(policy):
            return
        if not on_terminal:
            say(f"Simulating {policy}: {step / steps:.0%}", err=True)
        elif policy in reached:
            bar.update(bar.task_ids[-1], completed=step)
        else:
            stack.enter_context(bar).add_task(f"Simulating {policy}", total=steps)
        reached[policy] = step

    with ExitStack() as stack:
        yield advance


def _print_scores(scenario: "Scenario", trials: "dict[str, Trial]") -> None:
    from scheduling.simulator.figures import describe, side_by_side
    from scheduling.simulator.scores import LEAST_OWED_MGPU_S

    scores = {policy: trial.scores for policy, trial in trials.items()}
    first = next(iter(scores.values()))
    say(f"{scenario.name}: {describe(scenario, first)}\n")
    print_table(("simulated", *scores), side_by_side(scores), right=scores)
    if len(scores) == 1 and first.worst_account:
        least = f"{LEAST_OWED_MGPU_S // GPU_HOUR} GPU-hours"
        say(f"\nOf the accounts owed {least} or more, {first.worst_account} was served worst.")


def _print_refusals(trial: "Trial", *, listed: bool) -> None:
    if not trial.refusals:
        return
    say(f"\nJobs refused: {len(trial.refusals):,}")
    for each in trial.refusals[:REFUSALS_SHOWN]:
        say(f"  {each.work.name}{' (submitted again, unprotected)' * each.resubmitted}: {each.reason}")
    if len(trial.refusals) > REFUSALS_SHOWN:
        say(f"  {'refused.csv' if listed else '--json'} lists them all.")

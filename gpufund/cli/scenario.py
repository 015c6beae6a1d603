"""`gpufund scenario`: workloads for the simulator."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from gpufund.cli.client import connect
from gpufund.cli.output import PoolName, format_time, say

app = typer.Typer(help="Make scenarios for `gpufund simulate`.", no_args_is_help=True)

_SHAPES = (
    "lab: divisions and teams. team: a few people on one machine. flood: a small team floods the queue. "
    "giant: a team's jobs each take a quarter of the pool. sweeps: bursts of short one-GPU jobs."
)


@app.command()
def generate(
    folder: Annotated[Path, typer.Argument(help="Where to write the scenario.")],
    seed: Annotated[int, typer.Option("--seed", min=0, help="The same seed gives the same scenario.")] = 1,
    shape: Annotated[str, typer.Option("--shape", help=_SHAPES)] = "lab",
    gpus: Annotated[int | None, typer.Option("--gpus", help="GPUs in the pool.")] = None,
    node_gpus: Annotated[int, typer.Option("--node-gpus", help="GPUs in a node.")] = 8,
    teams: Annotated[int | None, typer.Option("--teams", help="Accounts that submit jobs.")] = None,
    days: Annotated[int, typer.Option("--days", help="The length of the scenario.")] = 14,
    load: Annotated[float | None, typer.Option("--load", help="Work submitted ÷ capacity.")] = None,
    ideal: Annotated[
        bool, typer.Option("--ideal", help="Every job saves when it is warned, and restarts quickly.")
    ] = False,
) -> None:
    """Make up a lab and its workload. It needs no server. The shape sets --gpus, --teams and --load."""
    from scheduling.simulator import generator
    from scheduling.simulator.writing import check_holds_no_scenario, write_scenario

    check_holds_no_scenario(folder)
    scenario = generator.generate(
        seed=seed, shape=shape, gpus=gpus, node_gpus=node_gpus, teams=teams, days=days, load=load, ideal=ideal
    )
    write_scenario(scenario, folder)
    say(f"Wrote {len(scenario.work):,} made-up jobs to {folder}.")
    _say_how_to_replay(folder)


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(help="Where to write the scenario.")],
    pool: PoolName = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Like 2030-03-01. By default, the first job.")
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="By default, now.")] = None,
) -> None:
    """Write a pool's own history as a scenario. For operators: it names people, but holds no commands."""
    from scheduling.simulator.writing import SCENARIO_FILES, check_holds_no_scenario, staged

    check_holds_no_scenario(folder)
    with staged(folder, SCENARIO_FILES) as scratch:
        history = connect().get("scenario/", pool=pool, **{"from": start, "to": end})
        for name in SCENARIO_FILES:
            (scratch / name).write_text(history["files"][name], encoding="utf-8")
    period = f"from {format_time(history['start'])} to {format_time(history['end'])}"
    jobs = f"{history['jobs']:,} job{'' if history['jobs'] == 1 else 's'}"
    say(f"Wrote {jobs} of pool {history['pool']}, {period}, to {folder}.")
    _say_how_to_replay(folder)


def _say_how_to_replay(folder: Path) -> None:
    say(f"Replay it with: gpufund simulate {quote(str(folder))} --compare --out results")

"""`gpufund submit`, and `run`, which takes the same options and stays with the job."""

from typing import Annotated, Any

import typer

from accounts.base.errors import Refused
from accounts.base.units import parse_duration
from gpufund.cli import terms
from gpufund.cli.client import connect
from gpufund.cli.following import cancelling_on_interrupt, follow, leave_with
from gpufund.cli.output import AsJson, print_json, say
from gpufund.cli.sweeps import parse_array, parse_target

RUN_HELP = "Submit a job, print its output as it comes, and exit with its exit code. Ctrl-C cancels it."


def submit(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    gpus: terms.Gpus = None,
    gpu_memory: terms.GpuMemory = None,
    account: terms.Account = None,
    pool: terms.Pools = None,
    min_runtime: terms.MinRuntime = None,
    unprotected: terms.Unprotected = False,
    time: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The limit on all its runs together.")
    ] = None,
    resumable: Annotated[bool, typer.Option("--resumable", help="Queue it again if preempted.")] = False,
    checkpoint_dir: Annotated[
        str, typer.Option(metavar="DIR", help="Where it saves. Makes it resumable.")
    ] = "",
    image: Annotated[str, typer.Option(metavar="NAME", help="Its container, on Kubernetes.")] = "",
    array: Annotated[
        str | None, typer.Option(metavar="INDEXES", help="A sweep: one job for each of 0-99, or of 1,3,5.")
    ] = None,
    at_once: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most of a sweep that run.")
    ] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="IDS", help="Jobs or sweeps that must succeed first: 12,s3.")
    ] = None,
    even_if_failed: Annotated[
        bool, typer.Option("--even-if-failed", help="What it comes after need only end.")
    ] = False,
    name: terms.Name = "",
    priority: terms.Priority = 0,
    signal: Annotated[str, typer.Option(help="The warning before it is stopped.")] = "TERM",
    cpus: terms.Cpus = 0,
    memory: terms.Memory = None,
    idempotency_key: Annotated[str, typer.Option(help="Makes it safe to repeat this command.")] = "",
    over_cap: terms.OverCap = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Submit nothing: show the contract, and when it could start.")
    ] = False,
    as_json: AsJson = False,
    saves_every: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION", help="How often it saves; 0 if it does when warned. Makes it resumable."
        ),
    ] = None,
    restart_cost: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="How long it takes to get going again after a stop."),
    ] = None,
) -> None:
    """Submit a job. It runs in this directory, with this environment."""
    body = terms.submission(context.params) | _dependency(after or [], even_if_failed)
    body |= {"resumable": resumable, "checkpoint_dir": checkpoint_dir, "idempotency_key": idempotency_key}
    habits = {"saves_every_seconds": saves_every, "restart_cost_seconds": restart_cost}
    body |= {key: parse_duration(text) for key, text in habits.items() if text is not None}
    body["image"] = image
    if image:
        body["environment"] = {}  # Its whole namespace could read them, and the image has its own.
    body["signal"] = signal.upper().removeprefix("SIG")
    sweep = _sweep(array, at_once)
    if context.info_name == "run" and not dry_run:
        if sweep or as_json:
            raise Refused("`run` prints one job's output. For --array or --json, use `submit`, then `wait`.")
        raise _run(body)
    path = "jobs/dry-run/" if dry_run else "sweeps/" if sweep else "jobs/"
    answer = connect().post(path, body if dry_run else body | sweep)
    if as_json:
        print_json(answer)
    elif dry_run:
        done = "A dry run, so nothing was submitted" + ". The sweep's first job" * bool(sweep)
        say("\n".join([terms.receipt(done, answer), "", *answer["outlook"]]))
    elif sweep:
        limit = f", at most {answer['at_once']:,} at once" if answer["at_once"] else ""
        say(terms.receipt(f"Submitted sweep s{answer['id']} of {answer['size']:,} jobs{limit}. Each", answer))
    else:
        say(terms.receipt(f"Submitted job {answer['id']}", answer))


def _run(body: dict[str, Any]) -> typer.Exit:
    client = connect()
    job = client.post("jobs/", body)
    with cancelling_on_interrupt(client, job["id"]):
        say(terms.receipt(f"Submitted job {job['id']}", job), err=True)
        return leave_with(client, follow(client, job["id"]))


def _dependency(after: list[str], even_if_failed: bool) -> dict[str, Any]:
    targets = [parse_target(word) for text in after for word in text.split(",")]
    if even_if_failed and not targets:
        raise Refused("--even-if-failed is about what the job comes after. Name that with --after.")
    return {
        "after": [each.number for each in targets if not each.is_sweep],
        "after_sweeps": [each.number for each in targets if each.is_sweep],
        "even_if_failed": even_if_failed,
    }


def _sweep(array: str | None, at_once: int | None) -> dict[str, Any]:
    if array is None:
        if at_once:
            raise Refused("--at-once limits a sweep. Give its indexes with --array, like --array 0-99.")
        return {}
    indexes, limit = parse_array(array)
    if limit and at_once and limit != at_once:
        raise Refused(f"The sweep has two limits, %{limit} and --at-once {at_once}. Give one.")
    return {"indexes": indexes, "at_once": at_once or limit}

"""The options of the commands that submit, and the request that they make."""

import os
import re
from collections.abc import Mapping
from decimal import Decimal
from math import ceil
from pathlib import Path
from typing import Annotated, Any

import typer

from accounts.base.errors import Refused
from accounts.base.units import GPU, parse_duration
from budgets.sizes import Size
from gpufund.cli import completion
from gpufund.cli.jobs import show_gpus

Gpus = Annotated[
    str | None,
    typer.Option(metavar="N", help="How many GPUs: 4, part of one like 0.25, or an elastic range like 2-8."),
]
GpuMemory = Annotated[
    str | None,
    typer.Option(metavar="SIZE", help="In place of --gpus: the part of a card that has this, like 10GB."),
]
Account = Annotated[
    str | None,
    typer.Option(help="Who pays. Needed only if you have several.", autocompletion=completion.accounts),
]
Pools = Annotated[
    str | None,
    typer.Option(help="Where it runs, or several, best first: own,rented.", autocompletion=completion.pools),
]
MinRuntime = Annotated[
    str | None, typer.Option(metavar="DURATION", help="How long nothing may preempt it, like 45m or 2h.")
]
Unprotected = Annotated[bool, typer.Option("--unprotected", help="Run free, on spare time.")]
Name = Annotated[str, typer.Option(help="A label that everyone can see.")]
Priority = Annotated[int, typer.Option(help="Higher goes first, inside its account only. Everyone sees it.")]
Cpus = Annotated[int, typer.Option(help="By default, in proportion to its GPUs.", show_default=False)]
Memory = Annotated[str | None, typer.Option(help="Like 64G. By default, in proportion.")]
OverCap = Annotated[
    str, typer.Option(metavar="REASON", help="Go past a soft cap until it resets. Your team sees why.")
]

_AS_GIVEN = ("account", "unprotected", "name", "priority", "cpus", "over_cap")
_MEGABYTES = {"m": 1, "g": 1024, "t": 1024**2}


def submission(options: Mapping[str, Any]) -> dict[str, Any]:
    """What any job has, from a command's options by their names."""
    min_runtime, time, memory = options["min_runtime"], options["time"], options["memory"]
    limit_s = None if time is None else parse_duration(time)
    if limit_s == 0:
        raise Refused("A time limit of 0 leaves the job no time. For no limit, leave --time out.")
    pools = [name.strip() for name in (options["pool"] or "").split(",") if name.strip()]
    return {key: options[key] for key in _AS_GIVEN} | {
        **_size(options["gpus"], options["gpu_memory"]),
        "command": [_text(word, "The command") for word in options["command"]],
        "directory": _directory(),
        "environment": _environment(),
        "pool": pools[0] if pools else None,
        "other_pools": pools[1:],
        "min_runtime_seconds": None if min_runtime is None else parse_duration(min_runtime),
        "time_limit_seconds": limit_s,
        "memory_mb": 0 if memory is None else parse_memory(memory),
    }


def _size(gpus: str | None, gpu_memory: str | None) -> dict[str, float]:
    size: dict[str, float] = {} if gpu_memory is None else {"gpu_memory_mb": parse_memory(gpu_memory)}
    if gpus is not None:
        mgpu, most_mgpu = Size.parse(gpus)
        size |= {"gpus": mgpu / GPU} | ({"most_gpus": most_mgpu // GPU} if most_mgpu else {})
    return size


def receipt(done: str, job: Mapping[str, Any]) -> str:
    heading = f"{done}: {show_gpus(job)} in pool {job['pool']}, for {job['account']}."
    return "\n".join([heading, *job["contract"]["terms"]])


def parse_memory(text: str) -> int:
    """Megabytes in `512M`, `64GB` or `1.5 TiB`, counted in powers of 1,024 as Slurm counts them."""
    typed = re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?)\s*([mgt])(?:i?b)?", text.strip().lower(), re.ASCII)
    if not typed:
        raise Refused(f"{text!r} is not a clear amount of memory. Write it with a unit, like 512M or 64G.")
    return ceil(Decimal(typed[1]) * _MEGABYTES[typed[2]])


def _directory() -> str:
    try:
        return _text(str(Path.cwd()), "This directory's name")
    except FileNotFoundError:
        raise Refused("This directory has been deleted. Submit from one that exists.") from None


def _environment() -> dict[str, str]:
    """All but the caller's token, which the job has no need of."""
    return {
        _text(name, f"The variable {name}"): _text(value, f"The variable {name}")
        for name, value in os.environ.items()
        if name not in ("", "GPUFUND_TOKEN")
    }


def _text(word: str, what: str) -> str:
    try:
        word.encode()
    except UnicodeEncodeError:
        raise Refused(f"{what} is not valid UTF-8, so it cannot be passed to a job. Change it.") from None
    return word

"""`gpufund up`."""

from importlib import import_module
from typing import Annotated

import typer

from accounts.base.errors import Refused
from gpufund.cli.agent import SimulatedGpuCount


def up(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets other machines in.")
    ] = "127.0.0.1",
    simulated_gpus: SimulatedGpuCount = None,
    no_agent: Annotated[bool, typer.Option("--no-agent", help="Run no jobs on this machine.")] = False,
    demo: Annotated[
        bool, typer.Option("--demo", help="Show a simulated lab instead. It leaves any real site alone.")
    ] = False,
) -> None:
    """Start the pages, the scheduler and an agent for this machine's GPUs."""
    if no_agent and simulated_gpus:
        raise Refused("Simulated GPUs need an agent. Leave out either --no-agent or --simulated-gpus.")
    if demo and (no_agent or simulated_gpus):
        raise Refused("The demo has its own GPUs and no agent. Leave out --simulated-gpus and --no-agent.")
    # The one command that is the service, not its client. Nothing else in this package may load Django.
    if demo:
        import_module("gpufund.demo.start").demo(host=host, port=port)
        return
    service = import_module("gpufund.up")
    service.up(host=host, port=port, simulated_gpus=simulated_gpus, with_agent=not no_agent)

"""`gpufund collect`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from accounts.base.errors import Conflict, Forbidden, Refused
from gpufund.cli.agent import SampleEvery, SendEvery, SimulatedGpuCount, connect_as_node, deliver, turned_away
from gpufund.cli.output import say

app = typer.Typer()


@app.command()
def collect(
    dcgm: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Scrape this node's dcgm-exporter instead of using NVML."),
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where samples wait. By default, in GPUFUND_HOME.")
    ] = None,
    sample_every: SampleEvery = None,
    send_every: SendEvery = None,
    simulated_gpus: SimulatedGpuCount = None,
) -> None:
    """Measure this machine's GPUs, and run no jobs.

    Set GPUFUND_URL to the service's address, and GPUFUND_TOKEN to the token that `gpufund node add` printed.
    """
    from accounts.base.units import format_duration
    from gpufund.agent.dcgm_meter import DcgmMeter
    from gpufund.agent.journal import Journal
    from gpufund.agent.sampling import Meter, Sampler, meter_for, read_pace
    from gpufund.agent.setup import check_machine, open_state
    from gpufund.home import make_home
    from gpufund.workers import run_until_stopped

    if dcgm and simulated_gpus:
        raise Refused("The GPUs are either scraped or simulated. Give --dcgm or --simulated-gpus, not both.")
    pace, client = read_pace(sample_every, send_every), connect_as_node()
    state_dir = state_dir or make_home() / "collector"
    meter: Meter
    if dcgm:
        meter, journal = DcgmMeter(dcgm), Journal(state_dir.absolute())
    else:
        journal, gpus = open_state(check_machine(simulated_gpus), state_dir)
        meter = meter_for(gpus, journal, alone=True)
    sampler = Sampler(meter=meter, journal=journal, deliver=partial(deliver, client), pace=pace, alone=True)
    try:
        sampler.send()
    except Forbidden as error:
        raise turned_away(client, "collector", error) from None
    except Conflict:
        raise
    except Refused:
        pass  # The service may be starting too. The sampler says so, and keeps trying.
    models = [device["model"] for device in meter.devices()]
    cards = ", ".join(f"{models.count(model)} × {model}" for model in dict.fromkeys(models))
    say(f"Sampling {cards} every {format_duration(pace.sample_every_s)} for {client.url}.")
    run_until_stopped(sampler.workers)
    say("The collector has stopped. Samples that were not sent will go when it starts again.")

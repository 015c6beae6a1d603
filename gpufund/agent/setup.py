"""What an agent needs from its machine, whether it runs alone or inside `gpufund up`."""

import sys
from pathlib import Path

from accounts.base.errors import Refused
from gpufund.agent.gpus import Gpus, NvmlGpus, SimulatedGpus
from gpufund.agent.journal import Journal
from gpufund.home import make_home


def check_machine(simulated_gpus: int | None) -> NvmlGpus | int:
    """The real GPUs, or how many to simulate. It changes nothing, so it comes before `open_state`."""
    if sys.platform != "linux":
        raise Refused("Jobs run only on Linux. Elsewhere, `gpufund up --no-agent` runs the service alone.")
    return simulated_gpus or NvmlGpus()


def open_state(found: NvmlGpus | int, state_dir: Path | None = None) -> tuple[Journal, Gpus]:
    journal = Journal(state_dir.absolute() if state_dir else make_home() / "agent")
    return journal, SimulatedGpus(found, journal.identity()) if isinstance(found, int) else found


def describe(gpus: Gpus) -> str:
    models = [device["model"] for device in gpus.read(())]
    return ", ".join(f"{models.count(model)} × {model}" for model in dict.fromkeys(models))

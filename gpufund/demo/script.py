"""What a demo job would do, were it run. Its command is only ever read."""

from accounts.base.units import MINUTE
from scheduling.models import Job

DIRECTORY = "/demo"
DEFAULT_S = 3 * MINUTE
_TRAIN = ["python", "train.py", "--steps"]


def command_for(duration_s: int) -> list[str]:
    return [*_TRAIN, str(duration_s)]


def duration_s(job: Job) -> int:
    """A step takes a second. Any other command, such as a visitor's, takes a few minutes."""
    *words, steps = job.command
    return int(steps) if words == _TRAIN and steps.isdecimal() and len(steps) < 9 else DEFAULT_S


def log_line(step: int) -> str:
    return f"[simulated] step {step}  loss {1 + 20 / (step + 20) ** 0.5:.4f}\n"

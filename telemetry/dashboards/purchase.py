"""What more GPUs would have changed, from a finished preview."""

from typing import NamedTuple

from accounts.base.errors import Conflict, NotFound
from accounts.models import Person
from scheduling.allocating.effects import effects_of, find_preview
from scheduling.models.previews import Preview
from scheduling.simulator.child_process import Tally
from telemetry.dashboards.sums import hours

EVERYONE, OTHERS = "(whole pool)", "(other accounts)"


class Gain(NamedTuple):
    account: str
    simulated: bool
    jobs: int
    gpu_hours_before: float
    gpu_hours_after: float
    mean_wait_seconds_before: int | None
    mean_wait_seconds_after: int | None


def find_purchase(viewer: Person, number: int) -> Preview:
    preview = find_preview(viewer, number)
    if not preview.added_mgpu:
        raise NotFound(f"Preview {number} is of shares, not of more GPUs. Start a replay with more GPUs.")
    return preview


def gains(preview: Preview, viewer: Person) -> list[Gain]:
    """The whole pool first, then the highest accounts that the viewer may see and that would notice."""
    if preview.state != Preview.State.DONE:
        raise Conflict(preview.failure or f"Replay {preview.pk} is {preview.progress}% done. Ask again soon.")
    before, after = (sum((Tally(*each) for each in side.values()), Tally()) for side in preview.tallies)
    effects = effects_of(preview, viewer)
    shown = {each.account for each in effects}
    return [_gain(EVERYONE, before, after)] + [
        _gain(each.account or OTHERS, each.before, each.after)
        for each in effects
        if each.account is None or each.account.rpartition("/")[0] not in shown
    ]


def _gain(account: str, before: Tally, after: Tally) -> Gain:
    held = hours(before.held_mgpu_s), hours(after.held_mgpu_s)
    return Gain(account, True, after.jobs, *held, before.mean_wait_s, after.mean_wait_s)

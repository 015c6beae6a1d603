"""What the panel of a preview polls: its progress, and then who gains and loses."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from accounts.base.errors import NotFound
from accounts.base.units import GPU_HOUR, HOUR, MINUTE, format_duration
from accounts.models import Person
from accounts.pages import page
from scheduling.allocating.effects import Effect, effects_of, find_preview
from scheduling.simulator.child_process import Tally


@page
def outcome(request: HttpRequest, viewer: Person, number: int) -> HttpResponse:
    try:
        preview = find_preview(viewer, number)
    except NotFound as error:
        if not request.headers.get("HX-Request"):
            raise
        # htmx shows no error's body, and would go on polling.
        return render(request, "previews/outcome.html", {"missing": error})
    effects = effects_of(preview, viewer)
    context = {
        "preview": preview,
        "jobs": sum(Tally(*each).jobs for side in preview.tallies[:1] for each in side.values()),
        "differs": any(each.before != each.after for each in effects),
        "rows": [_row(each) for each in effects],
    }
    return render(request, "previews/outcome.html", context)


def _row(effect: Effect) -> dict[str, str]:
    before, after, gain = effect.before, effect.after, round(effect.gain_mgpu_s / GPU_HOUR, 1)
    return {
        "account": effect.account or "All other accounts",
        "gain": f"{gain:+,.1f}".replace("-", "−") if gain else "0",
        "direction": "gain" if gain > 0 else "loss" if gain < 0 else "",
        "held": _step(_hours(before.held_mgpu_s), _hours(after.held_mgpu_s)),
        "charged": _step(_hours(before.charged_mgpu_s), _hours(after.charged_mgpu_s)),
        "wait": _step(_wait(before.mean_wait_s), _wait(after.mean_wait_s)),
    }


def _step(before: str, after: str) -> str:
    return before if before == after else f"{before} → {after}"


def _hours(mgpu_s: int) -> str:
    hours = mgpu_s / GPU_HOUR
    return f"{hours:,.{int(hours < 100)}f}"


def _wait(seconds: int | None) -> str:
    if seconds is None:
        return "no jobs"
    if seconds >= HOUR:
        return f"{seconds / HOUR:,.1f}h"
    return format_duration(seconds if seconds < MINUTE else seconds - seconds % MINUTE)

"""Keeping open requests moving: chasing them, and rerouting or closing those that have lost their footing."""

from collections.abc import Collection
from datetime import timedelta

from django.db import transaction

from accounts.base import clock
from accounts.base.paths import ancestry
from accounts.locks import lock_organisation
from accounts.models import Person
from scheduling.models.requests import Request
from scheduling.requests import events
from scheduling.requests.routing import deciders, nearest_payer

PATIENCE = timedelta(days=2)


def chase_unanswered() -> None:
    """Remind those whom a request waits for. From the second reminder on, those above them hear too."""
    for request in Request.objects.filter(state=Request.State.OPEN):
        with transaction.atomic():
            lock_organisation()
            request.refresh_from_db()
            if request.is_open and not _resettle(request) and request.heeded_at + PATIENCE <= clock.now():
                _chase(request)


@transaction.atomic
def reroute_for_leaver(person: Person) -> None:
    """Withdraw what the person asked for, and send on what only they could answer.

    It makes no difference whether they are archived yet.
    """
    lock_organisation()
    for request in Request.objects.filter(state=Request.State.OPEN):
        _resettle(request, leavers=[person])


def _resettle(request: Request, leavers: Collection[Person] = ()) -> bool:
    """Returns whether it had to be closed or sent elsewhere."""
    if cause := _why_moot(request, leavers):
        events.close(request, None, Request.State.WITHDRAWN, "Withdrew it", cause)
        return True
    place = request.routed_to
    if place is None or (place.path in ancestry(request.account.path) and deciders(request, place, leavers)):
        return False
    cause = f"{place} no longer has a manager who can answer it."
    events.send_to(request, nearest_payer(request, without=leavers), None, cause, leavers)
    return True


def _why_moot(request: Request, leavers: Collection[Person]) -> str:
    if request.asker in leavers or not request.asker.is_active:
        return f"{request.asker} has left."
    if request.account.archived_at:
        return f"{request.account} was archived."
    return f"{request.job} has ended." if request.job and request.job.ended_at else ""


def _chase(request: Request) -> None:
    people = deciders(request, request.routed_to)
    if request.chases and request.routed_to:
        people += deciders(request, nearest_payer(request, above=request.routed_to))
    request.heeded_at, request.chases = clock.now(), request.chases + 1
    request.save()
    if people:
        summary = f"Reminded {', '.join(map(str, dict.fromkeys(people)))}"
        events.record(request, None, events.Step.CHASED, summary, "", tell=people)

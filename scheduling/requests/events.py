"""A request's steps: each is recorded, and those whom it concerns are told. Callers hold the lock."""

from collections.abc import Collection, Iterable

from accounts import audit
from accounts.base import clock
from accounts.base.errors import Conflict
from accounts.locks import lock_organisation
from accounts.models import Account, Person
from accounts.notices.outbox import notify
from scheduling.models.requests import Request, RequestEvent
from scheduling.requests.amounts import describe
from scheduling.requests.routing import deciders, holder, visible_requests

Step = RequestEvent.Kind


def lock_open(request: Request) -> None:
    lock_organisation()
    request.refresh_from_db()
    if not request.is_open:
        raise Conflict(f"{request} is already {request.state}. Make a new request if more is needed.")


def record(
    request: Request, author: Person | None, kind: str, summary: str, comment: str, *, tell: Iterable[Person]
) -> None:
    """`summary` is a sentence with no subject, like `Passed it up to the operators`."""
    event = request.events.create(author=author, kind=kind, summary=summary, comment=comment)
    headlines: dict[str, str] = {
        Step.ASKED: f"{request.asker} asks for {describe(request)}",
        Step.COMMENTED: f"{author} commented on request {request.pk}",
        Step.ROUTED: f"{request} now waits for {holder(request)}",
        Step.CHASED: f"{request} still waits for an answer",
    }
    closed = f"{request} was {kind}{' in part' * request.is_partly_approved}"
    lines = [
        f"{request.asker} asked for {describe(request)}, for {request.account} in the pool {request.pool}.",
        f"{author or 'gpufund'}: {summary}.",
        comment,
    ]
    notify(
        key=f"request:{request.pk}:{event.pk}",
        kind="request" if request.is_open else "decision",
        people=[person for person in dict.fromkeys(tell) if person != author and person.is_active],
        subject=headlines.get(kind, closed),
        body="\n\n".join(filter(None, lines)),
        link=request.get_absolute_url(),
        account=request.account,
    )


def concerned(request: Request) -> list[Person]:
    """The asker, those whom it waits for, and all who have had a say and may still see it."""
    spoke = Person.objects.filter(pk__in=request.events.values("author"))
    readers = [person for person in spoke if visible_requests(person).contains(request)]
    return [request.asker, *deciders(request, request.routed_to), *readers]


def send_to(
    request: Request,
    place: Account | None,
    actor: Person | None,
    comment: str,
    without: Collection[Person] = (),
) -> None:
    request.routed_to, request.heeded_at, request.chases = place, clock.now(), 0
    request.save()
    summary = f"{'Passed it up' if actor else 'Sent it'} to {holder(request)}"
    record(
        request,
        actor,
        Step.ROUTED,
        summary,
        comment,
        tell=[request.asker, *deciders(request, place, without)],
    )


def close(request: Request, actor: Person | None, state: Request.State, summary: str, comment: str) -> None:
    request.state, request.closed_at, request.closed_by = state, clock.now(), actor
    request.save()
    record(request, actor, state, summary, comment, tell=concerned(request))
    audit.record(
        actor=actor,
        action="request.close",
        summary=f"{request} of {request.asker}, for {describe(request)}: {summary}",
        account=request.account,
        reason=comment,
    )

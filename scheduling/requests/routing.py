"""Whom a request goes to, and who may see and decide it."""

from collections.abc import Collection
from datetime import datetime

from django.db.models import Q, QuerySet

from accounts.access import accounts_of
from accounts.base import clock
from accounts.base.errors import NotFound
from accounts.base.paths import ancestry
from accounts.models import Account, Person, Role
from accounts.tree import subtree
from budgets.grants.limits import Means
from scheduling.models.requests import Request


def visible_requests(viewer: Person) -> QuerySet[Request]:
    related = ("pool", "account", "asker", "routed_to", "closed_by")
    reach = Q(account__in=accounts_of(viewer, Role.Kind.VIEWER)) | Q(asker=viewer)
    return Request.objects.filter(reach).select_related(*related)


def find_request(viewer: Person, number: int) -> Request:
    if request := visible_requests(viewer).filter(pk=number).first():
        return request
    raise NotFound(
        f"There is no request {number} that you may see. Check its number in the list of requests."
    )


def decidable_by(person: Person) -> QuerySet[Request]:
    """Roles reach down, so a manager may also decide what waits for a manager below them."""
    requests = visible_requests(person).filter(state=Request.State.OPEN).exclude(asker=person)
    managed = accounts_of(person, Role.Kind.MANAGER)
    return requests if person.is_operator else requests.filter(routed_to__in=managed, account__in=managed)


def waiting_for(person: Person) -> QuerySet[Request]:
    """The requests that were routed to this very person."""
    here = Q(routed_to__in=person.roles.filter(kind=Role.Kind.MANAGER).values("account"))
    return decidable_by(person).filter(here | Q(routed_to=None))


def deciders(request: Request, place: Account | None, without: Collection[Person] = ()) -> list[Person]:
    """The managers of this very account, or with none the operators, but never the asker."""
    people = Person.objects.filter(archived_at=None).exclude(pk=request.asker_id)
    if place is None:
        people = people.filter(is_operator=True)
    else:
        people = people.filter(roles__account=place, roles__kind=Role.Kind.MANAGER)
    return [person for person in people if person not in without]


def holder(request: Request) -> str:
    return f"the managers of {request.routed_to}" if request.routed_to else "the operators"


def nearest_payer(
    request: Request, *, above: Account | None = None, without: Collection[Person] = ()
) -> Account | None:
    """The nearest account that has a manager who can pay. None stands for the operators."""
    paths = ancestry(request.account.path)
    if request.kind == Request.Kind.SHARE:
        paths.pop()
    if above:
        paths = [path for path in paths if not f"{path}/".startswith(f"{above.path}/")]
    means = means_for(request)
    for place in sorted(Account.objects.filter(path__in=paths), key=lambda each: -len(each.path)):
        if not deciders(request, place, without):
            continue
        if means is None or any(most >= request.amount for _, most in givers(request, means, subtree(place))):
            return place
    return None


def period_left(request: Request) -> tuple[datetime, datetime] | None:
    """What is left of the dates that were asked for."""
    if request.starts_at is None or request.ends_at is None or request.ends_at <= clock.now():
        return None
    return max(request.starts_at, clock.now()), request.ends_at


def means_for(request: Request) -> Means | None:
    period = period_left(request)
    return Means(request.pool, *period) if period else None


def givers(request: Request, means: Means, among: QuerySet[Account]) -> list[tuple[Account, int]]:
    """The accounts that could pay and the most that each can give, the most fitting first.

    Of those that can pay it all, the giver of the grant that it renews fits best, then the nearest parent.
    """
    others = among.filter(archived_at=None).exclude(pk=request.account_id)
    offers = [(account, most) for account in others if (most := means.can_give(account.pk))]
    parents, earlier = ancestry(request.account.path), request.renews.giver_id if request.renews else None

    def fit(offer: tuple[Account, int]) -> tuple[int, bool, int, int]:
        account, most = offer
        nearness = len(account.path) if account.path in parents else 0
        return min(most, request.amount), account.pk == earlier, nearness, most

    return sorted(offers, key=fit, reverse=True)

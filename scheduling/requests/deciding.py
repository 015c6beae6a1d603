"""The manager's side: previewing, approving in whole or part, refusing and passing up."""

from datetime import datetime
from decimal import Decimal

from django.db import transaction

from accounts.access import accounts_of, require
from accounts.base.errors import Forbidden, Refused
from accounts.base.paths import ancestry, clean_reason
from accounts.models import Account, Person, Role
from budgets.grants.dates import clean_period, format_period
from budgets.grants.limits import Means
from budgets.grants.transfers import give_grant
from budgets.models.grants import Grant
from budgets.shares.dated import set_shares
from scheduling.allocating.previews import start_preview
from scheduling.models.previews import Preview
from scheduling.models.requests import Request
from scheduling.requests import events
from scheduling.requests.amounts import Kind, format_amount, to_number
from scheduling.requests.asking import check_raise, clean_comment
from scheduling.requests.protection import extend_protection
from scheduling.requests.routing import decidable_by, givers, holder, nearest_payer, period_left


@transaction.atomic
def approve(
    *,
    actor: Person,
    request: Request,
    amount: int | None = None,
    giver: Account | None = None,
    ends_at: datetime | None = None,
    comment: str = "",
) -> None:
    """Make the grant, share or protection at once. Whatever is left out is as it was asked for."""
    _take_up(actor, request)
    amount, comment = _approvable(request, amount), clean_comment(comment)
    summary = f"Approved {format_amount(request.kind, amount)}"
    if amount < request.amount:
        summary += f" of the {format_amount(request.kind, request.amount)} asked for"
    if request.kind == Kind.HOURS:
        request.grant = grant = _grant(actor, request, amount, giver, ends_at)
        summary += f", from {grant.giver}, for {format_period(grant.starts_at, grant.ends_at)}"
    elif giver or ends_at:
        raise Refused("Only a request for GPU-hours has a giver and an end. Leave them out.")
    elif request.job:
        extend_protection(request.job, amount, f"{actor} approved request {request.pk}")
    else:
        check_raise(request, amount)
        shares = {request.account.path: to_number(Kind.SHARE, amount)}
        set_shares(actor=actor, pool=request.pool, shares=shares, reason=request.reason)
    request.approved_amount = amount
    events.close(request, actor, Request.State.APPROVED, summary, comment)


@transaction.atomic
def refuse(*, actor: Person, request: Request, comment: str) -> None:
    _take_up(actor, request)
    events.close(request, actor, Request.State.REFUSED, "Refused it", clean_reason(comment))


@transaction.atomic
def pass_up(*, actor: Person, request: Request, comment: str = "") -> None:
    """To the nearest manager above who can pay, other than the actor, or else to the operators."""
    _take_up(actor, request)
    if not may_pass_up(actor, request):
        raise Forbidden("Nobody is above the operators. Approve the request or refuse it.")
    own = actor.roles.filter(kind=Role.Kind.MANAGER, account__path__in=ancestry(request.account.path))
    highest = min((role.account for role in own), key=lambda account: len(account.path))
    events.send_to(request, nearest_payer(request, above=highest), actor, clean_comment(comment))


def may_pass_up(actor: Person, request: Request) -> bool:
    """An operator can only if they hold it as a manager."""
    paths = ancestry(request.routed_to.path) if request.routed_to else []
    mine = set(paths) & set(ancestry(request.account.path))
    return actor.roles.filter(kind=Role.Kind.MANAGER, account__path__in=mine).exists()


def preview(
    *,
    actor: Person,
    request: Request,
    amount: int | None = None,
    giver: Account | None = None,
    ends_at: datetime | None = None,
) -> Preview:
    """Replay recent jobs as if it had been approved. A grant is replayed as its equivalent share."""
    with transaction.atomic():
        _take_up(actor, request)
    amount = _approvable(request, amount)
    if request.kind == Kind.PROTECTION:
        raise Refused("Protection changes no share, so it has no preview. The request shows what it pledges.")
    shares: dict[int, Decimal] = {request.account_id: to_number(Kind.SHARE, amount)}
    if request.kind == Kind.HOURS:
        means = Means(request.pool, *_period(request, ends_at))
        giver = giver or _best_giver(actor, request, means)
        require(actor, Role.Kind.MANAGER, giver)
        if giver == request.account:
            raise Refused(f"{giver} cannot give to itself. Choose another giver.")
        shares = means.equivalent_shares(giver.pk, request.account_id, amount)
    return start_preview(actor=actor, pool=request.pool, shares=shares)


def _take_up(actor: Person, request: Request) -> None:
    if actor == request.asker:
        raise Forbidden("Nobody decides their own request. Wait for the answer, or withdraw it.")
    require(actor, Role.Kind.MANAGER, request.account)
    events.lock_open(request)
    if not decidable_by(actor).contains(request):
        raise Forbidden(f"{request} is for {holder(request)} to decide. You can still comment on it.")


def _approvable(request: Request, amount: int | None) -> int:
    if amount is not None and amount > request.amount:
        raise Refused(f"It asks for {format_amount(request.kind, request.amount)}. Approve at most that.")
    return request.amount if amount is None else amount


def _period(request: Request, ends_at: datetime | None) -> tuple[datetime, datetime]:
    start, end = period_left(request) or (None, None)
    if not (end := ends_at or end):
        raise Refused("The dates that were asked for have passed. Give a new end, or refuse the request.")
    return clean_period(start, end)


def _best_giver(actor: Person, request: Request, means: Means) -> Account:
    if offers := givers(request, means, accounts_of(actor, Role.Kind.MANAGER)):
        return offers[0][0]
    raise Refused("No account that you manage has time to give on those dates. Pass it up, or refuse it.")


def _grant(
    actor: Person, request: Request, mgpu_s: int, giver: Account | None, ends_at: datetime | None
) -> Grant:
    start, end = _period(request, ends_at)
    return give_grant(
        actor=actor,
        pool=request.pool,
        giver=giver or _best_giver(actor, request, Means(request.pool, start, end)),
        account=request.account,
        mgpu_s=mgpu_s,
        starts_at=start,
        ends_at=end,
        reason=request.reason,
        renews=request.renews,
        asker=request.asker,
    )

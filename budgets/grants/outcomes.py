"""Recording what an account's GPU time produced."""

from datetime import date

from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.db import transaction
from django.db.models import QuerySet
from django.utils.timezone import localdate

from accounts import audit
from accounts.access import require
from accounts.base import clock
from accounts.base.errors import NotFound, Refused
from accounts.base.paths import clean_text
from accounts.models import Account, Person, Role
from accounts.visibility import within_reach
from budgets.models.grants import Grant, Outcome


def visible_outcomes(viewer: Person) -> QuerySet[Outcome]:
    return within_reach(Outcome.objects.select_related("account", "author"), viewer)


def find_outcome(viewer: Person, number: int) -> Outcome:
    if outcome := visible_outcomes(viewer).filter(pk=number).first():
        return outcome
    raise NotFound(f"There is no outcome {number} that you may see. Check the list of outcomes.")


@transaction.atomic
def record_outcome(
    *,
    actor: Person,
    account: Account,
    kind: str,
    title: str,
    url: str = "",
    date: date | None = None,
    grant: Grant | None = None,
) -> Outcome:
    """An archived account may have one too: papers come out after projects end."""
    require(actor, Role.Kind.MANAGER, account)
    if not (title := clean_text(title, "title", 300)):
        raise Refused("The title is empty. Name what the time produced.")
    if grant and grant.account_id != account.pk:
        raise Refused(f"{grant} went to {grant.account}. Record the outcome there, or name no grant.")
    today = localdate(clock.now())
    if date and date > today:
        raise Refused(f"{date} is still to come. Record an outcome once it exists.")
    outcome = Outcome.objects.create(
        account=account,
        grant=grant,
        kind=kind,
        title=title,
        url=_clean_url(url),
        date=date or today,
        author=actor,
    )
    audit.record(
        actor=actor, action="outcome.record", summary=f"Recorded {title!r} ({kind})", account=account
    )
    return outcome


@transaction.atomic
def remove_outcome(*, actor: Person, outcome: Outcome) -> None:
    require(actor, Role.Kind.MANAGER, outcome.account)
    summary = f"Removed {outcome.title!r} ({outcome.kind})"
    audit.record(actor=actor, action="outcome.remove", summary=summary, account=outcome.account)
    outcome.delete()


def _clean_url(text: str) -> str:
    if url := clean_text(text, "link", 1000):
        try:
            URLValidator(["http", "https"])(url)
        except ValidationError:
            raise Refused("The link is not a web address. Write it like https://example.org/paper.") from None
    return url

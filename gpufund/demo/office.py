"""The demo's roles, requests, grants, caps and outcomes, made through the real services."""

from datetime import datetime, timedelta
from decimal import Decimal

from accounts.base.units import GPU_HOUR
from accounts.models import Account, Person, Role
from accounts.people import add_person, give_role
from budgets.grants.outcomes import record_outcome
from budgets.grants.transfers import give_grant
from budgets.models import Pool
from budgets.shares.dated import tree_at
from scheduling.caps import set_cap
from scheduling.models.requests import Request
from scheduling.requests import asking, deciding
from scheduling.requests.amounts import Kind, to_amount

_OUTCOMES = (
    ("model", "Example: a 3B model, released internally"),
    ("paper", "Example: a paper on data mixtures"),
    ("model", "Example: a smaller image encoder"),
    ("paper", "Example: a workshop paper on evaluation"),
)


def fill(pool: Pool, now: datetime) -> None:
    researcher, operator = Person.objects.get(username="researcher"), Person.objects.get(is_operator=True)
    own = researcher.roles.get().account
    assert own.parent is not None
    manager, viewer = (
        add_person(actor=None, username=name, is_trusted=True) for name in ("manager", "viewer")
    )
    give_role(actor=None, person=manager, account=own.parent, kind=Role.Kind.MANAGER)
    for division in Account.objects.filter(parent=None):
        give_role(actor=None, person=viewer, account=division, kind=Role.Kind.VIEWER)

    _ask(pool, now, manager, researcher, own)
    teams = list(Account.objects.filter(children=None))
    give_grant(
        actor=operator,
        pool=pool,
        giver=teams[-2],
        account=teams[-1],
        mgpu_s=40 * GPU_HOUR,
        ends_at=now + timedelta(days=10),
        reason="A loan between two teams, for a benchmark run",
    )
    set_cap(actor=manager, account=own, limit=Decimal(25_000), unit="money", reason="The month's plan")
    for number, (team, (kind, title)) in enumerate(zip([own, *teams[1::2]], _OUTCOMES, strict=False)):
        day = now.date() - timedelta(days=2 + 6 * number)
        record_outcome(actor=operator, account=team, kind=kind, title=title, date=day)


def _ask(pool: Pool, now: datetime, manager: Person, researcher: Person, own: Account) -> None:
    """One request approved in part, one refused, and two that wait for the visitor."""
    sibling = Account.objects.filter(parent=own.parent).exclude(pk=own.pk).earliest("path")
    colleague = sibling.roles.earliest("id").person

    def ask(actor: Person, account: Account, hours: int, reason: str) -> Request:
        ends_at = now + timedelta(weeks=2)
        return asking.ask_for_hours(
            actor=actor, pool=pool, account=account, amount=hours * GPU_HOUR, ends_at=ends_at, reason=reason
        )

    granted = ask(researcher, own, 150, "Three more seeds of the main result, before the paper's deadline")
    deciding.approve(
        actor=manager, request=granted, amount=100 * GPU_HOUR, giver=sibling, comment="Two will do."
    )
    refused = ask(colleague, sibling, 120, "A full grid search over the filter's thresholds")
    deciding.refuse(actor=manager, request=refused, comment="Run it unprotected, on spare time.")
    ask(colleague, sibling, 80, "Embed the corpus again with the new tokeniser")
    share = to_amount(Kind.SHARE, int(tree_at(pool, now + timedelta(minutes=5)).branches[own.pk].share) + 5)
    reason = "Two people have joined, and our jobs now wait for most of a day"
    asking.ask_for_share(actor=researcher, pool=pool, account=own, amount=share, reason=reason)

"""Archiving an account or a person, which touches the tree, shares, grants, jobs and requests."""

from collections.abc import Iterable
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from accounts import audit
from accounts.access import require_operator
from accounts.base.errors import Conflict, Refused
from accounts.base.paths import ancestry
from accounts.locks import lock_organisation
from accounts.models import Account, Person, Role
from accounts.people import archive_person
from accounts.tree import subtree
from budgets.grants.transfers import end_grants_of
from budgets.models import Pool
from budgets.pools import lock_pools
from budgets.shares.reorganise import close_account
from scheduling import requests
from scheduling.lifecycle.jobs import cancel_jobs
from scheduling.models import Job

_MOST_JOBS_SHOWN = 10


class Departure(NamedTuple):
    """What was settled for a leaver."""

    person: Person
    tokens: int
    jobs: list[int]
    slices: list[str]

    @property
    def summary(self) -> str:
        return (
            f"Archived {self.person}. Tokens revoked: {self.tokens}. Jobs cancelled: {len(self.jobs)}. "
            f"Slices returned: {', '.join(self.slices) or 'none'}."
        )


@transaction.atomic
def archive_account(*, actor: Person, account: Account, reason: str) -> None:
    """Refused while any job below it is unfinished: that job would be left waiting with no budget."""
    close_account(actor=actor, account=account, reason=reason)
    unfinished = _unfinished().filter(account__in=subtree(account))
    if ids := [str(each) for each in unfinished.values_list("pk", flat=True)]:
        shown = ", ".join(ids[:_MOST_JOBS_SHOWN]) + ", ..." * (len(ids) > _MOST_JOBS_SHOWN)
        raise Conflict(
            f"{account} still has unfinished jobs ({shown}). Let them end, or have them cancelled."
        )
    end_grants_of(actor, account, reason)


@transaction.atomic
def archive_leaver(
    *, actor: Person, person: Person, reason: str = "", slices: Iterable[Account] | None = None
) -> Departure:
    """End their access, cancel their jobs, archive their slices and pass on what waited for their approval.

    `slices` are some of their `lone_accounts`: by default, those that are named after them.
    """
    require_operator(actor)
    lock_organisation()
    reason, lone = reason.strip() or f"{person} has left.", lone_accounts(person)
    closing = [each for each in lone if is_named_after(each, person)] if slices is None else list(slices)
    if shared := [each for each in closing if each not in lone]:
        raise Refused(f"{shared[0]} is not {person}'s alone. Leave it out, or archive it by itself.")
    tokens = sum(token.state == "active" for token in person.tokens.all())
    archive_person(actor=actor, person=person, reason=reason)
    lock_pools(Pool.objects.all())
    jobs = list(jobs_of(person).order_by("pool_id", "id").values_list("id", flat=True))
    cancel_jobs(actor=actor, jobs=jobs_of(person), reason=reason)
    if jobs:
        summary = f"Cancelled the open jobs of {person}: {len(jobs):,} in all."
        audit.record(actor=actor, action="job.cancel", summary=summary, reason=reason)
    for account in closing:
        archive_account(actor=actor, account=account, reason=reason)
    requests.reroute_for_leaver(person)
    return Departure(person, tokens, jobs, [each.path for each in closing])


def jobs_of(person: Person) -> QuerySet[Job]:
    return _unfinished().filter(person=person)


def lone_accounts(person: Person) -> list[Account]:
    """Those that the person works in or is the namesake of, with nobody else's role at or below them."""
    working = Role.objects.exclude(kind=Role.Kind.VIEWER)
    own = set(working.filter(person=person).values_list("account__path", flat=True))
    others = working.filter(person__archived_at=None, account__archived_at=None).exclude(person=person)
    shared = {above for path in others.values_list("account__path", flat=True) for above in ancestry(path)}
    return [
        each
        for each in Account.objects.filter(archived_at=None)
        if each.path not in shared
        and (each.path in own or (is_named_after(each, person) and not own.isdisjoint(ancestry(each.path))))
    ]


def is_named_after(account: Account, person: Person) -> bool:
    return account.name.casefold() in (person.username.casefold(), person.name.casefold())


def _unfinished() -> QuerySet[Job]:
    """A job that is cancelled needs no budget, even while it is still stopping."""
    return Job.objects.filter(state__in=Job.OPEN_STATES, cancelled_at=None)

"""Moving and archiving accounts, so that the shares of every pool stay valid."""

from dataclasses import replace
from decimal import Decimal

from django.db import transaction

from accounts import audit
from accounts.access import require_manager_of
from accounts.base import clock
from accounts.base.paths import clean_reason
from accounts.locks import lock_organisation
from accounts.models import Account, Person
from accounts.tree import relocate, subtree
from budgets.models import Pool, Share
from budgets.models.pools import ShareChange
from budgets.pools import lock_pools
from budgets.rules import SETTINGS
from budgets.shares.dated import check_shares
from budgets.shares.history import History


@transaction.atomic
def move_account(*, actor: Person, account: Account, path: str, reason: str) -> None:
    """Give an account a new parent or name. It keeps its percentage, which must fit beside its siblings'."""
    pools = _lock_everything(account)
    before = account.path
    relocate(actor=actor, account=account, path=path, reason=clean_reason(reason))
    for pool in pools:
        check_shares(pool, since=clock.now())
        _move_reservations(pool, before, account.path)


def _move_reservations(pool: Pool, before: str, after: str) -> None:
    """A reservation names its account by path."""
    if reservations := pool.rules.reservations:
        moved = [
            replace(each, account=after + each.account[len(before) :])
            if f"{each.account}/".casefold().startswith(f"{before}/".casefold())
            else each
            for each in reservations
        ]
        pool.settings["reservations"] = SETTINGS["reservations"].show(moved)
        pool.save(update_fields=["settings"])


@transaction.atomic
def close_account(*, actor: Person, account: Account, reason: str) -> None:
    """Archive an account and all below it. Their shares, present and future, return to the parent."""
    pools = _lock_everything(account)
    require_manager_of(actor, account.parent)
    reason, now = clean_reason(reason), clock.now()
    if account.archived_at:
        return
    closing = subtree(account).filter(archived_at=None)
    Share.objects.filter(account__in=closing, starts_at__gt=now).update(withdrawn=True)
    histories = {pool: History(pool) for pool in pools}
    ending = [
        (pool, each)
        for pool in pools
        for each in closing
        if histories[pool].share(each, clock.to_seconds(now))
    ]
    if ending:
        ShareChange.objects.create(author=actor, reason=reason, starts_at=now).add(
            dict.fromkeys(ending, Decimal(0))
        )
    closing.update(archived_at=now)
    account.archived_at = now
    summary = f"Archived {account}"
    audit.record(actor=actor, action="account.archive", summary=summary, account=account, reason=reason)


def _lock_everything(account: Account) -> list[Pool]:
    lock_organisation()
    pools = list(Pool.objects.order_by("id"))
    lock_pools(pools)
    account.refresh_from_db()
    return pools

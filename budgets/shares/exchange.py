"""Between the lines of a budget file and the shares of the site's pools."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cache

from django.http import HttpResponse
from django.utils.timezone import localdate

from accounts.access import accounts_of
from accounts.base import clock
from accounts.base.errors import Refused
from accounts.models import Person, Role
from budgets.files.sheets import CONTENT_TYPES
from budgets.models import Pool
from budgets.pools import find_pool
from budgets.shares.budget_file import Line, write_shares
from budgets.shares.dated import tree_at


def by_pool(lines: Iterable[Line], chosen: str | None) -> dict[Pool, dict[str, Decimal]]:
    """A pool that was chosen holds for the lines that name none, and must agree with those that do."""
    find = cache(find_pool)
    budgets: dict[Pool, dict[str, Decimal]] = {}
    for name, path, percent in lines:
        pool = find(name or chosen)
        if chosen and pool != find(chosen):
            raise Refused(f"The share of {path} is for the pool {pool}, not {chosen}. Choose no pool.")
        if path in budgets.setdefault(pool, {}):
            raise Refused(f"{path} is listed twice. Give each account one share.")
        budgets[pool][path] = percent
    return budgets


def export_response(viewer: Person, kind: str) -> HttpResponse:
    """Today's shares of the accounts that the viewer's roles reach, in every pool, as a download."""
    visible = set(accounts_of(viewer, Role.Kind.VIEWER).filter(archived_at=None).values_list("pk", flat=True))
    lines = [
        (pool.name, branch.path, branch.share)
        for pool in Pool.objects.all()
        for branch in tree_at(pool, clock.now()).branches.values()
        if branch.id in visible
    ]
    headers = {"Content-Disposition": f'attachment; filename="budgets-{localdate()}.{kind}"'}
    return HttpResponse(write_shares(lines, kind), CONTENT_TYPES[kind], headers=headers)

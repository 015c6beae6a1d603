"""Time delivered against time owed, settled for each account and week with no credit for excess."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple, TypeVar

from django.db.models import Func, IntegerField, Value

from accounts.base.sql import plain_rows
from telemetry.dashboards.scope import Scope
from telemetry.dashboards.sums import owing, summed

K = TypeVar("K")


class Settlement(NamedTuple):
    """One account's own jobs in one pool and week. Weeks count from the period's first day."""

    week: int
    pool_id: int
    account_id: int
    lineage: str
    owed_mgpu_s: int
    delivered_mgpu_s: int


@dataclass(slots=True)
class Impact:
    owed_mgpu_s: int = 0
    delivered_mgpu_s: int = 0


class _WeeksSince(Func):
    template = "((%(expressions)s) / 7)"
    arg_joiner = " - "
    output_field = IntegerField()

    def __init__(self, first: date) -> None:
        super().__init__("day", Value(first))

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = "(CAST(julianday(%(expressions)s) AS integer) / 7)"
        return self.as_sql(compiler, connection, template=template, arg_joiner=") - julianday(", **context)


def settlements(scope: Scope) -> list[Settlement]:
    rows = owing(scope).annotate(week=_WeeksSince(scope.first))
    sums = summed(rows, ["week", "pool", "account", "lineage"], ["owed_mgpu_s", "received_mgpu_s"])
    return [
        Settlement(week, pool, account, lineage, int(owed), int(min(owed, received)))
        for week, pool, account, lineage, owed, received in (plain_rows(sums) if scope.roots else [])
    ]


def impact_by(key: Callable[[Settlement], K], parts: Iterable[Settlement]) -> defaultdict[K, Impact]:
    totals: defaultdict[K, Impact] = defaultdict(Impact)
    for part in parts:
        total = totals[key(part)]
        total.owed_mgpu_s += part.owed_mgpu_s
        total.delivered_mgpu_s += part.delivered_mgpu_s
    return totals

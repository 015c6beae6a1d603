"""What a snapshot needs from the database that the ORM does not offer."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection
from django.db.models import BigIntegerField, Func, QuerySet
from django.db.models.expressions import RawSQL


@contextmanager
def consistent_read() -> Iterator[None]:
    """See the database at one instant. `atomic` would not on PostgreSQL, and would lock SQLite."""
    if connection.in_atomic_block:
        yield
        return
    options = "DEFERRED" if connection.vendor == "sqlite" else "ISOLATION LEVEL REPEATABLE READ READ ONLY"
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN {options}")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


class UnixTime(Func):
    """A time as whole seconds, worked out by the database."""

    template = "CAST(EXTRACT(EPOCH FROM %(expressions)s) AS bigint)"
    output_field = BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        template = "CAST(strftime('%%%%s', %(expressions)s) AS integer)"
        return self.as_sql(compiler, connection, template=template, **context)


def plain_rows(rows: QuerySet[Any, Any]) -> list[tuple[Any, ...]]:
    """A `values_list` of numbers without Django's conversions, which take longer than the query."""
    with connection.cursor() as cursor:
        cursor.execute(*rows.query.sql_with_params())
        return list(cursor.fetchall())


def among(values: Iterable[str | int], kind: str) -> RawSQL:
    """For `__in`, as one parameter of that SQL type. The ORM would prepare each value by itself."""
    if connection.vendor == "sqlite":
        return RawSQL("SELECT value FROM json_each(%s)", [json.dumps(list(values))])
    return RawSQL(f"SELECT unnest(%s::{kind}[])", [list(values)])

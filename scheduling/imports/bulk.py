"""Inserts with no model instances, which cost ten times what the database does."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from time import gmtime, strftime
from typing import Any

from django.db import connection
from django.db.models import Max, Model

from accounts.base.units import HOUR, MINUTE

_ROWS_A_STATEMENT = 500
_CACHE_KB = 64 * 1024
_IN_THE_HOUR = [f"{second // MINUTE:02}:{second % MINUTE:02}" for second in range(HOUR)]


@contextmanager
def without_collecting() -> Iterator[None]:
    """A batch makes many small objects and no cycles. Looking for some would take a quarter of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def stamp(moment_s: int) -> str:
    """A time as both databases take it: Django's connections are in UTC."""
    return _hour(moment_s // HOUR) + _IN_THE_HOUR[moment_s % HOUR]


@lru_cache(maxsize=2**14)
def _hour(hour: int) -> str:
    return strftime("%Y-%m-%d %H:", gmtime(hour * HOUR))


def reserve_ids(model: type[Model], count: int) -> Sequence[int]:
    """For rows that this transaction will insert. On SQLite it is the only writer."""
    if connection.vendor == "sqlite":
        last = model._default_manager.aggregate(last=Max("pk", default=0))["last"]
        return range(last + 1, last + 1 + count)
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT array_agg(nextval(pg_get_serial_sequence(%s, 'id'))) FROM generate_series(1, %s)",
            [model._meta.db_table, count],
        )
        return cursor.fetchone()[0] or []


def insert(like: Model, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Add rows that differ from the unsaved `like` only in these columns."""
    same = {
        field.column: field.get_db_prep_save(getattr(like, field.attname), connection)
        for field in like._meta.concrete_fields
        if field.column not in columns and not field.primary_key
    }
    same = {column: value for column, value in same.items() if value is not None}
    quote = connection.ops.quote_name
    table = f"{quote(like._meta.db_table)} ({', '.join(quote(str(each)) for each in (*same, *columns))})"
    write = _insert_values if connection.vendor == "sqlite" else _copy
    with connection.cursor() as cursor, connection.wrap_database_errors:
        write(cursor, table, tuple(same.values()), rows)


def _insert_values(cursor: Any, table: str, same: tuple[Any, ...], rows: Sequence[Sequence[Any]]) -> None:
    cursor.execute(f"PRAGMA cache_size = -{_CACHE_KB}")  # A batch's pages must not spill before it commits.
    # `executemany` would give up the interpreter's lock at each row, and wait for it behind any busy thread.
    for at in range(0, len(rows), _ROWS_A_STATEMENT):
        some = rows[at : at + _ROWS_A_STATEMENT]
        values = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        # OR FAIL spares a journal for the statement: an error rolls back the whole transaction anyway.
        statement = f"INSERT OR FAIL INTO {table} SELECT {'?,' * len(same)} * FROM (VALUES {values})"
        cursor.connection.execute(statement, [*same, *chain.from_iterable(some)])


def _copy(cursor: Any, table: str, same: tuple[Any, ...], rows: Sequence[Sequence[Any]]) -> None:
    with cursor.copy(f"COPY {table} FROM STDIN") as copy:
        for row in rows:
            copy.write_row((*same, *row))

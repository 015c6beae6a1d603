"""A stored site in the first release's format, and its totals.

`python -m tests.operating.first_format` writes both. Never run it once that release is out: a later format
gets files of its own.
"""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

STORED = Path(__file__).with_name("first_format.sql.gz")
TOTALS = Path(__file__).with_name("first_format.json")
BY_ACCOUNT = """
    SELECT path, paid_by, SUM(mgpu_s), COUNT(DISTINCT job_id)
    FROM budgets_ledgerentry JOIN accounts_account ON account_id = accounts_account.id
    GROUP BY path, paid_by ORDER BY path, paid_by
"""


def unpack(home):
    home.mkdir()
    with closing(sqlite3.connect(home / "gpufund.sqlite3")) as database:
        database.executescript(gzip.decompress(STORED.read_bytes()).decode())


def totals_in(home):
    with closing(sqlite3.connect(home / "gpufund.sqlite3")) as database:
        return [list(row) for row in database.execute(BY_ACCOUNT)]


def _make_history():
    import time_machine

    from accounts.people import add_person
    from accounts.tree import find_account
    from budgets.pools import ensure_pool
    from budgets.shares.dated import set_shares
    from telemetry.totals import catch_up
    from tests.operating.history import live_through
    from tests.scheduling.lab import Lab

    with time_machine.travel(datetime(2025, 3, 3, 9, 20, tzinfo=UTC), tick=False) as traveller:
        olga, pool = add_person(actor=None, username="olga", is_operator=True), ensure_pool("default")
        shares = {"language": 60, "vision": 40}
        set_shares(actor=olga, pool=pool, shares=shares, reason="The first plan", create_accounts=True)
        lab = Lab(olga, pool, traveller)
        agent = lab.add_node()
        agent.process(live_through(lab, agent, *map(find_account, shares))).end("exited", 0)
        lab.settle()
        lab.submit(find_account("vision"))
        catch_up()


def _write():
    os.environ["DATABASE_URL"] = ""
    from django.conf import settings

    from gpufund.up import set_up_django

    set_up_django("tests.settings")
    _make_history()
    with closing(sqlite3.connect(settings.HOME / "gpufund.sqlite3")) as database:
        STORED.write_bytes(gzip.compress("\n".join(database.iterdump()).encode(), mtime=0))
    TOTALS.write_text(json.dumps(totals_in(settings.HOME)) + "\n")


if __name__ == "__main__":
    _write()

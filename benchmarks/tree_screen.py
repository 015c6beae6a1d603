"""How long the tree screen takes with 1,000 accounts: `python -m benchmarks.tree_screen`.

It uses a scratch SQLite database, or the empty one that DATABASE_URL names. It fails if the target is missed.
"""

import os
import sys
import time
from datetime import timedelta
from decimal import Decimal
from random import Random
from tempfile import TemporaryDirectory

import django
from django.core.management import call_command

from benchmarks.measure import best_s

TARGET_S = 0.5
CHANGES_IN_WINDOW = 20
STAYS, WAITING_JOBS, GPUS = 20_000, 5_000, 1_024


def fill() -> None:
    """10 divisions of 9 programmes of 10 projects, with use, a queue, a price and changes of share."""
    # Models can be imported only once Django is set up.
    import time_machine

    from accounts.base import clock
    from accounts.base.units import GPU, HOUR, WEEK
    from accounts.models import Account
    from accounts.people import add_person
    from budgets.capacity import record_capacity
    from budgets.costs.prices import set_price
    from budgets.ledger.entries import Stay, book
    from budgets.pools import ensure_pool
    from budgets.shares.dated import set_shares
    from scheduling.lifecycle.nodes import agent_cluster
    from scheduling.models import Job

    random, now = Random(1), clock.now()
    pool, operator = ensure_pool("default"), add_person(actor=None, username="operator", is_operator=True)
    paths = [f"division{d}" for d in range(10)]
    programmes = [f"{above}/programme{p}" for above in paths for p in range(9)]
    paths += programmes + [f"{above}/project{n}" for above in programmes for n in range(10)]
    terms = {"actor": operator, "pool": pool, "reason": "Benchmark"}
    with time_machine.travel(now - timedelta(weeks=2)):
        set_shares(shares=dict.fromkeys(paths, 10), create_accounts=True, **terms)
        record_capacity(pool=pool, at=clock.now(), installed_mgpu=GPUS * GPU, healthy_mgpu=GPUS * GPU)
        set_price(actor=operator, pool=pool, per_gpu_hour=Decimal("2.5"))
    for number in range(CHANGES_IN_WINDOW, 0, -1):
        with time_machine.travel(now - timedelta(weeks=1) * number / (CHANGES_IN_WINDOW + 1)):
            set_shares(shares={programmes[number]: 9}, **terms)
    accounts, cluster = list(Account.objects.all()), agent_cluster()
    for number in range(STAYS):
        end_s, whose = clock.to_seconds(now) - random.randrange(WEEK), random.choice(accounts).pk
        book(
            f"benchmark:{number}", Stay(pool.pk, whose, operator.pk, None, end_s - HOUR, end_s, 8 * GPU, True)
        )
    asked = {"pool": pool, "cluster": cluster, "person": operator, "mgpu": GPU, "min_runtime_s": HOUR}
    Job.objects.bulk_create(Job(account=random.choice(accounts), **asked) for _ in range(WAITING_JOBS))


def measure() -> float:
    from django.db import transaction
    from django.test import Client

    from accounts.models import Person

    with transaction.atomic():
        fill()
    client = Client()
    client.force_login(Person.objects.get())

    def open_screen() -> None:
        if (rows := client.get("/admin/allocate/").text.count("data-path")) != 1000:
            sys.exit(f"The screen shows {rows} accounts.")

    print(f"Tree screen, this process's CPU time: {best_s(open_screen) * 1000:.0f} ms")
    return best_s(open_screen, clock=time.perf_counter)


if __name__ == "__main__":
    with TemporaryDirectory() as home:
        os.environ.update(GPUFUND_HOME=home, DJANGO_SETTINGS_MODULE="gpufund.settings")
        django.setup()
        call_command("migrate", verbosity=0)
        seconds = measure()
    print(
        f"Tree screen, by the wall clock: {seconds * 1000:.0f} ms; the target is under {TARGET_S * 1000:.0f}"
    )
    sys.exit(seconds >= TARGET_S)

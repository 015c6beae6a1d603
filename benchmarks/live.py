"""The live service on the empty database that the environment names. Prints its figures as JSON.

Times are by the wall clock, because PostgreSQL does its part in another process.
"""

import json
import sys
import time
from collections.abc import Callable

import django
import time_machine
from django.core.management import call_command
from django.db import transaction

from benchmarks.measure import best_s


def measure(scale: float) -> dict[str, float]:
    # Models can be imported only once Django is set up.
    from benchmarks.site import Site
    from budgets.models import LedgerEntry
    from scheduling.scheduler.passes import run_pass
    from scheduling.scheduler.waiting import KeptQueue

    site = Site(scale)

    def busy_pass() -> None:
        with transaction.atomic():
            run_pass(site.pool)
            transaction.set_rollback(True)

    figures = {"ledger entries": LedgerEntry.objects.count(), "busy pass": _wall_s(busy_pass)}
    kept = KeptQueue()
    run_pass(site.pool, kept)
    figures["pass at rest"] = _wall_s(lambda: run_pass(site.pool, kept))
    return figures | _requests()


def _requests() -> dict[str, float]:
    from rest_framework.test import APIClient

    from accounts.models import Person
    from scheduling.models import Job

    client = APIClient()
    client.force_authenticate(Person.objects.get(username="u1"))
    job = {"gpus": 8, "account": "d0/p1", "command": ["train"], "directory": "/"}
    waiting = Job.objects.filter(state=Job.State.QUEUED, runs=None, promises=None).latest("id")

    def answer(route: str, body: object = None) -> None:
        response = client.post(f"/api/v1/{route}", body) if body else client.get(f"/api/v1/{route}")
        if response.status_code >= 300:
            sys.exit(f"{route} failed: {response.content!r}")

    return {
        "submit": _wall_s(lambda: answer("jobs/", job)),
        "submit --dry-run": _wall_s(lambda: answer("jobs/dry-run/", job)),
        "queue": _wall_s(lambda: answer("queue/")),
        "why": _wall_s(lambda: answer(f"jobs/{waiting.pk}/why/")),
    }


def _wall_s(work: Callable[[], object]) -> float:
    return best_s(work, clock=time.perf_counter)


if __name__ == "__main__":
    django.setup()
    call_command("migrate", verbosity=0)
    with time_machine.travel(time.time(), tick=False):
        print(json.dumps(measure(float(sys.argv[1]))))

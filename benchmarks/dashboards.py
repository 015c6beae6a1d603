"""Times every dashboard with 4,096 GPUs, 1,000 accounts and 90 days: `python -m benchmarks.dashboards`.

DATABASE_URL names an empty PostgreSQL database. The last two days are stored in full and totalled by the
real code, and their totals are repeated over 180 days, so that the previous period is full too. The one page
that reads the ledger and the roll-ups themselves is a person's, so that person has all 90 days in full.
"""

import os
import sys
import time
from datetime import timedelta
from functools import partial
from tempfile import TemporaryDirectory

import django
from django.core.management import call_command

from benchmarks.measure import best_s, print_header, print_row

TARGET_S = 1
DAYS, FULL_DAYS = 90, 2
PAGES = (
    "/dashboards/?",
    "/dashboards/accounts/?",
    "/dashboards/accounts/?account=division0&",
    "/dashboards/accounts/?person=person0&",
    "/dashboards/map/?",
    "/dashboards/buy/?",
    "/dashboards/review/?",
    "/api/v1/dashboards/people/csv/?",
    "/metrics?",
)


def fill() -> float:
    """Returns the seconds that it takes to total a day."""
    # Models can be imported only once Django is set up.
    from django.db import connection

    from accounts.base import clock
    from benchmarks.dashboard_site import HEAVY_LANES, Site, repeat_totals
    from budgets.periods import midnight
    from telemetry.totals import catch_up
    from telemetry.totals.day import total_day
    from telemetry.totals.setting import Setting

    now = clock.now()
    start = midnight(now.date() - timedelta(days=FULL_DAYS))
    site = Site(start)
    site.add_history(start, now)
    site.add_present()
    connection.cursor().execute("ANALYZE")
    catch_up()
    repeat_totals(start, 2 * DAYS)
    site.add_history(start - timedelta(days=DAYS), start, HEAVY_LANES)
    connection.cursor().execute("VACUUM ANALYZE")
    one_day = partial(total_day, Setting(site.pool), now.date() - timedelta(days=1), now)
    return best_s(one_day, of=1, clock=time.perf_counter)


def measure() -> list[float]:
    from django.test import Client

    from accounts.base import clock
    from accounts.models import Person
    from accounts.tokens import issue_token

    operator = Person.objects.get(is_operator=True)
    client = Client(headers={"Authorization": f"Bearer {issue_token(actor=None, person=operator)}"})
    client.force_login(operator)
    period = f"from={clock.now().date() - timedelta(days=DAYS - 1)}"

    def fetch(path: str) -> None:
        if (status := client.get(path + period).status_code) != 200:
            sys.exit(f"{path} answered {status}.")

    times = []
    for path in PAGES:
        times.append(best_s(partial(fetch, path), of=3, clock=time.perf_counter))
        print_row(f"`{path[:-1]}`", f"{times[-1] * 1000:,.0f} ms", f"< {TARGET_S} s")
    return times


if __name__ == "__main__":
    if not os.environ.get("DATABASE_URL", "").startswith("postgres"):
        sys.exit("Set DATABASE_URL to an empty PostgreSQL database.")
    with TemporaryDirectory() as home:
        os.environ.update(
            GPUFUND_HOME=home, GPUFUND_TIME_ZONE="UTC", DJANGO_SETTINGS_MODULE="gpufund.settings"
        )
        django.setup()
        call_command("migrate", verbosity=0)
        day_s = fill()
        print_header(f"4,096 GPUs, {DAYS} days", "Measured", "Target")
        print_row("Totalling one day, in the background", f"{day_s * 1000:,.0f} ms", "")
        sys.exit(max(measure()) >= TARGET_S)

"""What every dashboard has: its tabs, the choice of what to show, and the cards that hold its sheets."""

from datetime import date, timedelta
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.db.models import Max
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from accounts.base import clock
from accounts.base.errors import Refused
from accounts.models import Person
from budgets.models import Pool
from gpufund.pages.dashboards import plotly_script
from scheduling.imports.spans import caveats
from telemetry.dashboards.figures import Figures
from telemetry.dashboards.scope import Scope, choose_scope
from telemetry.dashboards.sheets import SHEETS
from telemetry.models.totals import PoolDay

TABS = {
    "dashboards": "Overview",
    "dashboard-accounts": "Accounts",
    "dashboard-map": "Live map",
    "dashboard-buy": "Should we buy more?",
    "dashboard-review": "Monthly review",
}
SHORTCUT_DAYS = (7, 28, 90)


class Card(NamedTuple):
    name: str
    title: str
    rows: list[dict[str, Any]]
    csv_url: str

    @property
    def data_id(self) -> str:
        return f"data-{self.name}"


def scope_of(request: HttpRequest, viewer: Person, **fixed: Any) -> Scope:
    typed = {key: request.GET.get(key, "").strip() for key in ("from", "through", "pool", "account")}
    days = {"first": _day(typed.pop("from")), "last": _day(typed.pop("through"))}
    return choose_scope(viewer=viewer, **days | typed | fixed)


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise Refused(f"{text[:40]!r} is not a day. Write it like 2030-03-31.") from None


def query_of(scope: Scope, **changes: object) -> str:
    terms = {"from": scope.first, "through": scope.last, "pool": scope.pool, "account": scope.account}
    return urlencode({key: value for key, value in (terms | changes).items() if value})


def cards(figures: Figures, *names: str) -> dict[str, Card]:
    query = query_of(figures.scope, person=figures.scope.person and figures.scope.person.username)
    return {
        name: Card(
            name,
            SHEETS[name].title,
            SHEETS[name].rows(figures),
            f"{reverse('sheet-csv', args=[name])}?{query}",
        )
        for name in names
    }


def show(request: HttpRequest, template: str, scope: Scope, context: dict[str, Any]) -> HttpResponse:
    today = timezone.localdate(clock.now())
    kept = request.GET.copy()
    for key in kept.keys() - {"from", "through", "pool", "account"}:
        del kept[key]
    frame = {
        "scope": scope,
        "subject": scope.account or ("The whole organisation" if scope.sees_all else "Your accounts"),
        "query": query_of(scope, account=None),
        "tabs": [(label, reverse(name), f"?{kept.urlencode()}" * bool(kept)) for name, label in TABS.items()],
        "pools": list(Pool.objects.values_list("name", flat=True)),
        "today": today.isoformat(),
        "shortcuts": [(days, (today - timedelta(days=days - 1)).isoformat()) for days in SHORTCUT_DAYS],
        "as_of": scope.of_pool(PoolDay).aggregate(latest=Max("until"))["latest"],
        "caveats": caveats(scope.pool, scope.start, scope.end),
        "plotly_version": plotly_script.version(),
    }
    return render(request, f"dashboards/{template}.html", frame | context)

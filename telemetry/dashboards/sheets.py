"""Every sheet by its name, which is the same on the pages, in the API and in a CSV file's name."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from accounts.base.errors import unknown
from telemetry.dashboards import breakdown, live, pyramid, queues
from telemetry.dashboards.breakdown import Row
from telemetry.dashboards.figures import Figures
from telemetry.dashboards.impact import Impact
from telemetry.dashboards.sums import Use

_USE, _IMPACT = breakdown.use_columns(Use()), breakdown.impact_columns(Impact())


class Sheet(NamedTuple):
    title: str
    columns: Sequence[str]
    read: Callable[[Figures], Iterable[Any]]

    def rows(self, figures: Figures) -> list[Row]:
        return [row if isinstance(row, dict) else row._asdict() for row in self.read(figures)]


SHEETS = {
    "pyramid": Sheet("The pyramid", pyramid.Level._fields, pyramid.pyramid),
    "trend": Sheet("Day by day", pyramid.TrendDay._fields, pyramid.trend),
    "time": Sheet("Where every installed GPU-hour went", pyramid.Destination._fields, pyramid.destinations),
    "demand": Sheet("Demand ÷ supply", pyramid.DemandDay._fields, pyramid.demand),
    "waits": Sheet("Waits by job size", queues.Wait._fields, queues.waits),
    "accounts": Sheet("Delivered against owed", ["account", *_IMPACT, *_USE], breakdown.accounts),
    "weeks": Sheet("Delivered, week by week", breakdown.Week._fields, breakdown.weeks),
    "standings": Sheet("Standing over time", breakdown.Standing._fields, breakdown.standings),
    "use": Sheet("Time held", ["day", *_USE], breakdown.use),
    "people": Sheet("People", ["person", *_USE], breakdown.people),
    "jobs": Sheet("Largest jobs", ["job", "name", "account", "state", "gpus", *_USE], breakdown.jobs),
    "outcomes": Sheet("Recorded outcomes", breakdown.Result._fields, breakdown.outcomes),
    "gpus": Sheet("Live map", live.Gpu._fields, live.gpus),
}


def find_sheet(name: str) -> Sheet:
    if name not in SHEETS:
        raise unknown("sheet", name[:100], SHEETS, f"The sheets are {', '.join(SHEETS)}.")
    return SHEETS[name]

"""The way down: accounts, people and jobs, with what they held, lost, cost and produced."""

from collections import defaultdict
from datetime import date, timedelta
from typing import Any, NamedTuple

from django.db.models import Q, Sum

from accounts.base import clock
from accounts.base.clock import to_seconds
from accounts.base.sql import consistent_read
from accounts.base.units import GPU
from accounts.models import Person
from budgets.costs.spending import read_pieces
from budgets.models import LedgerEntry, Pool
from budgets.models.grants import Outcome
from scheduling.lifecycle.metering import tails
from scheduling.models import Job, Run
from telemetry.dashboards.figures import Figures
from telemetry.dashboards.impact import Impact, impact_by
from telemetry.dashboards.scope import Scope
from telemetry.dashboards.sums import Use, cents, hours, ratio, total_use, use_by
from telemetry.models.totals import AccountDay
from telemetry.totals.activity import activity_by_job
from telemetry.totals.holdings import job_totals
from telemetry.totals.waits import losses

MOST_JOBS, MOST_STANDINGS = 50, 8
MOVED = "(since moved)"
Row = dict[str, Any]


class Week(NamedTuple):
    week: date
    owed_gpu_hours: float
    delivered_gpu_hours: float
    impact: float | None


class Standing(NamedTuple):
    day: date
    account: str
    pool: str
    standing: float


class Result(NamedTuple):
    date: date
    account: str
    kind: str
    title: str
    url: str


def use_columns(use: Use) -> Row:
    return {
        "held_gpu_hours": hours(use.held_mgpu_s),
        "funded_gpu_hours": hours(use.charged_mgpu_s),
        "unprotected_gpu_hours": hours(use.uncharged_mgpu_s),
        "utilisation": ratio(use.busy_mgpu_s, use.sampled_mgpu_s),
        "coverage": ratio(use.sampled_mgpu_s, use.held_mgpu_s),
        "idle_gpu_hours": hours(use.idle_mgpu_s) if use.sampled_mgpu_s else None,
        "lost_gpu_hours": hours(use.lost_mgpu_s),
        "preemptions": use.preemptions,
        "cost": cents(use.cost),
        "idle_cost": cents(use.idle_cost),
    }


def impact_columns(impact: Impact) -> Row:
    return {
        "owed_gpu_hours": hours(impact.owed_mgpu_s),
        "delivered_gpu_hours": hours(impact.delivered_mgpu_s),
        "impact": ratio(impact.delivered_mgpu_s, impact.owed_mgpu_s),
    }


def accounts(figures: Figures) -> list[Row]:
    """Those one step down, each with all below it. The chosen account's row is for its own jobs alone."""
    scope, uses = figures.scope, defaultdict[int, list[Use]](list)
    by_lineage = use_by(scope, "lineage")
    branch = {each: _branch(scope, each) for each in {*by_lineage, *(s.lineage for s in figures.settlements)}}
    for lineage, use in by_lineage.items():
        uses[branch[lineage]].append(use)
    impacts = impact_by(lambda each: branch[each.lineage], figures.settlements)
    rows = [
        {"account": scope.reach.get(key, MOVED)}
        | impact_columns(impacts[key])
        | use_columns(total_use(uses[key]))
        for key in {*uses, *impacts}
    ]
    return sorted(rows, key=lambda row: (-row["held_gpu_hours"], row["account"]))


def _branch(scope: Scope, lineage: str) -> int:
    line = [int(each) for each in lineage.strip("/").split("/")]
    if scope.account:
        return line[min(line.index(scope.account.pk) + 1, len(line) - 1)]
    return next((each for each in line if each in scope.reach), line[0])


def people(figures: Figures) -> list[Row]:
    names = dict(Person.objects.values_list("pk", "username"))
    rows = [{"person": names[key]} | use_columns(use) for key, use in use_by(figures.scope, "person").items()]
    return sorted(rows, key=lambda row: (-row["held_gpu_hours"], row["person"]))


def use(figures: Figures) -> list[Row]:
    """Days before the first on record have no row."""
    since = min(
        [*figures.use_days, *(day for day, sums in figures.pool_days.items() if sums)], default=date.max
    )
    days = [day for day in figures.scope.days if day >= since]
    return [{"day": day} | use_columns(figures.use_days.get(day, Use())) for day in days]


def weeks(figures: Figures) -> list[Week]:
    return [
        Week(figures.scope.first + timedelta(weeks=week), **impact_columns(impact))
        for week, impact in sorted(figures.weeks.items())
        if impact.owed_mgpu_s
    ]


def standings(figures: Figures) -> list[Standing]:
    """As each day ended, without pledges: the chosen account's, and those of its largest branches."""
    scope, pools = figures.scope, dict(Pool.objects.values_list("pk", "name"))
    owed = impact_by(lambda each: each.lineage, figures.settlements)
    sizes = dict.fromkeys(scope.branches, 0)
    for lineage, impact in owed.items():
        if (branch := _branch(scope, lineage)) in sizes:
            sizes[branch] += impact.owed_mgpu_s
    largest = sorted(sizes, key=lambda key: (-sizes[key], key))
    chosen = ([scope.account.pk, *largest] if scope.account else largest)[:MOST_STANDINGS]
    rows = scope.of_pool(AccountDay).filter(account__in=chosen)
    return sorted(
        Standing(day, scope.reach[account], pools[pool], round(standing, 4))
        for day, account, pool, standing in rows.values_list("day", "account", "pool", "standing")
        if standing is not None
    )


def jobs(figures: Figures) -> list[Row]:
    """The chosen person's largest jobs. With no person there are none."""
    scope = figures.scope
    if scope.person is None:
        return []
    entries = scope.in_pool(LedgerEntry.objects.filter(person=scope.person, account__in=scope.accounts()))
    entries = entries.filter(end_s__gt=to_seconds(scope.start), start_s__lt=to_seconds(scope.end))
    booked = entries.values_list("job_id").annotate(held=Sum("mgpu_s")).order_by("-held", "job_id")
    own = scope.in_pool(Job.objects.filter(person=scope.person, account__in=scope.accounts()))
    wanted = Q(pk__in=[job for job, _ in booked[:MOST_JOBS] if job]) | Q(state=Job.State.RUNNING)
    found = own.filter(wanted).select_related("account", "pool").in_bulk()
    with consistent_read():
        open_stays = [each for each in tails(clock.now(), scope.pool) if each.job_id in found]
        where = Q(job_id__in=found)
        pieces = read_pieces(start=scope.start, end=scope.end, where=where, tails=open_stays, detailed=True)
    lost = _losses(scope, found)
    rows: list[Row] = [
        {
            "job": key,
            "name": found[key].name,
            "account": found[key].account.path,
            "state": found[key].state,
            "gpus": found[key].mgpu / GPU,
        }
        | use_columns(total_use([Use.of_job(total), *lost[key]]))
        for key, total in job_totals(pieces, activity_by_job(Q(job__in=list(found)), scope.start, scope.end))
    ]
    return sorted(rows, key=lambda row: (-row["held_gpu_hours"], row["job"]))[:MOST_JOBS]


def _losses(scope: Scope, found: dict[int, Job]) -> defaultdict[int, list[Use]]:
    lost: defaultdict[int, list[Use]] = defaultdict(list)
    for pool in {job.pool for job in found.values()}:
        runs = Run.objects.filter(job__in=list(found), pool=pool)
        for loss in losses(runs, scope.start, scope.end, pool.rules.restart_cost_s):
            lost[loss.job_id].append(Use(lost_mgpu_s=loss.mgpu_s, preemptions=1))
    return lost


def outcomes(figures: Figures) -> list[Result]:
    scope = figures.scope
    rows = Outcome.objects.filter(account__in=scope.accounts(), date__range=(scope.first, scope.last))
    return [Result(*row) for row in rows.values_list("date", "account__path", "kind", "title", "url")]

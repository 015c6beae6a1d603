"""A pool's queue: who waits and why, who runs, and the lags that set the order."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from accounts.base import clock
from accounts.models import Person
from accounts.pages import page
from budgets.models import Pool
from budgets.pools import find_pool
from gpufund.pages.work.rows import Row
from scheduling import policy
from scheduling.api.job_serializers import shown_jobs
from scheduling.reports.queue import WaitingJobs, with_gpus
from scheduling.reports.runway import Runway, runways
from scheduling.scheduler.snapshot_cache import borrowed_snapshot

PAGE_SIZE = 20
MOST_STANDINGS = 20


class Waiting(NamedTuple):
    row: Row
    position: int | None
    """None for a job that is set aside, and so has no turn yet."""
    standing: float | None
    reasons: list[str]
    lag_s: int | None = None

    @property
    def gist(self) -> str:
        return self.reasons[0]


class Contender(NamedTuple):
    runway: Runway
    held_mgpu: int
    waiting_mgpu: int


@page
def queue(request: HttpRequest, person: Person) -> HttpResponse:
    pools = list(Pool.objects.all())
    pool = pools[0] if pools and not request.GET.get("pool") else find_pool(request.GET.get("pool"))
    with borrowed_snapshot(pool) as snapshot:
        lineup: Any = WaitingJobs(pool, snapshot)
        waiting = Paginator(lineup, PAGE_SIZE).get_page(request.GET.get("page"))
        accounts = {job: snapshot.queue.jobs[job].account for job, position in waiting if position}
        reasons = policy.explain_waits(snapshot, accounts)
        wanted = Counter({account: snapshot.queue.asked_mgpu(account) for account in snapshot.queue.by_needs})
    held: Counter[int] = Counter()
    for run in snapshot.holdings.runs.values():
        held[run.job.account] += run.job.needs.mgpu + run.extra_mgpu + run.leaving_mgpu
    running = Paginator(sorted(with_gpus(snapshot), reverse=True), PAGE_SIZE).get_page(
        request.GET.get("running")
    )
    now = clock.now()
    rows = {job.pk: Row(job, now) for job in shown_jobs().filter(pk__in=[*dict(waiting), *running])}
    standings = _standings(snapshot, held | wanted)
    listed = runways(pool, snapshot, [*standings][:MOST_STANDINGS])

    def describe(job: int, position: int | None) -> Waiting:
        if not position:
            return Waiting(rows[job], None, None, [])
        figures = standings[accounts[job]]
        return Waiting(rows[job], position, figures.standing, reasons[job], figures.lag_s)

    context = {
        "title": "Queue",
        "pool": pool,
        "pools": pools,
        "page": waiting,
        "waiting": [describe(*place) for place in waiting],
        "running_page": running,
        "running": [rows[job] for job in running],
        "contenders": [Contender(runway, held[each], wanted[each]) for each, runway in listed.items()],
        "unlisted": len(standings) - len(listed),
        "healthy_mgpu": snapshot.holdings.layout.healthy_mgpu,
        "held_mgpu": held.total(),
        "waiting_mgpu": wanted.total(),
        "is_simulated": pool.nodes.filter(simulated=True, retired_at=None).exists(),
    }
    return render(request, "work/queue.html", context)


def _standings(snapshot: policy.Snapshot, accounts: Iterable[int]) -> dict[int, policy.Standing]:
    """The furthest behind first. Everyone may see those of the accounts that contend, as in `gpufund why`."""
    figures = policy.standings(snapshot)
    found = [(account, figures[snapshot.tree.leaf[account]]) for account in sorted(accounts)]
    return dict(
        sorted(found, key=lambda each: (each[1].lag_s is None, -(each[1].lag_s or 0) - each[1].credit_s))
    )

"""One live pass: take a snapshot, plan outside any transaction, and apply the plan whole or not at all."""

from datetime import datetime

from django.db import transaction
from django.db.models import F, Min

from accounts.base import clock
from accounts.base.clock import from_seconds, to_seconds
from accounts.base.errors import Conflict
from budgets.models import Pool
from budgets.models.costs import Cap
from budgets.models.pools import LastPass
from budgets.pools import lock_pool
from scheduling import policy
from scheduling.lifecycle.eligibility import is_managed
from scheduling.lifecycle.metering import next_grant_change
from scheduling.models import Job, Run
from scheduling.scheduler.applying import NotWaiting, apply_plan, apply_what_fits
from scheduling.scheduler.gates import open_gates
from scheduling.scheduler.holds import Holds, explain_hold
from scheduling.scheduler.lags import FRESH_FOR_S, read_lags, store_lags, with_fresh_lags
from scheduling.scheduler.snapshots import take_snapshot
from scheduling.scheduler.waiting import KeptQueue

MOST_LOST_PASSES = 2
"""After writes have outdated this many plans in a row, the next is made under the pool's lock."""


def run_pass(pool: Pool, kept: KeptQueue | None = None) -> datetime | None:
    """Returns when the next pass is due even if nothing happens meanwhile."""
    if not is_managed(pool):
        return None
    open_gates()
    kept = kept or KeptQueue()
    for _ in range(MOST_LOST_PASSES):
        try:
            return _plan_and_apply(pool, kept)
        except Conflict as conflict:
            LastPass.objects.filter(pool=pool).update(lost=F("lost") + 1)
            if isinstance(conflict, NotWaiting):
                kept.forget()
    with transaction.atomic():
        lock_pool(pool)
        return _plan_and_apply(pool, kept)


def _plan_and_apply(pool: Pool, kept: KeptQueue) -> datetime | None:
    snapshot = with_fresh_lags(pool, take_snapshot(pool, kept=kept))
    plan = policy.plan(snapshot)
    now = from_seconds(snapshot.now)
    if plan:
        apply_what_fits(pool, plan, version=pool.version)
    store_lags(pool, snapshot, plan.lags)
    moments = [
        plan.review_at and from_seconds(plan.review_at),
        pool.shares.filter(starts_at__gt=now).aggregate(first=Min("starts_at"))["first"],
        pool.jobs.filter(state=Job.State.QUEUED, gate="", retry_at__gt=now).aggregate(first=Min("retry_at"))[
            "first"
        ],
        next_grant_change(pool, snapshot),
        Cap.objects.filter(held_until__gt=now).aggregate(first=Min("held_until"))["first"],
    ]
    return min(filter(None, moments), default=None)


def follow_watched_pools() -> None:
    """No pass keeps the lags of a pool that gpufund only watches."""
    for pool in Pool.objects.all():
        if not is_managed(pool) and to_seconds(clock.now()) - read_lags(pool).at > FRESH_FOR_S:
            snapshot = with_fresh_lags(pool, take_snapshot(pool, with_queue=False))
            store_lags(pool, snapshot, snapshot.lags)


def stop_charging_held_runs() -> None:
    """Under a hard cap that is reached, a run goes on unprotected and free once its protection is over."""
    for pool in Pool.objects.all() if Holds(clock.now()) else ():
        if _held_runs(pool):
            with transaction.atomic():
                lock_pool(pool)
                apply_plan(pool, policy.Plan(funding=_held_runs(pool)), version=pool.version)


def _held_runs(pool: Pool) -> list[policy.Funding]:
    now = clock.now()
    holds = Holds(now)
    runs = pool.runs.filter(end=None, phase=Run.Phase.ACTIVE, wanted=Run.Wanted.RUN)
    rows = runs.exclude(protected_until__gt=now).values_list("job", "job__account", "job__person", "funding")
    return [
        policy.Funding(job, False, f"Now unprotected and free of charge, as {explain_hold(cap)}.")
        for job, account, person, funding in rows
        if funding[-1][1] and (cap := holds.on(account, person))
    ]

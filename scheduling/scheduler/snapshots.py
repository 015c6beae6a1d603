"""Reads one pool into the policy's types."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from django.db.models import F, Q, Sum
from django.db.models.functions import Coalesce
from django.utils.timezone import localtime

from accounts.base import clock
from accounts.base.clock import to_seconds
from accounts.base.sql import UnixTime, consistent_read
from budgets.hours import week_start
from budgets.ledger.window import read_window
from budgets.models import Pool
from budgets.rules import Rules
from scheduling import policy
from scheduling.lifecycle.devices import Role, instance_label
from scheduling.lifecycle.metering import tails
from scheduling.models import Allocation, Device, Job, Promise, Run
from scheduling.models.jobs import HABIT_FIELDS, known_habits
from scheduling.scheduler.holds import Holds
from scheduling.scheduler.lags import read_lags
from scheduling.scheduler.lending import read_loans
from scheduling.scheduler.waiting import KeptQueue, read_jobs, waiting_jobs


def take_snapshot(pool: Pool, *, with_queue: bool = True, kept: KeptQueue | None = None) -> policy.Snapshot:
    """The pool now. `pool` is refreshed, so that its version is the snapshot's.

    Standings need only the jobs that have a run or a promise, which are far fewer than the queue may be.
    """
    with consistent_read():
        pool.refresh_from_db()
        now, rules = clock.now(), pool.rules
        jobs = _read_placed_jobs(pool)
        runs = _read_runs(pool, jobs, to_seconds(now))
        window = read_window(pool, now, tails(now, pool))
        loans, promises = read_loans(pool, now), _read_promises(pool, jobs)
        nodes = _read_nodes(pool, loans, with_vacated=any(run.job.needs.most_mgpu for run in runs))
        lane_use, lags = _read_lane_use(pool, rules, now), read_lags(pool)
        if holds := Holds(now):
            runs, promises = holds.apply(runs, promises)
        running, promised = {run.job.id for run in runs}, {each.job.id: each.job for each in promises}
        if with_queue:
            waiting = waiting_jobs(pool, now).exclude(holds.keep_out(promised))
            guests = {loan.guest for loan in loans if loan.guest}
            queue = (kept or KeptQueue()).read(pool, waiting, running | guests, promised)
        else:
            queue = policy.Queue(job for job in promised.values() if job.id not in running)
    return policy.Snapshot(
        now=to_seconds(now),
        rules=rules,
        tree=window.tree,
        balances=window.balances,
        holdings=policy.Holdings(nodes, runs, to_seconds(now)),
        queue=queue,
        promises=promises,
        member_use=window.member_use,
        lane_use=lane_use,
        week_began=week_start(localtime(now)),
        loans=loans,
        lags=lags,
    )


def as_asked(job: Job, barred: frozenset[int] = frozenset()) -> policy.Job:
    """A job that has not run, and need not be saved."""
    asked = (job.mgpu, job.min_runtime_s, job.resumable, job.cpus, job.memory_mb)
    needs = policy.Needs(*asked, job.nodes == 1, barred, most_mgpu=job.most_mgpu)
    submitted = to_seconds(job.submitted_at)
    return policy.Job(
        job.pk or 0,
        job.account_id,
        job.person_id,
        submitted,
        needs,
        job.time_limit_s,
        job.priority,
        job.interactive,
        job.known_saves_every_s or 0,
        job.known_restart_s,
        job.priority_confirmed,
    )


def _read_nodes(pool: Pool, loans: list[policy.Loan], *, with_vacated: bool) -> list[policy.Node]:
    """A GPU that only a departing guest is on cannot be given out, like one that is blocked."""
    installed = Q(devices__installed=True)
    closed = Q(devices__blocked__gt="") | Q(devices__in=[loan.device for loan in loans if loan.guest])
    rows = (
        pool.nodes.filter(retired_at=None, measured_only=False)
        .annotate(
            mgpu=Sum("devices__mgpu", filter=installed, default=0),
            closed_mgpu=Sum("devices__mgpu", filter=installed & closed & Q(devices__held_mgpu=0), default=0),
            empty_by=UnixTime(Coalesce("faulty_since", "drain_by")),
            vacated=UnixTime("vacated_at"),
        )
        .filter(mgpu__gt=0)
        .order_by("id")
        .values_list(
            *("id", "name", "mgpu", "cpus", "memory_mb", "rack"),
            *("closed_mgpu", "silent_since", "empty_by", "vacated"),
        )
    )
    instances, closed_cards = _read_instances(pool), _read_closed_cards(pool)
    return [
        policy.Node(
            *(pk, name, mgpu, cpus, memory_mb, rack),
            down_mgpu=mgpu if silent else closed_mgpu,
            drain_by=empty_by,
            instances=tuple(instances[pk]),
            vacated=vacated if with_vacated else None,
            closed_cards=frozenset(closed_cards[pk]),
        )
        for pk, name, mgpu, cpus, memory_mb, rack, closed_mgpu, silent, empty_by, vacated in rows
    ]


def _read_instances(pool: Pool) -> defaultdict[int, list[tuple[int, int]]]:
    usable = Device.objects.filter(
        Q(blocked="") | Q(held_mgpu__gt=0), node__pool=pool, installed=True, mig=True
    )
    instances = defaultdict(list)
    for node, device, mgpu in usable.values_list("node", "id", "mgpu"):
        instances[node].append((instance_label(device), mgpu))
    return instances


def _read_closed_cards(pool: Pool) -> defaultdict[int, list[int]]:
    """By node: the shared cards that take no more fractions, though some are still on them."""
    unusable = Q(device__installed=False) | Q(device__blocked__gt="")
    cards = defaultdict(list)
    for node, card in Allocation.objects.filter(unusable, held=True, card__gt=0, node__pool=pool).values_list(
        "node", "card"
    ):
        cards[node].append(card)
    return cards


def _read_placed_jobs(pool: Pool) -> dict[int, policy.Job]:
    """The jobs that have a run or a promise."""
    promised = pool.promises.filter(state=Promise.State.OPEN).values("job").order_by()
    placed = promised.union(pool.runs.filter(end=None, host=None).values("job").order_by())
    return read_jobs(pool, Job.objects.filter(pk__in=placed))


def _read_runs(pool: Pool, jobs: Mapping[int, policy.Job], now_s: int) -> list[policy.Run]:
    """The open runs, but for guests. One that is pending counts as started now."""
    (slots, extras), preempted = _read_slots(pool), _read_preemptions(pool)
    times = (UnixTime("start"), UnixTime("protected_until"), UnixTime("saved_at"))
    terms = ("protected_s", "funding", "wanted", "stop_reason", "stopped_for")
    habits = [f"job__{name}" for name in ("checkpoint_dir", "outside_id", *HABIT_FIELDS)]
    rows = pool.runs.filter(end=None, host=None).order_by()
    runs = []
    for job, next_mgpu, shrinks_for, *row in sorted(
        rows.values_list("job", "next_extra_mgpu", "shrinks_for", *times, *terms, *habits)
    ):
        start, until, saved, protected_s, funding, wanted, stop_reason, stopped_for, *row = row
        checkpoint_dir, outside_id, *known = row
        started, watched = start or now_s, checkpoint_dir and not outside_id  # Only an agent sees saves.
        saves_when_warned = known_habits(*known)[0] == 0
        extra_mgpu = extras[job] if next_mgpu is None else next_mgpu
        runs.append(
            policy.Run(
                jobs[job],
                tuple(slots[job]),
                started,
                protected_until=until or started + protected_s,
                charged=funding[-1][1],
                stopping=wanted == Run.Wanted.STOP and stop_reason != Run.Outcome.RESIZED,
                stopping_for=stopped_for,
                saved=None if saves_when_warned else saved or (started if watched else None),
                extra_mgpu=extra_mgpu,
                leaving_mgpu=extras[job] - extra_mgpu,
                leaving_for=shrinks_for,
                preempted=tuple(preempted[job]),
            )
        )
    return runs


def _read_preemptions(pool: Pool) -> defaultdict[int, list[int]]:
    """When the jobs that have an open run were preempted before."""
    resumed = pool.runs.filter(end=None, number__gt=1).values("job")
    earlier = Run.objects.filter(job__in=resumed, outcome=Run.Outcome.PREEMPTED)
    moments = defaultdict(list)
    for job, end in earlier.values_list("job", UnixTime("end")):
        moments[job].append(end)
    return moments


def _read_slots(pool: Pool) -> tuple[dict[int, list[policy.Slot]], Counter[int]]:
    """By job: its slots, and all that it holds beyond them."""
    held = Allocation.objects.filter(held=True, run__pool=pool, run__end=None, run__host=None)
    places = held.values_list("run__job", "role", "card", "node").order_by("run__job", "node")
    slots: dict[int, list[policy.Slot]] = defaultdict(list)
    extras: Counter[int] = Counter()
    for job, role, card, node, mgpu, cpus, memory_mb in places.annotate(
        Sum("mgpu"), Sum("cpus"), Sum("memory_mb")
    ):
        if role == Role.BASE:
            slots[job].append(policy.Slot(node, mgpu, cpus, memory_mb, card))
        else:
            extras[job] += mgpu
    return slots, extras


def _read_promises(pool: Pool, jobs: Mapping[int, policy.Job]) -> list[policy.Promise]:
    times = (UnixTime("made_at"), UnixTime("due_at"), UnixTime("start_by"))
    rows = pool.promises.filter(state=Promise.State.OPEN).values_list(
        "job", "slots", *times, "funded", "clearing"
    )
    return [
        policy.Promise(jobs[job], tuple([policy.Slot(*slot) for slot in slots]), *terms)
        for job, slots, *terms in rows
    ]


def _read_lane_use(pool: Pool, rules: Rules, now: datetime) -> Counter[int]:
    since = now - timedelta(seconds=policy.LANE_WINDOW_S)
    runs = Run.objects.filter(
        Q(pool=pool, end__gt=since) | Q(pool=pool, end=None),
        job__time_limit_s__lte=rules.quick_limit_s,
        protected_s__gt=0,
    )
    use: Counter[int] = Counter()
    rows = runs.order_by().values_list("job__account", F("mgpu") - F("extra_mgpu"), "start", "end")
    for account, mgpu, start, end in rows:
        if start:
            use[account] += mgpu * (to_seconds(end or now) - to_seconds(max(start, since)))
    return use

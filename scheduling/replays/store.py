"""A replay's jobs, runs, decisions and ledger entries, as the live service would have left them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from django.db import transaction

from accounts.access import require_operator
from accounts.base.clock import from_seconds, to_seconds
from accounts.base.units import GPU, HOUR
from accounts.models import Person
from budgets.models import LedgerEntry, Pool
from budgets.pools import lock_pool
from scheduling import policy
from scheduling.lifecycle.metering import stretches
from scheduling.lifecycle.nodes import agent_cluster
from scheduling.models import Allocation, Decision, Device, Environment, Job, Run
from scheduling.replays.cast import Cast, make_cast
from scheduling.simulator.result import Result, RunRecord
from scheduling.simulator.scenario import Work


class Recorder:
    """The policy, for a replay, with a note of what a result does not keep. Both are by job."""

    def __init__(self) -> None:
        self.decisions: dict[int, list[tuple[int, Decision.Kind, str]]] = defaultdict(list)
        self.funding: dict[int, list[tuple[int, bool]]] = defaultdict(list)

    def __call__(self, snapshot: policy.Snapshot, *, urgent_only: bool = False) -> policy.Plan:
        plan, now = policy.plan(snapshot, urgent_only=urgent_only), snapshot.now
        for change in plan.funding:
            self.funding[change.job].append((now, change.charged))
            self.decisions[change.job].append((now, Decision.Kind.FUNDING, change.reason))
        for preemption in plan.preemptions:
            self.decisions[preemption.job].append((now, Decision.Kind.PREEMPTION, preemption.reason))
        for start in plan.starts:
            self.decisions[start.job].append((now, Decision.Kind.START, start.reason))
        return plan


class Stored(NamedTuple):
    cast: Cast
    jobs: dict[int, Job]
    """By the scenario's ids."""
    allocations: list[Allocation]


@transaction.atomic
def store_replay(
    *,
    actor: Person,
    result: Result,
    pool: Pool,
    start: datetime,
    recorder: Recorder | None = None,
    keep_open: bool = False,
) -> Stored:
    """Make the replay the past of a new pool, with its second 0 at `start`.

    Jobs that are open at the horizon are cancelled there, unless `keep_open`. Without the `recorder` that
    made the replay, there are no decisions, and each run's charged time comes before the rest.
    """
    require_operator(actor)
    lock_pool(pool)
    past = _Past(result, pool, make_cast(actor, result.scenario, pool, start), start, recorder, keep_open)
    for record in result.runs:
        past.add_run(record)
    return past.save()


class _Past:
    def __init__(
        self,
        result: Result,
        pool: Pool,
        cast: Cast,
        start: datetime,
        recorder: Recorder | None,
        keep_open: bool,
    ) -> None:
        self.pool, self.cast, self.recorder, self.keep_open = pool, cast, recorder, keep_open
        self.start_s, self.horizon_s = to_seconds(start), result.scenario.horizon_s
        self.grace_s, self.cluster = result.scenario.rules.grace_s, agent_cluster()
        resubmitted = {each.work.job.id: each.resubmitted for each in result.refusals}
        self.jobs = {
            work.job.id: self._job(work, is_funded=work.job.id not in resubmitted)
            for work in result.scenario.work
            if work.job.submitted < self.horizon_s and resubmitted.get(work.job.id, True)
        }
        self.runs: dict[int, list[Run]] = defaultdict(list)
        self.allocations: list[Allocation] = []
        self.free_at: dict[int, int] = {}
        """When each device's latest run ends."""

    def _at(self, second: int) -> datetime:
        return from_seconds(self.start_s + second)

    def _job(self, work: Work, *, is_funded: bool) -> Job:
        asked, cut = work.job, None if self.keep_open else self._at(self.horizon_s)
        return Job(
            pool=self.pool,
            cluster=self.cluster,
            account=self.cast.accounts[asked.account],
            person=self.cast.people[work.user],
            name=work.name,
            submitted_at=self._at(asked.submitted),
            mgpu=asked.needs.mgpu,
            min_runtime_s=asked.needs.min_runtime_s * is_funded,
            time_limit_s=asked.time_limit_s,
            resumable=asked.needs.resumable,
            saves_every_s=asked.saves_every_s if asked.needs.resumable else None,
            restart_s=asked.restart_s if asked.needs.resumable else None,
            priority=asked.priority,
            state=Job.State.CANCELLED if cut else Job.State.QUEUED,
            cancelled_at=cut,
            ended_at=cut,
        )

    def add_run(self, record: RunRecord) -> None:
        """In the order of their starts."""
        job, runs = self.jobs[record.work.job.id], self.runs[record.work.job.id]
        start = self._at(record.start)
        run = Run(
            job=job,
            pool=self.pool,
            number=len(runs) + 1,
            mgpu=job.mgpu,
            created_at=start,
            start=start,
            booked_until=self._at(record.end),
            protected_s=record.protected_s,
            protected_until=self._at(record.start + record.protected_s) if record.protected_s else None,
            funding=[[self.start_s + second, charged] for second, charged in self._funding(record)],
        )
        runs.append(run)
        if record.outcome == "running" and self.keep_open:
            run.phase, run.sequence, job.state = Run.Phase.ACTIVE, 1, Job.State.RUNNING
        else:
            self._end(run, record)
        self.allocations += self._place(run, record)

    def _funding(self, record: RunRecord) -> list[tuple[int, bool]]:
        if self.recorder:
            changes = self.recorder.funding[record.work.job.id]
            later = [each for each in changes if record.start < each[0] < record.end]
            return [(record.start, record.protected_s > 0), *later]
        free_from = record.start + record.charged_mgpu_s // record.work.job.needs.mgpu
        later = [(free_from, False)] if record.start < free_from < record.end else []
        return [(record.start, free_from > record.start), *later]

    def _end(self, run: Run, record: RunRecord) -> None:
        job, end = run.job, self._at(record.end)
        run.phase, run.sequence, run.end = Run.Phase.ENDED, 2, end
        job.ran_s += record.end - record.start
        if record.outcome == "finished":
            run.outcome, run.exit_code = Run.Outcome.FINISHED, 0
            job.state, job.ended_at, job.cancelled_at = Job.State.SUCCEEDED, end, None
            return
        is_preempted = record.outcome == "preempted"
        run.outcome = run.stop_reason = Run.Outcome.PREEMPTED if is_preempted else Run.Outcome.CANCELLED
        run.wanted, run.stop_ordered_at = Run.Wanted.STOP, self._at(record.end - self.grace_s * is_preempted)
        if is_preempted and not job.resumable:
            job.state, job.ended_at, job.cancelled_at = Job.State.PREEMPTED, end, None

    def _place(self, run: Run, record: RunRecord) -> Iterator[Allocation]:
        for slot in record.slots:
            node, devices = self.cast.nodes[slot.node], self.cast.devices[slot.node]
            free = [each for each in devices if self.free_at.get(each.pk, 0) <= record.start]
            for device in free[: slot.mgpu // GPU]:
                self.free_at[device.pk] = record.end
                yield Allocation(run=run, node=node, device=device, mgpu=GPU, held=run.end is None)

    def save(self) -> Stored:
        runs = [run for each in self.runs.values() for run in each]
        open_jobs = [job for job in self.jobs.values() if job.ended_at is None]
        Job.objects.bulk_create(self.jobs.values())
        Environment.objects.bulk_create(Environment(job=job, variables={}) for job in open_jobs)
        Run.objects.bulk_create(runs)
        Allocation.objects.bulk_create(self.allocations)
        Device.objects.filter(pk__in=[each.device_id for each in self.allocations if each.held]).update(
            held_mgpu=GPU
        )
        Decision.objects.bulk_create(self._decisions())
        LedgerEntry.objects.bulk_create(entry for run in runs for entry in _entries(run))
        return Stored(self.cast, self.jobs, self.allocations)

    def _decisions(self) -> Iterator[Decision]:
        for job, decisions in self.recorder.decisions.items() if self.recorder else ():
            starts = [run.created_at for run in self.runs[job]]
            for second, kind, reason in decisions:
                at = self._at(second)
                number = bisect_right(starts, at)
                yield Decision(job_id=self.jobs[job].pk, run_number=number, at=at, kind=kind, reason=reason)


def _entries(run: Run) -> Iterator[LedgerEntry]:
    """Shares pay for all that is charged, since a replay has no grants."""
    assert run.start is not None
    assert run.booked_until is not None
    for since_s, until_s, charged in stretches(
        run.funding, to_seconds(run.start), to_seconds(run.booked_until)
    ):
        hours = range(since_s // HOUR * HOUR + HOUR, until_s, HOUR)
        for start_s, end_s in pairwise([since_s, *hours, until_s]):
            yield LedgerEntry(
                key=f"run:{run.uuid}:{start_s}",
                pool_id=run.pool_id,
                account_id=run.job.account_id,
                person_id=run.job.person_id,
                job_id=run.job.pk,
                start_s=start_s,
                end_s=end_s,
                mgpu_s=run.mgpu * (end_s - start_s),
                paid_by=LedgerEntry.PaidBy.SHARE if charged else LedgerEntry.PaidBy.NOBODY,
                booked_at=from_seconds(end_s),
            )

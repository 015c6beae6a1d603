"""House rules: what a pool's own settings add to the order of jobs, and to the care taken in preempting."""

from collections import Counter

from accounts.base.units import GPU, format_duration
from budgets.rules import Rules
from scheduling.policy.extras import is_extra
from scheduling.policy.holdings import Holdings
from scheduling.policy.layout import Layout
from scheduling.policy.losses import unsaved_s
from scheduling.policy.model import Job, Needs, Run
from scheduling.policy.queue import runtime_tier
from scheduling.policy.room import Room
from scheduling.policy.snapshot import Snapshot


def is_quick(needs: Needs, time_limit_s: int | None, rules: Rules, layout: Layout) -> bool:
    return (
        needs.min_runtime_s > 0
        and time_limit_s is not None
        and time_limit_s <= rules.quick_limit_s
        and needs.mgpu <= layout.largest_mgpu
    )


class House:
    def __init__(self, snapshot: Snapshot, holdings: Holdings, room: Room) -> None:
        self.now, self.holdings, self.room = snapshot.now, holdings, room
        self.rules = rules = snapshot.rules
        self.sessions_first = self.batch_first = False
        self.hours_change: int | None = None
        if rules.interactive_hours:
            opens, closes = rules.interactive_hours.next(self.now, snapshot.week_began)
            self.sessions_first, self.batch_first = opens <= self.now, opens > self.now
            self.hours_change = closes if self.sessions_first else opens
        self.members_take_turns = rules.account_order != "first-come"
        self.is_cautious = bool(
            rules.preempt_after_wait_s or rules.preempt_after_run_s or rules.preempt_saved_within_s
        )

    def precedence(self, job: Job) -> tuple[int, int]:
        """What comes before members' turns inside an account. Lower goes first."""
        hours, order = job.interactive * (self.batch_first - self.sessions_first), self.rules.account_order
        if order == "priority":
            return hours, -job.priority
        return hours, runtime_tier(job) if order == "runtime" else 0

    def held_by_person(self, *, with_extras: bool = False) -> Counter[int]:
        """The GPUs that each person holds or is promised."""
        held: Counter[int] = Counter()
        jobs = [run.job for run in self.holdings.runs.values() if with_extras or not is_extra(run)]
        for job in jobs + [promise.job for promise in self.room.promises.values()]:
            held[job.person] += job.needs.mgpu
        return held

    def is_over_limit(self, job: Job) -> bool:
        most = self.rules.person_gpus * GPU
        return most > 0 and self.held_by_person()[job.person] + job.needs.mgpu > most

    def gets_protection(self, needs: Needs) -> bool:
        """False for a job that a strict lane funds without protection, because it needs the lane's GPUs."""
        rules = self.rules
        if not (rules.strict_lane and rules.quick_lane and needs.resumable):
            return True
        most_mgpu = self.holdings.layout.healthy_mgpu - rules.quick_lane * GPU
        return needs.min_runtime_s <= rules.quick_limit_s or needs.mgpu <= most_mgpu

    def _is_owed_its_minimum(self, run: Run) -> bool:
        """It is first charged by the pass after its start."""
        needs, age_s = run.job.needs, self.now - run.started
        return not self.gets_protection(needs) and age_s < needs.min_runtime_s and (run.charged or not age_s)

    def uses_lane(self, job: Job) -> bool:
        """Quick jobs do, and so do sessions in the pool's interactive hours."""
        layout = self.holdings.layout
        if job.interactive and self.sessions_first:
            return job.needs.min_runtime_s > 0 and job.needs.mgpu <= layout.largest_mgpu
        return is_quick(job.needs, job.time_limit_s, self.rules, layout)

    def objection(self, job: Job, run: Run) -> str | None:
        """What house rule, if any, keeps the job from preempting the run. Promises and drains ignore it."""
        rules = self.rules
        if self.batch_first and job.interactive and run.job.needs.min_runtime_s and not run.job.interactive:
            return f"outside interactive_hours ({rules.interactive_hours}) a session preempts no batch job"
        if (
            self.sessions_first
            and run.job.interactive
            and run.job.needs.min_runtime_s
            and self.uses_lane(job)
        ):
            return f"in interactive_hours ({rules.interactive_hours}) no quick job preempts a session"
        if rules.strict_lane and self._is_owed_its_minimum(run) and not self.uses_lane(job):
            return "only quick jobs preempt a funded run in its minimum runtime (strict_lane)"
        if not self.is_cautious:
            return None
        waited_s = self.now - job.submitted
        if waited_s < rules.preempt_after_wait_s:
            return f"a job must wait {format_duration(rules.preempt_after_wait_s)} first (preempt_after_wait)"
        if self.now - run.started < rules.preempt_after_run_s:
            return f"a run must last {format_duration(rules.preempt_after_run_s)} first (preempt_after_run)"
        # A run that never saves must not hold its GPUs for ever, so this care has an end.
        if rules.preempt_saved_within_s and waited_s < rules.min_runtime_cap_s:
            within_s = rules.preempt_saved_within_s
            if unsaved_s(run, self.now) > within_s:
                return f"a run must have saved in the last {format_duration(within_s)} (preempt_saved_within)"
        return None

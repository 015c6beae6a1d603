"""The sentence that goes with each decision. Each is written before the decision changes the numbers."""

from collections.abc import Sequence
from math import inf

from accounts.base.units import (
    GPU,
    HOUR,
    format_duration,
    format_gpu_time,
    format_gpus,
    format_hours,
    format_lag,
)
from budgets.hours import Reservation
from scheduling.policy.books import price
from scheduling.policy.draft import Draft
from scheduling.policy.extras import is_extra
from scheduling.policy.lag import Lag
from scheduling.policy.lane import lane_allows
from scheduling.policy.losses import loss
from scheduling.policy.model import Job, Loan, Node, Promise, Run, Slot
from scheduling.policy.offers import Offers, bill
from scheduling.policy.order import Turn


def standing_of(draft: Draft, place: int) -> str:
    return f"{draft.tree.name(place)} {_stands(draft.books.standing(place))}"


def _stands(standing: float) -> str:
    return "has no budget" if standing == inf else f"stands at {standing:.2f}"


def lag_of(draft: Draft, account: int, lag: Lag | None = None) -> str:
    lag, name = lag or draft.lag, draft.tree.name(draft.tree.leaf[account])
    credit_s = lag.credit_s(account)
    if credit_s < 0:
        return f"{name} has no share"
    credit = f", with {format_hours(credit_s)} of credit" if credit_s >= HOUR / 2 else ""
    return f"{name} is {format_lag(lag.of(account) - credit_s)}{credit}"


def lag_and_standing(draft: Draft, account: int) -> str:
    return f"{lag_of(draft, account)}, and {_stands(draft.books.own_standing(account))}"


def shortfall(draft: Draft, job: Job) -> str | None:
    """Why the job's protection cannot be paid for now, if it cannot."""
    books = draft.books
    if price(job) <= books.can_spend(job.account):
        return None
    for place in reversed(draft.tree.levels(job.account)):
        left = max(books.limit(place) - books.spent[place], 0)
        if price(job) > left:
            return (
                f"its protection costs {format_gpu_time(price(job))}, but {standing_of(draft, place)} "
                f"and can spend {format_gpu_time(left)} more, overdraft included"
            )
    return None


def lane(draft: Draft) -> str:
    kept = format_gpus(draft.rules.quick_lane * GPU)
    return f"the pool keeps {kept} outside long protection for quick jobs"


def _protected(job: Job) -> str:
    protection, pledge = format_duration(job.needs.min_runtime_s), format_gpu_time(price(job))
    return f"Funded, and protected for {protection}, which pledges {pledge}"


def _terms(draft: Draft, job: Job) -> str:
    if draft.house.gets_protection(job.needs):
        return _protected(job)
    return f"Unprotected, and charged like any funded job: {lane(draft)}, and it needs them (strict_lane)"


def named(draft: Draft, job: Job) -> str:
    return f"job {job.id} ({draft.tree.name(job.account)}, {format_gpus(job.needs.mgpu)})"


def started(draft: Draft, job: Job, turn: Turn, *, pays: bool) -> str:
    if not pays:
        return unprotected_start(draft, job)
    if turn is Turn.RESERVED:
        return reserved_start(job, draft.reserved.open_for(job))
    return quick_start(draft, job) if turn is Turn.QUICK else funded_start(draft, job)


def funded_start(draft: Draft, job: Job) -> str:
    return f"{_terms(draft, job)}. Just before its start: {lag_and_standing(draft, job.account)}."


def _in_lane(draft: Draft, job: Job) -> str:
    if job.interactive and draft.house.sessions_first:
        return f"sessions go first in the pool's interactive_hours, {draft.rules.interactive_hours}"
    return f"its time limit of {format_duration(job.time_limit_s or 0)} makes it a quick job"


def quick_start(draft: Draft, job: Job) -> str:
    return f"{_protected(job)}. It went first, because {_in_lane(draft, job)}."


def reserved_start(job: Job, reservation: Reservation) -> str:
    return f"{_protected(job)}. It went first under the reservation “{reservation}”."


def unprotected_start(draft: Draft, job: Job) -> str:
    start = f"Unprotected and free of charge, on {format_gpus(job.needs.mgpu)} of spare time"
    if not job.needs.min_runtime_s:
        return f"{start}, as it asked."
    cause = shortfall(draft, job)
    if cause is None and not draft.house.gets_protection(job.needs):
        return f"{_terms(draft, job)}."
    if cause is None and lane_allows(draft, job.needs, draft.now) > draft.now:
        cause = lane(draft)
    protection = format_duration(job.needs.min_runtime_s)
    cause = cause or f"the GPUs or the budget for {protection} of protection are set aside for other work"
    shelter = f" For {protection} it yields only to quick jobs and earlier promises."
    return f"{start}. It asked for funding, but {cause}.{'' if shortfall(draft, job) else shelter}"


def promised(draft: Draft, promise: Promise) -> str:
    job, wait = promise.job, format_duration(promise.start_by - draft.now)
    waited = format_duration(draft.first_for_s(job))
    return (
        f"Promised {format_gpus(job.needs.mgpu)} within {wait}: {lag_of(draft, job.account)}, "
        f"and this job has been first in it for {waited}."
    )


def clearing(draft: Draft, job: Job) -> str:
    grace = format_duration(draft.rules.grace_s)
    return f"Its {format_gpus(job.needs.mgpu)} are being cleared: the runs on them have {grace} to stop."


def promise_kept(draft: Draft, promise: Promise) -> str:
    job, ago = promise.job, format_duration(draft.now - promise.made)
    terms = _protected(job) if promise.funded else "Unprotected and free of charge"
    if not promise.funded and not draft.house.gets_protection(job.needs):
        terms = _terms(draft, job)
    return f"{terms}. It started on the {format_gpus(job.needs.mgpu)} set aside for it {ago} earlier."


def missed(cause: str) -> str:
    return f"Its promise was missed: {cause}."


def renewed(job: Job) -> str:
    return f"Promised the same {format_gpus(job.needs.mgpu)} again, as soon as the runs on them have stopped."


def preempted(
    draft: Draft, job: Job, turn: Turn, victims: Sequence[Run], offers: Offers
) -> list[tuple[Run, str]]:
    if turn is Turn.RESERVED:
        return [(run, for_reservation(draft, job, draft.reserved.open_for(job))) for run in victims]
    if turn is Turn.QUICK:
        return [(run, for_quick_job(draft, job)) for run in victims]
    costs, offered = bill(draft, job, victims, offers)
    paid = f" The room cost {format_gpu_time(costs)}, within that job's offer of {format_gpu_time(offered)}."
    return [(run, outranked(draft, job, run) + (paid if offers[run.job.id] < inf else "")) for run in victims]


def outranked(draft: Draft, job: Job, run: Run) -> str:
    if is_extra(run):
        return f"It makes room for {named(draft, job)}: GPUs beyond its minimum are never protected."
    kind = "funded" if job.needs.min_runtime_s else "unprotected"
    lost = format_gpu_time(loss(run, draft.rules, draft.now))
    fate = f"It should lose about {lost}." if run.job.needs.resumable else "It cannot resume."
    return f"Preempted for {kind} {named(draft, job)}: {_rank(draft, job, run)}. {fate}"


def _rank(draft: Draft, job: Job, run: Run) -> str:
    other, are_alike = run.job, bool(run.job.needs.min_runtime_s) == bool(job.needs.min_runtime_s)
    if not (other.needs.min_runtime_s or are_alike):
        return "this run asked to be unprotected"
    if other.account == job.account:
        return _rank_at_home(draft, job, other)
    lag = draft.lag if job.needs.min_runtime_s else draft.overall_lag
    lags = f"{lag_of(draft, job.account, lag)}, while {lag_of(draft, other.account, lag)}"
    if not job.needs.min_runtime_s:
        return f"after a turn of {format_duration(draft.now - run.started)} on spare time, {lags}"
    if run.charged or draft.books.is_solvent(other.account):
        return lags
    return f"{lags}, and this run was unprotected, as {spent(draft, other.account)}"


def _rank_at_home(draft: Draft, job: Job, other: Job) -> str:
    rules, ours, theirs = draft.rules, draft.members.precedence(job), draft.members.precedence(other)
    if not rules.priority_gap and ours[0] != theirs[0]:
        first = "sessions" if job.interactive else "batch jobs"
        return f"in the same account, {first} go first now (interactive_hours {rules.interactive_hours})"
    if rules.priority_gap or (ours != theirs and rules.account_order == "priority"):
        return f"in the same account, its priority is {job.priority} against {other.priority}"
    if ours != theirs:
        limit = format_duration(job.time_limit_s or 0)
        return f"in the same account, its time limit of {limit} is in a shorter tier (account_order)"
    if job.person == other.person or not draft.house.members_take_turns:
        waited = format_duration(draft.now - job.submitted)
        return f"it is an older and larger job of the same account, and has waited {waited}"
    used = [
        format_gpu_time(draft.snapshot.member_use.get((job.account, each.person), 0)) for each in (job, other)
    ]
    return f"it is another member's turn, who has used {used[0]} against {used[1]}"


def for_quick_job(draft: Draft, job: Job) -> str:
    return f"Preempted outside protection for quick {named(draft, job)}: {_in_lane(draft, job)}."


def for_reservation(draft: Draft, job: Job, reservation: Reservation) -> str:
    return f"Preempted outside protection for {named(draft, job)}, under the reservation “{reservation}”."


def for_promise(draft: Draft, promise: Promise, run: Run) -> str:
    job = promise.job
    ago = format_duration(draft.now - promise.made)
    return f"Preempted outside protection, to keep a promise to {named(draft, job)} made {ago} earlier."


def moved(draft: Draft, job: Job, slot: Slot) -> str:
    node = draft.holdings.nodes[slot.node].name
    return f"Moved to node {node}, where it starts again at once, to open a node for {named(draft, job)}."


def resumes_after_move(job: Job, funded: bool) -> str:
    terms = "with new protection" if funded else "unprotected and free of charge"
    return f"It starts again {terms} as soon as it has made way for job {job.id}."


def grown(mgpu: int, more: int, idle_s: int) -> str:
    idle = f"{format_gpus(more)} on its node had been idle for {format_duration(idle_s)}"
    return f"It restarts on {format_gpus(mgpu + more)}, because {idle}. The extra GPUs are free of charge."


def lent(draft: Draft, loan: Loan) -> str:
    idle = format_duration(draft.rules.lend_after_s)
    return (
        f"Unprotected and free of charge, as a guest on a GPU that job {loan.holder} left idle for {idle}. "
        "It must go as soon as that job stirs."
    )


def recalled(cause: str) -> str:
    return f"Preempted as a guest: {cause}."


def drained(node: Node) -> str:
    return f"Preempted because node {node.name} is being drained: this run was outside protection."


def spent(draft: Draft, account: int) -> str:
    *above, leaf = draft.tree.levels(account)
    if draft.books.standing(leaf) >= 1 or not above:
        return f"its budget is spent: {standing_of(draft, leaf)}"
    return f"the overdraft above it is spent: {standing_of(draft, max(above, key=draft.books.standing))}"


def lapsed(draft: Draft, account: int) -> str:
    return f"Now unprotected and free of charge, as {spent(draft, account)}."


def funded_again(draft: Draft, account: int) -> str:
    standing = standing_of(draft, draft.tree.leaf[account])
    return f"Funded and charged from now on, with no new protection: {standing}."

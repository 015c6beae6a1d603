"""The numbers of the one rule, for a job whose offer does not cover the room that it needs."""

from collections.abc import Iterator, Sequence

from accounts.base.units import format_duration, format_gpu_time, format_gpus
from scheduling.policy import reasons
from scheduling.policy.draft import Draft
from scheduling.policy.losses import preempted_lately, restart_and_unsaved_s, wear
from scheduling.policy.model import Job, Run
from scheduling.policy.offers import ANY_PRICE, FULL_OFFER_S, OFFER_PER_HOUR_S, Offers, bill, weight_mgpu

RUNS_NAMED = 3


def itemise(draft: Draft, job: Job, victims: Sequence[Run], offers: Offers) -> Iterator[str]:
    costs, offered = bill(draft, job, victims, offers)
    cost, offer = format_gpu_time(costs), format_gpu_time(offered)
    yield (
        f"Making room for it now would cost others {cost}, "
        f"which is {'just ' if cost == offer else ''}over its offer of {offer}."
    )
    priced = sorted((run for run in victims if offers[run.job.id] != ANY_PRICE), key=draft.cost, reverse=True)
    yield from (_cost(draft, run) for run in priced[:RUNS_NAMED])
    yield _offer(weight_mgpu(draft, job), offered)


def _cost(draft: Draft, run: Run) -> str:
    rules, now = draft.rules, draft.now
    stopping = f"Stopping {reasons.named(draft, run.job)} costs {format_gpu_time(draft.cost(run))}"
    if not run.job.needs.resumable:
        return f"{stopping}: it cannot resume, and has run for {format_duration(now - run.started)}."
    restart_s, unsaved_s = restart_and_unsaved_s(run, rules, now)
    parts = (
        f"{format_duration(rules.grace_s)} of grace, {format_duration(restart_s)} to restart "
        f"and {format_duration(unsaved_s)} of unsaved work"
    )
    if times := preempted_lately(run, rules, now):
        parts += f", × {wear(run, rules, now):.1f} for {times} recent preemption{'s' if times > 1 else ''}"
    cheaper = " It costs least just after a save." if unsaved_s and run.saved is not None else ""
    return f"{stopping}: {parts}.{cheaper}"


def _offer(mgpu: int, offered: float) -> str:
    each_s = offered / mgpu
    offer = f"The offer is {format_gpus(mgpu)} × {format_duration(round(each_s))}"
    if each_s >= FULL_OFFER_S:
        return f"{offer}, which is the full offer."
    gap = f"{each_s / OFFER_PER_HOUR_S:.1f} hours"
    return f"{offer}, for a gap in lag of {gap}. It grows while the job waits."

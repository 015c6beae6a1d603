"""Elastic jobs take the GPUs on their nodes that nothing else wants."""

from accounts.base.units import GPU
from scheduling.policy import reasons
from scheduling.policy.draft import Draft
from scheduling.policy.extras import extras_in
from scheduling.policy.model import Run, Slot


def grow_elastic_runs(draft: Draft) -> None:
    runs = [draft.holdings.runs[job] for job in draft.holdings.elastic]
    for run in sorted(runs, key=lambda run: (draft.members.use(run.job.account, run.job.person), run.job.id)):
        held = extras_in(draft.holdings, run.job.id)
        if run.stopping or any(each.stopping for each in held):
            continue
        mgpu = run.job.needs.mgpu + len(held) * GPU
        more = _room_beside(draft, run, run.job.needs.most_mgpu - mgpu)
        if more and (draft.is_starting(run.job.id) or _is_worth_a_restart(draft, run, mgpu, more)):
            draft.grow(run, more, reasons.grown(mgpu, more, _idle_s(draft, run)))


def _room_beside(draft: Draft, run: Run, wanted: int) -> int:
    node, until = run.slots[0].node, draft.start_by(draft.now) + draft.rules.resize_after_s
    if node not in draft.holdings.nodes or draft.room.unclaimed(node) < GPU:
        return 0
    if draft.rules.person_gpus:
        held = draft.house.held_by_person(with_extras=True)[run.job.person]
        wanted = min(wanted, draft.rules.person_gpus * GPU - held)
    slots = (Slot(node, gpus * GPU) for gpus in range(min(wanted, draft.room.unclaimed(node)) // GPU, 0, -1))
    return next(
        (slot.mgpu for slot in slots if draft.room.fits_now(slot) and draft.room.may_stay(slot, until)), 0
    )


def _idle_s(draft: Draft, run: Run) -> int:
    return draft.now - max(run.started, draft.holdings.vacated.get(run.slots[0].node, run.started))


def _is_worth_a_restart(draft: Draft, run: Run, mgpu: int, more: int) -> bool:
    """GPUs are taken to stay idle for as long again as they have been. A protected run is left alone."""
    rules, idle_s = draft.rules, _idle_s(draft, run)
    cost = (mgpu + more) * (rules.grace_s + rules.restart_cost_s)
    return run.protected_until <= draft.now and idle_s >= rules.resize_after_s and more * idle_s >= cost

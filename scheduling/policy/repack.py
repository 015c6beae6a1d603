"""Repacking: small resumable runs move into holes elsewhere, to open nodes for a job that waits."""

from functools import partial

from accounts.base.units import GPU, MINUTE
from scheduling.policy.draft import Draft, Placement
from scheduling.policy.extras import is_extra
from scheduling.policy.layout import fits, slot_on
from scheduling.policy.model import Job, Needs, Run, Slot
from scheduling.policy.placement import victims_on

MOVE_OFFER_S = 5 * MINUTE
"""What moves may cost for each GPU of the job. Nobody loses their place by one, so lag has no part in it."""

Moves = tuple[tuple[Run, Slot], ...]


def repack(draft: Draft, job: Job, needs: Needs) -> tuple[Placement, Moves] | None:
    """Nodes that are promised, reserved or draining are left out, both as a source and as a destination."""
    holdings = draft.holdings
    if not GPU < needs.mgpu <= holdings.vacant_mgpu:
        return None
    kept = set(draft.room.promised_on).union(*(each.nodes for each in draft.reserved.bookings))
    holes = [node for _, node in holdings.holes if node not in kept and holdings.nodes[node].drain_by is None]
    if sum([holdings.vacant[node] for node in holes]) < needs.mgpu:
        return None
    slots: dict[int, Slot] = {}
    leaving: list[Run] = []
    for part in draft.layout.parts(needs):
        wanted = len(slots) + part.nodes
        for node in reversed(holes):
            if len(slots) < wanted and node not in slots and node not in needs.barred:
                slot = slot_on(holdings.nodes[node], needs, part.mgpu)
                if (runs := victims_on(draft, slot, partial(_is_movable, draft, job, part.mgpu))) is not None:
                    slots[node] = slot
                    leaving += runs
        if len(slots) < wanted:
            return None
    if not leaving or sum(map(draft.cost, leaving)) > needs.mgpu * MOVE_OFFER_S:
        return None
    moves = _rehouse(draft, leaving, [node for node in holes if node not in slots])
    return (Placement(tuple(sorted(slots.values()))), moves) if moves else None


def _rehouse(draft: Draft, runs: list[Run], holes: list[int]) -> Moves:
    """A hole for each run, largest run first, or nothing if any is left without one."""
    homes = {node: draft.room.staying(node) for node in holes}
    moves = []
    for run in sorted(runs, key=lambda run: (-run.job.needs.mgpu, run.job.id)):
        needs = run.job.needs
        nodes = (draft.holdings.nodes[node] for node in homes if node not in needs.barred)
        ways = ((node, slot) for node in nodes for slot in draft.room.ways_onto(node, needs, needs.mgpu))
        home = next((slot for node, slot in ways if fits(node, [slot, *homes[node.id]])), None)
        if home is None:
            return ()
        homes[home.node].append(home)
        moves.append((run, home))
    return tuple(moves)


def _is_movable(draft: Draft, job: Job, opening_mgpu: int, run: Run) -> bool:
    needs = run.job.needs
    is_small = needs.resumable and len(run.slots) == 1 and needs.mgpu * 2 <= opening_mgpu
    return is_small and not (is_extra(run) or needs.most_mgpu) and draft.may_preempt(job, run)

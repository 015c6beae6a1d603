"""What each job held in a period, what that cost, and how much of it was seen to be busy."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from accounts.base.units import GPU_HOUR
from budgets.costs.spending import Piece
from telemetry.models.totals import Holding
from telemetry.totals.activity import Activity

HOLDING_FIELDS = tuple(field.name for field in Holding._meta.fields)


@dataclass(slots=True)
class JobTotal:
    account_id: int = 0
    person_id: int = 0
    held_mgpu_s: int = 0
    charged_mgpu_s: int = 0
    sampled_mgpu_s: int = 0
    busy_mgpu_s: int = 0
    idle_mgpu_s: int = 0
    cost: Decimal | None = None
    worth: Decimal | None = None
    """All the time held at its pool's price, charged or not."""

    @property
    def idle_cost(self) -> Decimal | None:
        if self.worth is None or not self.sampled_mgpu_s:
            return None
        return self.worth * self.idle_mgpu_s / self.held_mgpu_s

    def add_to(self, holding: Any) -> None:
        """Add to a `Holding`'s fields. Samples do not know what paid, so they are divided as the time was."""
        sampled, busy = self._charged_part(self.sampled_mgpu_s), self._charged_part(self.busy_mgpu_s)
        holding.charged_mgpu_s += self.charged_mgpu_s
        holding.charged_sampled_mgpu_s += sampled
        holding.charged_busy_mgpu_s += busy
        holding.uncharged_mgpu_s += self.held_mgpu_s - self.charged_mgpu_s
        holding.uncharged_sampled_mgpu_s += self.sampled_mgpu_s - sampled
        holding.uncharged_busy_mgpu_s += self.busy_mgpu_s - busy

    def _charged_part(self, mgpu_s: int) -> int:
        return mgpu_s * self.charged_mgpu_s // self.held_mgpu_s if mgpu_s else 0


def plus(total: Decimal | None, amount: Decimal | None) -> Decimal | None:
    """A sum of money that is missing only while all of its terms are."""
    return total if amount is None else (total or 0) + amount


def job_totals(pieces: Iterable[Piece], activities: Mapping[int, Activity]) -> list[tuple[int, JobTotal]]:
    """Time that was booked to no job comes under the id 0."""
    totals: defaultdict[tuple[int, int, int], JobTotal] = defaultdict(JobTotal)
    for piece in pieces:
        total = totals[piece.job_id or 0, piece.account_id, piece.person_id]
        total.account_id, total.person_id = piece.account_id, piece.person_id
        total.held_mgpu_s += piece.mgpu_s
        total.charged_mgpu_s += piece.mgpu_s if piece.paid_by else 0
        if piece.price is not None:
            total.cost = plus(total.cost, piece.cost)
            total.worth = plus(total.worth, piece.price * piece.mgpu_s / GPU_HOUR)
    for (job, _, _), total in totals.items():
        if job in activities and total.held_mgpu_s > 0:
            seen = activities[job].within(total.held_mgpu_s)
            total.sampled_mgpu_s, total.busy_mgpu_s, total.idle_mgpu_s = seen
    return [(job, total) for (job, _, _), total in totals.items()]

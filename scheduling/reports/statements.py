"""Statements: the ledger's entries for an account and a period, by person, job, payer and price."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from django.db.models import Q

from accounts.access import accounts_of, require
from accounts.base import clock
from accounts.base.sql import among, consistent_read
from accounts.models import Account, Person, Role
from budgets.costs.prices import to_cents
from budgets.costs.spending import Eras, Piece, Spending, read_pieces
from budgets.ledger.sums import placed, split
from budgets.models import LedgerEntry, Pool
from budgets.periods import Span, span_s
from scheduling.lifecycle.metering import tails
from scheduling.models import Allocation, Job, Node


class Line(NamedTuple):
    person: str
    account: str
    """Its path at the time."""
    job: int | None
    job_name: str
    simulated: bool
    pool: str
    paid_by: str
    grant: int | None
    price: Decimal | None
    reason: str
    """Empty but for a refund or a correction."""
    author: str
    mgpu_s: int = 0
    cost: Decimal | None = None
    """In whole cents. None where there was no price."""

    @property
    def payer(self) -> str:
        return f"grant {self.grant}" if self.grant else self.paid_by or "nothing"


@dataclass(frozen=True, slots=True)
class Statement:
    account: Account | None
    span: Span
    lines: list[Line]
    unbooked_mgpu_s: int
    """What open runs have held in the period since they were last booked. The lines leave it out."""
    is_by_job: bool = True
    """If not, a line has all of a person's jobs in an account, with their corrections."""

    @property
    def total(self) -> Spending:
        total = Spending()
        for line in self.lines:
            total.count(line.mgpu_s, line.paid_by, line.cost)
        return total

    @property
    def simulated(self) -> bool:
        return any(line.simulated for line in self.lines)

    def totals(self, by: str) -> dict[str, Spending]:
        """By `person`, `account` or `payer`."""
        totals: dict[str, Spending] = defaultdict(Spending)
        for line in self.lines:
            totals[getattr(line, by)].count(line.mgpu_s, line.paid_by, line.cost)
        return dict(sorted(totals.items()))


def statement_for(
    *,
    actor: Person,
    span: Span,
    account: Account | None = None,
    person: Person | None = None,
    pool: Pool | None = None,
    most_entries: int | None = None,
) -> Statement:
    """For the account with the children that it had at the time or, with none, all that the actor sees.

    One that covers more than `most_entries` of the ledger is not broken down by job.
    """
    where = Q(pool__in=[pool] if pool else [*Pool.objects.all()]) & (Q(person=person) if person else Q())
    with consistent_read():
        eras = Eras(*span)
        if account:
            require(actor, Role.Kind.VIEWER, account)
            accounts = eras.ever_within({account.pk})
        else:
            accounts = set(accounts_of(actor, Role.Kind.VIEWER).values_list("id", flat=True))
        # People see their own use even in an account that they have left.
        is_own = person == actor and account is None
        where &= Q() if is_own else Q(account__in=among(accounts, "bigint"))
        entries = placed(LedgerEntry.objects.filter(where), span_s(*span)).values("pk")
        is_by_job = most_entries is None or not entries[most_entries:][:1]
        pieces = read_pieces(start=span.start, end=span.end, where=where, cuts=eras.cuts, detailed=is_by_job)
        names = _Names({each.job_id for each in pieces if each.job_id})
        unbooked_mgpu_s = sum(
            part
            for each in tails(clock.now(), pool)
            if (is_own or each.account_id in accounts) and (person is None or each.person_id == person.pk)
            for _, part in split(
                span_s(*span), each.start_s, each.end_s, each.mgpu * (each.end_s - each.start_s)
            )
        )
    pieces = [each for each in pieces if account is None or account.pk in eras.lineage(each)]
    return Statement(account, span, list(_lines(pieces, names, eras)), unbooked_mgpu_s, is_by_job)


class _Names:
    """What the ids in the entries stand for."""

    def __init__(self, job_ids: set[int]) -> None:
        jobs = among(job_ids, "bigint")
        self._simulated_pools = set(Node.objects.filter(simulated=True).values_list("pool", flat=True))
        simulated = Allocation.objects.filter(device__simulated=True, run__job__in=jobs).order_by()
        self._simulated = set(simulated.values_list("run__job", flat=True).distinct())
        self._jobs = dict(Job.objects.filter(pk__in=jobs).exclude(name="").values_list("id", "name"))
        self._people = dict(Person.objects.values_list("id", "username"))
        self._pools = dict(Pool.objects.values_list("id", "name"))

    def line(self, piece: Piece, path: str) -> Line:
        return Line(
            person=self._people[piece.person_id],
            account=path,
            job=piece.job_id,
            job_name=self._jobs.get(piece.job_id or 0, ""),
            simulated=piece.job_id in self._simulated
            if piece.job_id
            else piece.pool_id in self._simulated_pools,
            pool=self._pools[piece.pool_id],
            paid_by=piece.paid_by,
            grant=piece.grant_id,
            price=piece.price,
            reason=piece.reason,
            author=self._people[piece.author_id] if piece.author_id else "gpufund" * bool(piece.reason),
        )


def _lines(pieces: list[Piece], names: _Names, eras: Eras) -> Iterator[Line]:
    """Running totals are rounded, not single costs, so the lines add up to the exact total in cents."""
    amounts: Counter[Line] = Counter()
    costs: dict[Line, Decimal] = defaultdict(Decimal)
    for piece in sorted(pieces, key=lambda each: (each.since_s, each.grant_id or 0)):
        line = names.line(piece, eras.tree(piece).branches[piece.account_id].path)
        amounts[line] += piece.mgpu_s
        costs[line] += piece.cost or 0
    so_far = Decimal(0)
    for line in sorted(amounts, key=lambda each: (each.person, each.job or 0, each.reason, not each.paid_by)):
        before, so_far = so_far, so_far + costs[line]
        cost = None if line.price is None else to_cents(so_far) - to_cents(before)
        yield line._replace(mgpu_s=amounts[line], cost=cost)

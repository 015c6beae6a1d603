"""How the first release compared accounts, jobs and runs. Who may preempt whom is answered by lag."""

from collections.abc import Iterable
from enum import Enum
from math import inf
from typing import NamedTuple

from accounts.base.units import format_gpus
from scheduling.policy import losses, offers, reasons
from scheduling.policy.books import Books
from scheduling.policy.draft import Draft
from scheduling.policy.extras import is_extra
from scheduling.policy.holdings import ByAccount
from scheduling.policy.lag import THRIFTY
from scheduling.policy.model import Job, Run
from scheduling.policy.queue import Lines

Target = tuple[int, bool]
Ground = Enum("Ground", "NONE SPENT STANDING LARGE_JOB HAD_LESS FAR_ABOVE_SHARE")


class Claim(NamedTuple):
    account: int
    charged: bool
    most_mgpu: float


class Position(NamedTuple):
    surplus: float
    is_within: bool
    is_short: bool
    is_sheltered: bool
    had: float


def position(self: Books, account: int) -> Position:
    leaf = self.tree.leaf[account]
    surplus, funds = self.held[leaf] - self.share(leaf), self.funds(leaf)
    within = self.standing(leaf) < 1.1 or self.has_grant(account)
    had = self.balances.held[leaf] / funds if funds else inf
    return Position(surplus, within, within and surplus < 0, within and surplus <= 0, had)


def is_short(self: Books, account: int) -> bool:
    return position(self, account).is_short


def _pool_had(self: Books) -> float:
    top = self.tree.children.get(None, ())
    return sum(self.balances.held[place] for place in top) / (sum(map(self.funds, top)) or inf)


pool_had = property(_pool_had)


def sides(self: Books, account: int, other: int) -> tuple[int, int]:
    ours, theirs = self.tree.sides(account, other)
    return min(ours, self.tree.leaf[account], key=self.standing) if is_short(self, account) else ours, theirs


def outranks(self: Books, account: int, other: int, margin: float) -> bool:
    ours, theirs = sides(self, account, other)
    return self.standing(ours) + margin < self.standing(theirs)


def first(self: Draft, account: int, among: Iterable[Lines]) -> Job | None:
    return self.members.first(account, among)


def member_use(self: Draft, account: int, person: int) -> int:
    return self.members.use(account, person)


def rank(self: Draft, job: Job) -> tuple[tuple[int, int], int, int, int]:
    return *self.members.rank(job)[:2], job.submitted, job.id


def reach(draft: Draft, account: int, mgpu: int, target: Target) -> tuple[float, Ground]:
    (other, charged), lag, books = target, draft.lag, draft.books
    if other == account:
        return 0, Ground.NONE
    if not (charged or books.is_solvent(other)) and books.own_standing(account) < THRIFTY:
        return inf, Ground.SPENT
    lead_s = lag.of(account) - lag.halfway_s(account, mgpu) - lag.of(other)
    return (lead_s / lag.halfway_s(other, 1), Ground.STANDING) if lead_s > 0 else (0, Ground.NONE)


def claims_of(draft: Draft, account: int, mgpu: int, targets: Iterable[Target]) -> tuple[Claim, ...]:
    return tuple(Claim(*each, most) for each in targets if (most := reach(draft, account, mgpu, each)[0]))


def exposed_targets(draft: Draft) -> list[Target]:
    holdings = draft.holdings
    return [(other, False) for other in holdings.lapsed] + [(other, True) for other in holdings.funded]


def exposed_by(draft: Draft, claims: Iterable[Claim]) -> list[Run]:
    holdings = draft.holdings
    runs = [run for each in holdings.spare.values() for run in each.values()]
    for other, charged, most in claims:
        runs += no_larger((holdings.funded if charged else holdings.lapsed).get(other, {}).values(), most)
    return runs


def no_larger(runs: Iterable[Run], most_mgpu: float) -> list[Run]:
    return [run for run in runs if run.job.needs.mgpu <= most_mgpu]


def goes_before(draft: Draft, job: Job, run: Run) -> bool:
    return bool(offers.at_home(draft, job, [run]))


def outranked_at_home(draft: Draft, job: Job, *groups: ByAccount) -> list[Run]:
    runs = (run for group in groups for run in group.get(job.account, {}).values())
    return [run for run in runs if goes_before(draft, job, run)]


def outranks_run(draft: Draft, job: Job, run: Run) -> bool:
    other = run.job
    if not other.needs.min_runtime_s:
        return True
    if other.account == job.account:
        return goes_before(draft, job, run)
    return other.needs.mgpu <= reach(draft, job.account, job.needs.mgpu, (other.account, run.charged))[0]


def yields_to(draft: Draft, job: Job, run: Run) -> bool:
    return outranks_run(draft, job, run) and draft.may_preempt(job, run)


def loss(draft: Draft, run: Run) -> int:
    return losses.loss(run, draft.rules, draft.now)


is_empty = property(lambda search: not search.most_mgpu)


def harm(run: Run) -> int:
    return run.charged + (not is_extra(run))


def victim_order(draft: Draft, run: Run) -> tuple[int, int, float, int, int]:
    job = run.job
    return harm(run), round(draft.cost(run)), draft.lag.of(job.account), job.needs.mgpu, -job.id


def holding_of(draft: Draft, account: int) -> str:
    leaf = draft.tree.leaf[account]
    held, share = format_gpus(draft.books.held[leaf]), format_gpus(draft.books.share(leaf))
    return f"{draft.tree.name(leaf)} has {held} held or promised, against a share of {share}"


turn_over = reasons.outranked

"""The steps of the first release's pass. Each now serves its part of the one queue."""

from collections import Counter
from collections.abc import Callable, Iterable

from budgets.tree import Tree
from scheduling.policy import reasons
from scheduling.policy.draft import Draft
from scheduling.policy.lane import QuickLane
from scheduling.policy.model import Job, Needs
from scheduling.policy.order import Turn
from scheduling.policy.planner import Round
from scheduling.policy.promises import promise_for
from scheduling.policy.repack import repack


def _serve(draft: Draft, is_meant: Callable[[Job, Turn], bool]) -> None:
    latest = Round(draft)
    latest.serve(each for each in latest.turns() if is_meant(*each))


def _in_account(accounts: Iterable[int], *turns: Turn) -> Callable[[Job, Turn], bool]:
    meant = set(accounts)
    return lambda job, turn: turn in turns and job.account in meant and job.needs.min_runtime_s > 0


class FundedStep:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.saved = draft, draft.saved

    def run(self, accounts: Iterable[int]) -> None:
        _serve(self.draft, _in_account(accounts, Turn.FIRST, Turn.LATER))


class QuickStep(QuickLane):
    def run(self) -> None:
        _serve(self.draft, lambda job, turn: turn is Turn.QUICK)


class RepackStep:
    def __init__(self, draft: Draft, saved: dict[int, int]) -> None:
        self.draft, self.saved = draft, saved

    def run(self) -> None:
        _serve(self.draft, lambda job, turn: turn is Turn.FIRST and bool(repack(self.draft, job, job.needs)))


class SpareStep:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft

    @property
    def standing(self) -> "SpareStandings":
        return SpareStandings(self.draft)

    def run(self) -> None:
        _serve(self.draft, lambda job, turn: turn is Turn.BACKFILL or not job.needs.min_runtime_s)

    def fill_vacancies(self, accounts: Iterable[int]) -> None:
        _serve(self.draft, _in_account(accounts, Turn.BACKFILL))


def serve_reservations(draft: Draft) -> None:
    _serve(draft, lambda job, turn: turn is Turn.RESERVED)


def first_payable(draft: Draft, account: int) -> Job | None:
    return draft.members.first_job(account, funded=True)


def may_run_unprotected(needs: Needs) -> bool:
    return needs.resumable or not needs.min_runtime_s


def may_be_promised(draft: Draft, job: Job) -> bool:
    return promise_for(draft, job) is not None


def make_promise(draft: Draft, job: Job) -> bool:
    if promise := promise_for(draft, job):
        draft.promise(promise, reasons.promised(draft, promise))
    return promise is not None


class Effort:
    """It never runs out, since a pass has no limit on its effort."""

    def __init__(self, rivals: int) -> None:
        self.rivals, self.tries = rivals, 0

    def spend(self) -> None:
        self.tries += 1


def by_tree(
    tree: Tree, accounts: Iterable[int], rank: Callable[[int], float], serve: Callable[[int], bool]
) -> None:
    _until_refused(accounts, lambda account: [(rank(place), place) for place in tree.levels(account)], serve)


def by_standing(draft: Draft, accounts: Iterable[int], serve: Callable[[int], bool]) -> None:
    _until_refused(accounts, lambda account: [(-draft.lag.of(account), account)], serve)


def _until_refused(
    accounts: Iterable[int], key: Callable[[int], list[tuple[float, int]]], serve: Callable[[int], bool]
) -> None:
    left = set(accounts)
    while left:
        if not serve(account := min(left, key=key)):
            left.remove(account)


class SpareStandings:
    """Standings that count all time held, charged or not, and one more turn on what is held now."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.held = draft, Counter(draft.snapshot.balances.held)
        for account, mgpu in draft.holdings.spare_held.items():
            self.add_turn(account, mgpu)

    def add_turn(self, account: int, mgpu: int) -> None:
        self.held.update(dict.fromkeys(self.draft.tree.levels(account), mgpu * self.draft.rules.turn_s))

    def __call__(self, place: int, more_mgpu: int = 0) -> float:
        books = self.draft.books
        held = self.held[place] + (books.held[place] + more_mgpu) * books.rules.turn_s
        return held / books.budget[place] if books.budget[place] else 1e6 + held

"""Lending: a held GPU that has long been idle takes an unprotected guest, until its holder stirs."""

from scheduling.policy import reasons
from scheduling.policy.draft import Draft
from scheduling.policy.model import Loan
from scheduling.policy.snapshot import Lent, Recall


def recalls(draft: Draft) -> list[Recall]:
    return [
        Recall(loan.guest, reasons.recalled(cause))
        for loan in sorted(draft.snapshot.loans)
        if loan.guest is not None and not loan.recalled and (cause := _closed_by(draft, loan))
    ]


def _closed_by(draft: Draft, loan: Loan) -> str | None:
    holder = draft.holdings.runs.get(loan.holder)
    if not draft.rules.lend_after_s:
        return f"the pool no longer lends the GPUs of job {loan.holder}"
    if holder is None or holder.stopping:
        return f"job {loan.holder}, which held the GPU, is ending"
    return None if loan.free_mgpu else f"job {loan.holder}, which holds the GPU, is using it again"


def lend(draft: Draft) -> list[Lent]:
    """Only jobs that asked for no funding are guests, because a guest gives up its place in the queue."""
    taken, before = {each.device for each in draft.lent}, len(draft.lent)
    loans = [
        loan
        for loan in sorted(draft.snapshot.loans, key=lambda loan: (loan.free_mgpu, loan.device))
        if loan.guest is None and loan.device not in taken
        if loan.node not in draft.layout.troubled and not _closed_by(draft, loan)
    ]
    accounts = (
        sorted(draft.queue.unfunded, key=lambda each: (-draft.overall_lag.of(each), each)) if loans else []
    )
    while accounts := [account for account in accounts if _lend_to(draft, account, loans)]:
        continue
    return draft.lent[before:]


def _lend_to(draft: Draft, account: int, loans: list[Loan]) -> bool:
    kinds = draft.members.kinds(account, funded=False).items()
    for loan in loans:
        fitting = (lines for n, lines in kinds if n.mgpu <= loan.free_mgpu and loan.node not in n.barred)
        if job := draft.members.first(account, fitting):
            draft.lend(Lent(job.id, loan.device, reasons.lent(draft, loan)))
            loans.remove(loan)
            return True
    return False

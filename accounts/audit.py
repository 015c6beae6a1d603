"""The record of who changed what, and why."""

from accounts.base.paths import LONGEST_REASON, clean_text
from accounts.models import Account, AuditEvent, Person


def record(
    *, actor: Person | None, action: str, summary: str, account: Account | None = None, reason: str = ""
) -> None:
    """Call this inside the change's own transaction. An action is named like `account.move`."""
    reason = clean_text(reason, "reason", LONGEST_REASON)
    AuditEvent.objects.create(actor=actor, action=action, summary=summary, account=account, reason=reason)

"""People, the tree of accounts, roles, tokens and audit events."""

import accounts.moved  # noqa: F401

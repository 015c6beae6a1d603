"""Pools, their capacity over time, shares and the ledger."""

import accounts.moved  # noqa: F401

"""Nodes, jobs and runs, and the policy that decides among them."""

import accounts.moved  # noqa: F401

"""Dated shares: setting them, their history, and the budget file."""

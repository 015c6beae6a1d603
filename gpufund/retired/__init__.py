"""Replaced functions and classes of earlier releases, adapted to today's code. See `accounts.moved`."""

"""Requests for funding: `asking` opens one, `routing` finds who can pay, and `deciding` closes it."""

from scheduling.requests.follow_up import chase_unanswered, reroute_for_leaver

__all__ = ["chase_unanswered", "reroute_for_leaver"]

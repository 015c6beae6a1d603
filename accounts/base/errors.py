"""The errors that a user is meant to read. Each names its cause and its remedy."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class Refused(Exception):
    """The request cannot be met, and nothing was changed."""


class NotFound(Refused):
    """The request names something that does not exist."""


class Forbidden(Refused):
    """The person may not do this."""


class Conflict(Refused):
    """The request was based on something that has since changed."""


def nearest(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is most likely a slip for. The last part of a path counts as well."""
    spellings = {each.rpartition("/")[2].casefold(): each for each in sorted(known, reverse=True)}
    spellings |= {each.casefold(): each for each in known}
    matches = get_close_matches(name.casefold(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def unknown(kind: str, name: str, known: Iterable[str], remedy: str) -> NotFound:
    """The error for a name that matches nothing: it suggests the nearest, or else gives the remedy."""
    match = nearest(name, list(known))
    return NotFound(f"There is no {kind} {name!r}. " + (f"Did you mean {match!r}?" if match else remedy))

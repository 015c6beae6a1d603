"""Which of a node's free cards work best together."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

UNKNOWN_DISTANCE = 100


class Card(NamedTuple):
    id: int
    uuid: str
    distances: Mapping[str, int] | None

    def distance_to(self, other: "Card") -> int:
        return (self.distances or {}).get(other.uuid, UNKNOWN_DISTANCE)


def best_connected(free: Sequence[Card], count: int, beside: Sequence[Card] = ()) -> list[Card]:
    """`count` cards that are close to each other and to those `beside` them. Ties go to the earliest."""
    if count in (0, len(free)) or not any(card.distances for card in free):
        return list(free[:count])
    if beside:
        return _gather(beside, free, count)
    if count == 1:
        return [max(free, key=lambda card: _loneliness(card, free))]
    groups = ([seed, *_gather([seed], [each for each in free if each != seed], count - 1)] for seed in free)
    return min(groups, key=_spread)


def _gather(group: Sequence[Card], free: Sequence[Card], count: int) -> list[Card]:
    chosen, left = list(group), list(free)
    for _ in range(count):
        nearest = min(left, key=lambda card: _worst_then_all([card.distance_to(each) for each in chosen]))
        left.remove(nearest)
        chosen.append(nearest)
    return chosen[len(group) :]


def _spread(group: Sequence[Card]) -> tuple[int, int]:
    return _worst_then_all([one.distance_to(other) for one, other in combinations(group, 2)])


def _worst_then_all(distances: Sequence[int]) -> tuple[int, int]:
    """An all-reduce goes at the pace of its slowest link."""
    return max(distances), sum(distances)


def _loneliness(card: Card, free: Sequence[Card]) -> int:
    """A job on one card takes the one that others would miss least."""
    return min(card.distance_to(other) for other in free if other != card)

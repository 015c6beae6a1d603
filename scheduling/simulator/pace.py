"""When a replay makes its passes."""

from math import inf

BURST_PASSES = 500
WORTH_A_PASS = 1 / 64
"""The part of a pool whose coming free is not kept waiting."""


class Pace:
    """Every event gets a full pass of its own, until events come so thick that the replay would crawl.

    Full passes are then rationed to one an interval, as by a token bucket that holds `BURST_PASSES`.
    Urgent events never wait: between full passes they get a pass of the urgent steps alone.
    """

    def __init__(self, interval_s: int, now: int) -> None:
        self.interval_s = interval_s
        self.next_pass: float = now
        self._bucket_full_at = now
        self._is_hurried = False

    @property
    def _next_token_at(self) -> int:
        return self._bucket_full_at - BURST_PASSES * self.interval_s

    def wake(self, moment: int, *, urgent: bool) -> None:
        self.next_pass = min(self.next_pass, moment if urgent else max(moment, self._next_token_at))

    def hurry(self, moment: int) -> None:
        """So many GPUs have come free that a full pass is worth making at once."""
        self.wake(moment, urgent=True)
        self._is_hurried = True

    def begin_pass(self, now: int) -> bool:
        """Whether the pass may be a full one. If not, a full one follows as soon as it may."""
        is_hurried, self._is_hurried = self._is_hurried, False
        if now < self._next_token_at and not is_hurried:
            self.next_pass = self._next_token_at
            return False
        self._bucket_full_at = (
            max(min(self._bucket_full_at, now + BURST_PASSES * self.interval_s), now) + self.interval_s
        )
        self.next_pass = inf
        return True

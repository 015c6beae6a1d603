"""Lending in a replay. An idle holder is taken to leave all of its GPUs' memory free."""

from typing import NamedTuple

from accounts.base.units import GPU
from scheduling.policy import Loan, Run


class _Lull(NamedTuple):
    node: int
    gpus: int
    lendable_at: int
    ends: int


class Guests:
    """A device is known by its holder's id and its number among that run's GPUs."""

    _STRIDE = 2**20

    def __init__(self, lend_after_s: int) -> None:
        self.lend_after_s = lend_after_s
        self._lulls: dict[int, _Lull] = {}
        self.by_device: dict[int, Run] = {}
        self.recalled: set[int] = set()

    def expect_lull(self, run: Run, begins: int, ends: int) -> None:
        if self.lend_after_s and begins + self.lend_after_s < ends:
            slot = run.slots[0]
            self._lulls[run.job.id] = _Lull(slot.node, slot.mgpu // GPU, begins + self.lend_after_s, ends)

    def changes_after(self, now: int) -> list[int]:
        return [at for lull in self._lulls.values() for at in (lull.lendable_at, lull.ends) if at > now]

    def loans(self, now: int) -> list[Loan]:
        return [
            Loan(
                device,
                lull.node,
                holder,
                GPU * (now < lull.ends),
                guest.job.id if guest else None,
                device in self.recalled,
            )
            for holder, lull in self._lulls.items()
            if lull.lendable_at <= now
            for device in self._devices(holder)
            if (guest := self.by_device.get(device)) or now < lull.ends
        ]

    def lull_of(self, device: int) -> _Lull:
        return self._lulls[device // self._STRIDE]

    def turn_out(self, holder: int) -> list[int]:
        """The holder's run has ended. Returns its guests."""
        devices = self._devices(holder) if holder in self._lulls else ()
        self._lulls.pop(holder, None)
        return [self.by_device[device].job.id for device in devices if device in self.by_device]

    def recall(self, job: int) -> None:
        self.recalled.update(self._device_of(job))

    def leave(self, job: int) -> Run | None:
        for device in self._device_of(job):
            self.recalled.discard(device)
            return self.by_device.pop(device)
        return None

    def _device_of(self, job: int) -> list[int]:
        return [device for device, run in self.by_device.items() if run.job.id == job]

    def _devices(self, holder: int) -> range:
        return range(holder * self._STRIDE, holder * self._STRIDE + self._lulls[holder].gpus)

"""Samples simulated GPUs: one is as busy as its run keeps one CPU. Nothing else is made up."""

import time
from collections.abc import Collection
from contextlib import suppress

import psutil

from gpufund.agent import processes
from gpufund.agent.gpus import Gpus
from gpufund.agent.journal import Journal
from gpufund.agent.records import RunFolder, now, seconds_between
from scheduling.protocols.agent import DeviceReport
from telemetry.protocol import ProcessReading, Reading


class SimulatedMeter:
    def __init__(self, gpus: Gpus, journal: Journal) -> None:
        self._gpus, self._journal = gpus, journal
        self._earlier: dict[str, tuple[float, dict[str, float]]] = {}

    def devices(self) -> list[DeviceReport]:
        return self._gpus.read(())

    def read(self) -> list[Reading]:
        indexes = {each["uuid"]: each["index"] for each in self.devices()}
        return [
            Reading(uuid=uuid, index=indexes[uuid], utilisation=_together(runs), processes=runs)
            for uuid, runs in self.processes(indexes).items()
        ]

    def processes(self, cards: Collection[str]) -> dict[str, list[ProcessReading]]:
        """One for each run on each of the cards."""
        found: dict[str, list[ProcessReading]] = {card: [] for card in cards}
        folders = [
            each for each in self._journal.runs() if each.end() is None and found.keys() & each.devices()
        ]
        self._earlier = {
            each.uuid: self._earlier[each.uuid] for each in folders if each.uuid in self._earlier
        }
        for folder in folders:
            utilisation = self._utilisation(folder)
            for card in found.keys() & folder.devices():
                found[card].append(ProcessReading(run=folder.uuid, utilisation=utilisation))
        return found

    def has_news(self) -> bool:
        return False

    def _utilisation(self, folder: RunFolder) -> float | None:
        start, used, at_s = folder.start(), _cpu_seconds(folder), time.monotonic()
        if start is None:
            return None
        since_s, before = self._earlier.get(folder.uuid, (at_s - seconds_between(start, now()), {}))
        self._earlier[folder.uuid] = at_s, used
        spent_s = sum(max(seconds - before.get(key, 0), 0) for key, seconds in used.items())
        return min(round(100 * spent_s / (at_s - since_s), 1), 100) if at_s > since_s else None


def _together(runs: list[ProcessReading]) -> float | None:
    rates = [each["utilisation"] for each in runs]
    return None if None in rates else min(sum(filter(None, rates)), 100)


def _cpu_seconds(folder: RunFolder) -> dict[str, float]:
    """By process, with the children that each has outlived."""
    seen, used = folder.seen(), {}
    for process in processes.strays(folder.uuid, seen["processes"] if seen else []):
        with suppress(psutil.Error):
            used[process.key] = sum(psutil.Process(process.pid).cpu_times()[:4])
    return used

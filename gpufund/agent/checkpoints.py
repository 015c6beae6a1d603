"""Sees when a job last saved: the latest change under its checkpoint directory, once writing has stopped."""

import math
import os
import select
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gpufund.agent.job import Job, become
from gpufund.agent.records import RunFolder, uptime_s

LOOK_EVERY_S = 30
SETTLE_S = 2
"""A run may be stopped as soon as it has saved, so a save counts only after this long with no change."""
LONGEST_SAVE_S = 600
"""A directory that never comes to rest counts as saved this often."""
MOST_FILES = 100_000


class CheckpointWatch:
    """A child looks, as the job's owner. So root reads nobody's files, and a hung mount holds up nothing."""

    def __init__(self, folder: RunFolder, job: Job) -> None:
        self._folder, self._job = folder, job
        self._latest_s = time.time()
        self._unsettled_s: float | None = None
        """The latest change at the last look, if that was new."""
        self._changing_since_s = 0.0
        self._next_save_s = self._latest_s + (job.get("first_save_s") or math.inf)
        """When it should save next, if it keeps its pace. Looks come quickly from then on."""
        self._answer: int | None = None
        self._pause_s = 1.0
        self._next_look_s = uptime_s() + self._pause_s

    def poll(self) -> None:
        with suppress(OSError):
            if self._answer is not None:
                self._collect(self._answer)
            elif time.time() >= self._next_save_s and self._unsettled_s is None:
                self._next_save_s, self._pause_s, self._next_look_s = math.inf, 1.0, 0
            elif uptime_s() >= self._next_look_s:
                self._pause_s = min(self._pause_s * 1.5, LOOK_EVERY_S)
                self._next_look_s = uptime_s() + self._pause_s
                self._look()

    def look_at_the_end(self) -> None:
        """For a save that the job made as it stopped."""
        with suppress(OSError):
            self._look()
            if self._answer is not None and select.select([self._answer], [], [], SETTLE_S)[0]:
                self._record(self._read(self._answer))

    def _look(self) -> None:
        self._answer, pen = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            if os.fork() == 0:
                try:
                    become(self._job["owner"])
                    os.write(pen, str(max(map(latest_change_s, self._job["checkpoint_dirs"]))).encode())
                finally:
                    os._exit(0)
        finally:
            os.close(pen)

    def _read(self, answer: int) -> float:
        changed_s = float(os.read(answer, 100) or 0)  # It raises while the child is still looking.
        os.close(answer)
        self._answer = None
        return changed_s

    def _collect(self, answer: int) -> None:
        changed_s = self._read(answer)
        if self._unsettled_s is None:
            self._changing_since_s = uptime_s()
        is_settled = changed_s == self._unsettled_s or uptime_s() - self._changing_since_s > LONGEST_SAVE_S
        if is_settled or changed_s <= self._latest_s:
            self._unsettled_s = None
            self._record(changed_s)
        else:
            self._unsettled_s, self._next_look_s = changed_s, uptime_s() + SETTLE_S

    def _record(self, changed_s: float) -> None:
        if changed_s > self._latest_s:
            self._next_save_s = changed_s + (changed_s - self._latest_s)
            self._latest_s, self._pause_s = changed_s, 1.0
            self._next_look_s = uptime_s() + self._pause_s
            self._folder.record_save(min(changed_s, time.time()))


def latest_change_s(directory: str) -> float:
    latest_s = 0.0
    files = (Path(folder, name) for folder, _, names in os.walk(directory) for name in names)
    for path in islice(files, MOST_FILES):
        with suppress(OSError):
            latest_s = max(latest_s, path.lstat().st_mtime)
    return latest_s

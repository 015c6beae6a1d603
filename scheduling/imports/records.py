"""What the readers find in a file, and what the command sends of it."""

import re
from typing import NamedTuple

from accounts.base.units import LONGEST_DURATION_S
from scheduling.imports.notation import ENDINGS, OPEN_STATES, Tres

MOST_AT_ONCE = 5000
MOST_GPUS = 1_000_000
LONGEST_TEXT = 200
_OUTSIDE_ID = re.compile(r"\d{1,10}(?:[_+]\d{1,10})?", re.ASCII)
_NOT_TEXT = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Record(NamedTuple):
    """One stay of a job in Slurm's queue, with its run if it had one. Times are Unix times, or 0 for none."""

    line: int
    job_id: str
    raw_id: str
    user: str
    account: str
    name: str
    state: str
    exit_code: int
    submit_s: int
    eligible_s: int
    start_s: int
    end_s: int
    limit_s: int
    gpus: int
    cpus: int
    memory_mb: int
    nodes: int
    node_list: str

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES or (not self.end_s and ENDINGS[self.state].may_go_on)


class Found(NamedTuple):
    record: Record
    cluster: str
    partition: str


class Problem(NamedTuple):
    line: int
    cause: str


class Step(NamedTuple):
    """A part of a job. It repeats the job's GPUs, so it is only counted."""

    line: int


class NameLine(NamedTuple):
    """A line that is no row, and was taken for the rest of the text that ended the row above."""

    line: int


Item = Found | Problem | Step | NameLine
_TYPES = tuple(Record.__annotations__.values())


def as_record(row: object) -> Record | None:
    """None unless the list has a record's shape."""
    return Record._make(row) if isinstance(row, list) and tuple(map(type, row)) == _TYPES else None


def one_line(text: str) -> str:
    text = text[:LONGEST_TEXT]
    return text if text.isprintable() else _NOT_TEXT.sub(" ", text)


def what_ran(start_s: int, end_s: int, allocated: Tres, requested: Tres) -> tuple[int, Tres]:
    """The start and size. A job that was cancelled as it waited may have a Start, but no allocation."""
    if any(allocated):
        return start_s, allocated
    if 0 < start_s < end_s and requested.gpus:
        raise ValueError("It ran and had asked for GPUs, but what it was allocated is missing.")
    return 0, requested


def fault_of(record: Record, now_s: int) -> str | None:
    """Why a record that has the right shape cannot be stored."""
    if not (_OUTSIDE_ID.fullmatch(record.job_id) and _OUTSIDE_ID.fullmatch(record.raw_id)):
        return "Its id is not a job's id."
    if record.state not in ENDINGS:
        return f"{record.state[:40]!r} is not a state in which a job ends."
    if not 0 < record.gpus <= MOST_GPUS:
        return f"It does not have from 1 to {MOST_GPUS:,} GPUs."
    amounts = (record.cpus, record.memory_mb >> 20, record.nodes, record.exit_code, record.limit_s)
    if min(amounts) < 0 or max(amounts) >= 2**31:
        return "Its CPUs, memory, nodes, exit code or time limit are out of range."
    return _fault_of_times(record, now_s)


def _fault_of_times(record: Record, now_s: int) -> str | None:
    if not record.end_s:
        return f"It is {record.state}, but has no End."
    if min(record.submit_s, record.start_s or record.end_s) < now_s - LONGEST_DURATION_S:
        return "Its Submit or Start is missing, or over ten years ago."
    if record.end_s < max(record.start_s, record.submit_s):
        return "Its End is before its Start or Submit."
    if record.end_s > now_s:
        return "Its End is in the future. Check --timezone."
    return None

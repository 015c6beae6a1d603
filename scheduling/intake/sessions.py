"""Shells and notebooks. Only a session's owner gets into it: not even an operator does.

A terminal is relayed in short requests, so it holds no web thread and needs no route to the node. Keys wait
in the database for the agent's next report, and the screen comes back as the run's log.
"""

from base64 import b64encode
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction

from accounts.base import clock
from accounts.base.errors import Forbidden, Refused
from accounts.models import Person
from scheduling.intake.submission import NOTEBOOK_TOKEN
from scheduling.lifecycle.logs import log_size, read_log
from scheduling.models import Environment, Job, Run
from scheduling.models.work import Terminal
from scheduling.protocols.agent import TerminalOrder

MOST_KEYS_BYTES = 64 * 1024
"""The most that may wait for the node."""
REPLAY_BYTES = 4096
WATCHED_FOR = timedelta(seconds=30)


class Screen(NamedTuple):
    output: bytes
    next_offset: int
    accepted: int
    """How many of the keys were taken. The rest are to be sent again."""
    warning: str
    warned_at: datetime | None
    ended: bool


class Link(NamedTuple):
    url: str
    node: str


def use_terminal(
    *, actor: Person, job: Job, keys: bytes, rows: int, columns: int, offset: int | None
) -> Screen:
    """Type into a shell, and read its output from `offset`: by default, from shortly before its end."""
    _require_session(actor, job, Job.Session.SHELL)
    run = job.runs.select_related("terminal").last()
    if run is None:
        return Screen(b"", 0, 0, "", None, job.ended_at is not None)
    accepted = 0 if run.end else _type(run, keys, rows, columns)
    offset = max(log_size(run.uuid) - REPLAY_BYTES, 0) if offset is None else offset
    output = read_log(run.uuid, offset)
    ended = job.ended_at is not None and not output
    return Screen(output, offset + len(output), accepted, run.warning, run.warned_at, ended)


def _type(run: Run, keys: bytes, rows: int, columns: int) -> int:
    now, known = clock.now(), getattr(run, "terminal", None)
    is_same = known and (known.rows, known.columns) == (rows, columns)
    if known and is_same and not keys and now - known.watched_at < WATCHED_FOR / 2:
        return 0
    with transaction.atomic():
        if not Run.objects.select_for_update(no_key=True).filter(pk=run.pk, end=None):
            return 0
        terminal, _ = Terminal.objects.select_for_update().get_or_create(run=run)
        taken = keys[: MOST_KEYS_BYTES - len(terminal.keys)]
        terminal.keys = bytes(terminal.keys) + taken
        terminal.rows, terminal.columns, terminal.watched_at = rows, columns, now
        terminal.save()
    return len(taken)


def terminal_order(run: Run, typed_bytes: int) -> TerminalOrder | None:
    """What a shell's node is to pass on, given that it has the first `typed_bytes`."""
    terminal = Terminal.objects.filter(run=run).first()
    if terminal and terminal.keys and typed_bytes > terminal.offset:
        with transaction.atomic():
            if terminal := Terminal.objects.select_for_update().filter(run=run).first():
                delivered = min(max(typed_bytes - terminal.offset, 0), len(terminal.keys))
                terminal.keys, terminal.offset = bytes(terminal.keys)[delivered:], terminal.offset + delivered
                terminal.save(update_fields=["keys", "offset"])
    if terminal is None:
        return None
    return {
        "offset": terminal.offset,
        "keys": b64encode(terminal.keys).decode(),
        "rows": terminal.rows,
        "columns": terminal.columns,
        "watched": terminal.watched_at is not None and clock.now() - terminal.watched_at < WATCHED_FOR,
    }


def notebook_link(*, actor: Person, job: Job) -> Link | None:
    """None unless the notebook is listening."""
    _require_session(actor, job, Job.Session.NOTEBOOK)
    run = job.runs.filter(end=None).exclude(address="").first()
    environment = Environment.objects.filter(job=job).first()
    if run is None or environment is None:
        return None
    node = run.allocations.values_list("node__name", flat=True)[0]
    return Link(f"http://{run.address}/?token={environment.variables[NOTEBOOK_TOKEN]}", node)


def _require_session(actor: Person, job: Job, session: Job.Session) -> None:
    if actor.pk != job.person_id:
        raise Forbidden(f"{job} belongs to {job.person}. Only they may attach to it.")
    if job.session != session:
        raise Refused(f"{job} is not a {session}. `gpufund logs -f {job.pk}` follows its output.")

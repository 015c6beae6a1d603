"""Warnings about running jobs: a session that nears its limit, and a long job that never saves."""

from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from accounts.base import clock
from accounts.base.units import HOUR, format_duration
from accounts.notices.outbox import notify
from scheduling.lifecycle.jobs import note, warn_session
from scheduling.models import Decision, Run
from scheduling.wording import format_moment

UNSAVED_S = HOUR
"""How long a resumable job may run before its first checkpoint is missed."""


def remind_owners() -> None:
    """Each run is warned once."""
    now = clock.now()
    for run in _unwarned().filter(job__interactive=True, job__time_limit_s__isnull=False):
        assert run.start is not None
        left_s = run.job.time_left_s or 0
        end = run.start + timedelta(seconds=left_s)
        if (end - now).total_seconds() <= min(run.pool.rules.warning_s, left_s / 2):
            text = f"This session reaches its time limit at {format_moment(end)}. Save your work."
            _warn(run, f"{run.job} is about to reach its time limit", text)
    saved = Run.objects.filter(job=OuterRef("job"), saved_at__isnull=False)
    long = _unwarned().filter(job__resumable=True, start__lte=now - timedelta(seconds=UNSAVED_S))
    for run in long.exclude(job__checkpoint_dir="").filter(~Exists(saved)):
        text = (
            f"It has run for over {format_duration(UNSAVED_S)} and has saved no checkpoint, "
            "so a preemption would lose all its work. Have it save to $GPUFUND_CHECKPOINT_DIR."
        )
        _warn(run, f"{run.job} has never saved a checkpoint", text)


def _unwarned() -> QuerySet[Run]:
    warned = Decision.objects.filter(
        job=OuterRef("job"), run_number=OuterRef("number"), kind=Decision.Kind.WARNING
    )
    runs = Run.objects.filter(end=None, phase=Run.Phase.ACTIVE, wanted=Run.Wanted.RUN)
    return runs.filter(~Exists(warned)).select_related("pool", "job__person")


@transaction.atomic
def _warn(run: Run, subject: str, text: str) -> None:
    warn_session(run, text)
    note(run.job, Decision.Kind.WARNING, text)
    notify(
        key=f"reminder:{run.uuid}",
        kind="job.warning",
        people=[run.job.person],
        subject=subject,
        body=text,
        link=f"/jobs/{run.job_id}/",
        private=True,
    )

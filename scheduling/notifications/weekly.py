"""Each person's note of the week that has just ended."""

from collections import defaultdict
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from accounts.base import clock
from accounts.base.sql import consistent_read
from accounts.base.units import format_gpu_time
from accounts.models import Person
from accounts.models.notices import Notice
from accounts.notices.outbox import notify
from budgets.costs.spending import Piece, Spending, read_pieces
from budgets.models import Pool
from budgets.periods import span_around
from scheduling.lifecycle.jobs import with_simulated
from scheduling.lifecycle.metering import tails
from scheduling.models import Job
from scheduling.reports.job_costs import format_cost

MOST_LISTED = 10


def send_weekly_notes() -> None:
    """To everyone who held GPUs last week, from Monday to Sunday in the site's zone."""
    now = clock.now()
    start, end = span_around(span_around(now, "week").start - timedelta(seconds=1), "week")
    monday = timezone.localdate(start)
    key, sunday = f"weekly:{monday}", monday + timedelta(days=6)
    if Notice.objects.filter(key=key).exists():
        return
    with consistent_read():
        where = Q(pool__in=Pool.objects.all())
        pieces = read_pieces(start=start, end=end, where=where, tails=tails(now), detailed=True)
    by_person: dict[int, list[Piece]] = defaultdict(list)
    for piece in pieces:
        by_person[piece.person_id].append(piece)
    notes = {person: _note(by_person[person.pk]) for person in Person.objects.filter(pk__in=by_person)}
    with transaction.atomic():
        for person, (headline, body) in notes.items():
            notify(
                key=key,
                kind="weekly",
                people=[person],
                subject=f"Your week of {monday}: {headline}",
                body=body,
                link=f"/statements/?from={monday}&through={sunday}&mine=on",
                private=True,
            )


def _note(pieces: list[Piece]) -> tuple[str, str]:
    total = Spending()
    by_job: dict[int | None, Spending] = defaultdict(Spending)
    for piece in pieces:
        for spending in (total, by_job[piece.job_id]):
            spending.count(piece.mgpu_s, piece.paid_by, piece.cost)
    ranked = sorted(filter(None, by_job), key=lambda job: (-by_job[job].held_mgpu_s, job))
    jobs = with_simulated(Job.objects.all()).in_bulk(ranked[:MOST_LISTED])
    lines = [
        f"Held {format_gpu_time(total.held_mgpu_s)}, with {format_gpu_time(total.charged_mgpu_s)} charged."
    ]
    lines += [f"{_label(jobs[job])}: {_amounts(by_job[job])}" for job in ranked[:MOST_LISTED] if job in jobs]
    if len(ranked) > MOST_LISTED:
        lines.append(f"And {len(ranked) - MOST_LISTED:,} smaller, which the statement lists.")
    return f"{len(ranked):,} job{'s' * (len(ranked) != 1)}, {_amounts(total)}", "\n".join(lines)


def _label(job: Job) -> str:
    facts = [job.name, job.get_state_display().lower(), "simulated GPUs" * getattr(job, "simulated", False)]
    return f"{job} ({', '.join(filter(None, facts))})"


def _amounts(spending: Spending) -> str:
    return ", ".join(filter(None, [format_gpu_time(spending.held_mgpu_s), format_cost(spending)]))

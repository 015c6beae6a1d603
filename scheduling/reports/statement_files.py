"""A statement as a file. Each row carries the period, and there is no row of totals, so columns add up."""

from decimal import Decimal

from django.conf import settings
from django.http import HttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from accounts.base.units import GPU, GPU_HOUR
from budgets.files.sheets import CONTENT_TYPES, csv_bytes, xlsx_bytes
from scheduling.reports.statements import Line, Statement

HEADER = (
    *("from", "to", "account", "person", "job", "job_name", "pool", "simulated", "paid_by", "grant"),
    *("gpu_seconds", "gpu_hours", "price", "cost", "currency", "corrected_by", "reason"),
)


def download(statement: Statement, kind: str) -> HttpResponse:
    """`kind` is csv or xlsx."""
    start, end = (timezone.localtime(each) for each in statement.span)
    rows = [(start.isoformat(), end.isoformat(), *_cells(line)) for line in statement.lines]
    content = (csv_bytes if kind == "csv" else xlsx_bytes)(HEADER, rows)
    whose = slugify(statement.account.path.replace("/", "-"))[:100] if statement.account else "all"
    name = f"statement-{whose}-{start:%Y-%m-%d}.{kind}"
    headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=name)}
    return HttpResponse(content, content_type=CONTENT_TYPES[kind], headers=headers)


def _cells(line: Line) -> tuple[object, ...]:
    return (
        *(line.account, line.person, line.job, line.job_name, line.pool, "yes" if line.simulated else "no"),
        *(line.paid_by or "nothing", line.grant),
        *(Decimal(line.mgpu_s) / GPU, round(Decimal(line.mgpu_s) / GPU_HOUR, 6).normalize()),
        *(line.price and line.price.normalize(), line.cost, settings.CURRENCY, line.author, line.reason),
    )

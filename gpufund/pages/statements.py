"""Statements, and the refunds and corrections that managers make from them."""

from datetime import date, timedelta
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.core.paginator import Paginator
from django.core.validators import MaxValueValidator, MinValueValidator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from accounts.access import accounts_of, require
from accounts.base import clock
from accounts.base.errors import NotFound
from accounts.base.units import format_gpu_time
from accounts.models import Person, Role
from accounts.pages import PageForm, page
from accounts.tree import find_account
from budgets.files.sheets import CONTENT_TYPES
from budgets.models import Pool
from budgets.periods import Span, midnight, span_around
from gpufund.pages.caps import answer
from scheduling.forms import CorrectionForm
from scheduling.models import Job
from scheduling.reports.job_costs import format_cost, job_costs
from scheduling.reports.statement_files import download
from scheduling.reports.statements import Statement, statement_for

PAGE_SIZE = 100
MOST_ENTRIES = 10_000
"""Of the ledger, for a page that lists jobs. A download always does."""


def _day_field(label: str) -> forms.DateField:
    bounds = [MinValueValidator(date(2000, 1, 1)), MaxValueValidator(date(2999, 12, 31))]
    return forms.DateField(
        label=label, widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"), validators=bounds
    )


class Choice(PageForm):
    """Which statement. Its days are whole days in the site's zone, and the last is included."""

    account = forms.CharField(required=False, widget=forms.Select)
    pool = forms.ModelChoiceField(Pool.objects.all(), required=False, to_field_name="name", empty_label="All")
    through = _day_field("Last day")
    mine = forms.BooleanField(label="Only my jobs", required=False)

    def __init__(self, person: Person, query: dict[str, Any]) -> None:
        super().__init__(_days(span_around(clock.now(), "month")) | query)
        self.fields["from"] = _day_field("First day")
        self.fields["from"].widget.attrs["class"] = "form-control"
        paths = accounts_of(person, Role.Kind.VIEWER).values_list("path", flat=True)
        self.fields["account"].widget.choices = [
            ("", "All"),
            *((each, each) for each in paths),
        ]
        self.order_fields(["account", "pool", "from", "through", "mine"])

    def clean(self) -> None:
        first, last = self.cleaned_data.get("from"), self.cleaned_data.get("through")
        if first and last and last < first:
            self.add_error("through", "This is before the first day.")

    def statement(self, person: Person, most_entries: int | None = None) -> Statement:
        chosen = self.cleaned_data
        return statement_for(
            actor=person,
            span=Span(midnight(chosen["from"]), midnight(chosen["through"] + timedelta(days=1))),
            account=find_account(chosen["account"]) if chosen["account"] else None,
            person=person if chosen["mine"] else None,
            pool=chosen["pool"],
            most_entries=most_entries,
        )


class CorrectionPageForm(PageForm, CorrectionForm):
    pass


@page
def statements(request: HttpRequest, person: Person) -> HttpResponse:
    form = Choice(person, request.GET.dict())
    context = {"title": "Statements", "form": form, "shortcuts": _shortcuts()}
    if not form.is_valid():
        return render(request, "costs/statement.html", context, status=400)
    if (kind := request.GET.get("download", "")) in CONTENT_TYPES:
        return download(form.statement(person), kind)
    statement = form.statement(person, MOST_ENTRIES)
    shown = Paginator(statement.lines, PAGE_SIZE).get_page(request.GET.get("page"))
    jobs = Job.objects.filter(
        pk__in={line.job for line in shown}, account__in=accounts_of(person, Role.Kind.MANAGER)
    )
    context |= {
        "statement": statement,
        "total": statement.total,
        "people": statement.totals("person").items(),
        "accounts": statement.totals("account").items(),
        "payers": statement.totals("payer").items(),
        "page": shown,
        "correctable": set(
            (jobs if person.is_operator else jobs.exclude(person=person)).values_list("id", flat=True)
        ),
    }
    return render(request, "costs/statement.html", context)


@page
def correct_job(request: HttpRequest, person: Person, pk: int) -> HttpResponse:
    job = Job.objects.filter(pk=pk).first()
    if job is None:
        raise NotFound(f"There is no job {pk}. Pick one from a statement.")
    require(person, Role.Kind.MANAGER, job.account)
    spent = job_costs([job], clock.now())[job.pk]
    charged = ", ".join(filter(None, [format_gpu_time(spent.charged_mgpu_s), format_cost(spent)]))
    note = (
        f"It belongs to {job.person} in {job.account}, and has been charged {charged}. "
        "This adds entries to the ledger at the end of the job's time, and changes none."
    )
    months = Span(
        span_around(job.submitted_at, "month").start, span_around(job.ended_at or clock.now(), "month").end
    )
    back = f"/statements/?{urlencode({'account': job.account.path, **_days(months)})}"
    form = CorrectionPageForm(request.POST if request.method == "POST" else None)
    title = f"Refund or correct job {job.pk}"
    return answer(
        request, form, lambda: form.save(person, job), back=back, title=title, note=note, button="Book"
    )


def _days(span: Span) -> dict[str, str]:
    first, after = map(timezone.localdate, span)
    return {"from": str(first), "through": str(after - timedelta(days=1))}


def _shortcuts() -> list[tuple[str, str, str]]:
    shortcuts = []
    for period in ("month", "week"):
        this = span_around(clock.now(), period)
        for label, span in (("This", this), ("Last", span_around(this.start - timedelta(seconds=1), period))):
            days = _days(span)
            shortcuts.append((f"{label} {period}", days["from"], days["through"]))
    return shortcuts

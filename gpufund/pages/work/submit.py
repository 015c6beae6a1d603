"""The form for a new job, and the forecast beside it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from accounts.base.errors import Forbidden, Refused
from accounts.base.units import GPU, parse_duration
from accounts.models import Account, Person, Role
from accounts.pages import PageForm, page
from budgets.costs.caps import caps_binding
from budgets.grants.forms import offer, open_accounts
from budgets.models import Pool
from budgets.sizes import Size
from gpufund.pages.asking import posted
from scheduling.api.job_serializers import MOST_GPUS
from scheduling.caps import readings
from scheduling.intake.dry_runs import dry_run
from scheduling.intake.submission import Submission, submit_job
from scheduling.models.jobs import new_key

SHELL = ("/bin/bash", "-lc")
"""A browser has no environment to pass on, so a login shell makes one."""
_CODE = {"class": "form-control font-monospace", "spellcheck": "false", "autocapitalize": "off"}


class DurationField(forms.CharField):
    """In seconds."""

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        try:
            seconds = parse_duration(text) if text else None
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from None
        if seconds == 0:
            raise forms.ValidationError("That is no time at all. Give a duration like 2h, or leave it empty.")
        return seconds


class SizeField(forms.CharField):
    def clean(self, value: Any) -> Any:
        try:
            size = Size.parse(super().clean(value)[:40])
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from None
        if max(size) > MOST_GPUS * GPU:
            raise forms.ValidationError(f"That is too many. Ask for at most {MOST_GPUS:,}.")
        return size


class Terms(PageForm):
    """All that a forecast depends on."""

    account = forms.ModelChoiceField(Account.objects.none(), empty_label=None, help_text="Its budget pays.")
    pool = forms.ModelChoiceField(Pool.objects.all(), empty_label=None)
    gpus = SizeField(
        label="GPUs", initial="1", help_text="Like 4, 0.25 of a card, or 2-8 if it is resumable."
    )
    time_limit = DurationField(required=False, help_text="Like 15m or 2d. It is stopped then.")
    min_runtime = DurationField(
        label="Minimum runtime", required=False, help_text="How long nobody may preempt it, like 2h."
    )
    resumable = forms.BooleanField(
        required=False, help_text="It saves checkpoints, so it is queued again if it is preempted."
    )
    unprotected = forms.BooleanField(required=False, help_text="Free, but it may be preempted at any time.")
    over_cap = forms.CharField(
        label="Reason to go past a cap",
        required=False,
        help_text="A cap is reached. Your team will see this.",
    )

    def __init__(self, person: Person, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.person, accounts = person, open_accounts(person, Role.Kind.MEMBER)
        if not accounts.exists():
            raise Forbidden(
                "You are not a member of any account yet. Ask a manager or an operator for the role."
            )
        offer(self, "account", accounts)
        if len(pools := Pool.objects.all()[:2]) == 1:
            self.fields["pool"].widget, self.initial["pool"] = forms.HiddenInput(), pools[0].pk
        if not any(each.is_reached for each in readings(list(caps_binding(person).filter(hard=False)))):
            del self.fields["over_cap"]

    def arguments(self, **launch: Any) -> dict[str, Any]:
        typed = self.cleaned_data
        submission = Submission(
            mgpu=typed["gpus"].mgpu,
            most_mgpu=typed["gpus"].most_mgpu,
            time_limit_s=typed["time_limit"],
            min_runtime_s=typed["min_runtime"],
            resumable=typed["resumable"],
            unprotected=typed["unprotected"],
            over_cap=typed.get("over_cap", ""),
            **launch,
        )
        return {
            "actor": self.person,
            "submission": submission,
            "pool": typed["pool"],
            "account": typed["account"],
        }


class NewJob(Terms):
    command = forms.CharField(
        widget=forms.Textarea(_CODE | {"rows": 3, "placeholder": "python train.py"}),
        help_text="Bash runs it on the GPU machine, after your login profile.",
    )
    directory = forms.CharField(
        max_length=4096, widget=forms.TextInput(_CODE), help_text="Where it runs, on that machine."
    )
    name = forms.CharField(required=False, max_length=200, help_text="Everyone sees it in the queue.")
    key = forms.SlugField(widget=forms.HiddenInput, initial=new_key, max_length=100, required=False)
    """So that a form which is sent twice makes one job."""
    field_order = ["command", "directory", "account", "gpus", "time_limit", "min_runtime"]

    def launch(self) -> dict[str, Any]:
        typed = self.cleaned_data
        return {
            "command": [*SHELL, typed["command"].replace("\r\n", "\n")],
            "directory": typed["directory"],
            "name": typed["name"],
            "idempotency_key": typed["key"],
        }


@page
def submit(request: HttpRequest, person: Person) -> HttpResponse:
    form = NewJob(person, posted(request), initial=_as_last_time(person))
    if form.is_valid():
        with form.showing_refusal():
            job, contract, _ = submit_job(**form.arguments(**form.launch()))
            messages.success(request, " ".join([f"Submitted job {job.pk}.", *contract.terms]))
            return redirect("job", job.pk)
    return render(request, "work/submit.html", {"title": "Submit a job", "form": form})


@require_POST
@page
def forecast(request: HttpRequest, person: Person) -> HttpResponse:
    form, outcome = Terms(person, request.POST), None
    if form.is_valid():
        with form.showing_refusal():
            outcome = dry_run(**form.arguments(command=SHELL, directory="/"))
    return render(request, "work/forecast.html", {"form": form, "outcome": outcome})


def _as_last_time(person: Person) -> dict[str, Any]:
    if last := person.jobs.last():
        return {"account": last.account_id, "pool": last.pool_id, "directory": last.directory}
    return {"account": person.roles.exclude(kind=Role.Kind.VIEWER).values_list("account", flat=True).first()}

"""Budget files: export, and import in two steps, of which the first changes nothing."""

from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from accounts.base.errors import Forbidden, Refused
from accounts.models import Person
from accounts.pages import PageForm, page
from accounts.tree import Directory
from budgets.models import Pool
from budgets.shares.budget_file import LARGEST_FILE_BYTES, LARGEST_FILE_MB, read_shares
from budgets.shares.dated import Change, fingerprint, set_budgets
from budgets.shares.exchange import by_pool, export_response
from gpufund.pages.allocate.screen import TermsForm, manages_anything, screen
from scheduling.allocating.previews import start_preview
from scheduling.models.previews import Preview

Budgets = dict[Pool, dict[str, Decimal]]


class UploadForm(PageForm):
    file = forms.FileField(
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt,.xlsx"}),
        help_text=f"CSV or XLSX, up to {LARGEST_FILE_MB} MB.",
    )
    pool = forms.ModelChoiceField(Pool.objects.all(), required=False, empty_label="As the file says")
    starts_at = TermsForm.base_fields["starts_at"]


class ConfirmForm(TermsForm):
    """It carries the file's shares, so that nothing is stored until they are applied."""

    shares = forms.CharField(widget=forms.HiddenInput)
    expected = forms.CharField(widget=forms.HiddenInput)
    create_accounts = forms.BooleanField(required=False)

    def __init__(self, data: dict[str, Any]) -> None:
        super().__init__(data)
        self.fields["starts_at"].widget = forms.HiddenInput()


@page
def export(request: HttpRequest, viewer: Person, kind: str) -> HttpResponse:
    return export_response(viewer, kind)


@page
def upload(request: HttpRequest, viewer: Person) -> HttpResponse:
    _require_manager(viewer)
    form = UploadForm(request.POST, request.FILES) if request.method == "POST" else UploadForm()
    if form.is_valid():
        with form.showing_refusal():
            file, pool = form.cleaned_data["file"], form.cleaned_data["pool"]
            lines = read_shares(file.read(LARGEST_FILE_BYTES + 1), source=file.name)
            if not (pool or lines[0][0]) and Pool.objects.count() > 1:
                raise Refused(f"{file.name} has no column for the pool. Choose the pool that it is for.")
            budgets = by_pool(lines, pool and pool.name)
            changes = _dry_run(viewer, budgets, form)
            data = {"shares": _pack(budgets), "starts_at": request.POST.get("starts_at", "")}
            return _review(request, viewer, data, changes)
    return screen(request, viewer, "upload", {"title": "Import budgets", "form": form})


@page
def confirm(request: HttpRequest, viewer: Person) -> HttpResponse:
    _require_manager(viewer)
    if request.method != "POST":
        return redirect("allocate-import")
    form = ConfirmForm(request.POST.dict())
    form.excuse_reason()
    if not form.is_valid():
        raise Refused("The form is not as it was sent. Import the file again.")
    budgets = _unpack(form.cleaned_data["shares"])
    changes, previews, refusal = _dry_run(viewer, budgets, form), [], ""
    try:
        if "save" in request.POST:
            _apply(viewer, budgets, changes, form)
            messages.success(request, f"Imported {len(changes):,} share{'s' * (len(changes) != 1)}.")
            return redirect("allocate")
        previews = _start_previews(viewer, changes)
    except Refused as error:
        refusal = str(error)
    return _review(request, viewer, request.POST.dict(), changes, previews=previews, refusal=refusal)


def _require_manager(viewer: Person) -> None:
    if not manages_anything(viewer):
        raise Forbidden("Only a manager may import budgets. Send the file to one.")


def _dry_run(viewer: Person, budgets: Budgets, form: PageForm) -> list[Change]:
    start = form.cleaned_data["starts_at"]
    return set_budgets(
        actor=viewer, budgets=budgets, reason="A dry run", starts_at=start, create_accounts=True, dry_run=True
    )


def _apply(viewer: Person, budgets: Budgets, changes: list[Change], form: ConfirmForm) -> None:
    terms = {name: form.cleaned_data[name] for name in ("reason", "starts_at", "expected", "create_accounts")}
    if any(each.is_new for each in changes) and not terms["create_accounts"]:
        raise Refused(
            "The file names accounts that do not exist. Correct it, or tick the box to create them."
        )
    set_budgets(actor=viewer, budgets=budgets, **terms)


def _start_previews(viewer: Person, changes: list[Change]) -> list[Preview]:
    """A new account has no jobs to replay, so its share stays with its parent."""
    directory = Directory()
    shares: dict[Pool, dict[int, Decimal]] = {}
    for each in changes:
        if not each.is_new:
            shares.setdefault(each.pool, {})[directory.find(each.account).pk] = each.after
    if not shares:
        raise Refused("The file only adds accounts, which have no jobs to replay.")
    return [start_preview(actor=viewer, pool=pool, shares=wanted) for pool, wanted in shares.items()]


def _review(
    request: HttpRequest, viewer: Person, data: dict[str, Any], changes: list[Change], **more: object
) -> HttpResponse:
    form = ConfirmForm(data | {"expected": fingerprint(changes)})
    form.excuse_reason()
    form.is_valid()
    context = {
        "title": "Check the import",
        "form": form,
        "lines": sorted(changes, key=lambda each: not each.is_new),
        "new": len({each.account for each in changes if each.is_new}),
    }
    return screen(request, viewer, "confirm", context | more)


def _pack(budgets: Budgets) -> str:
    lines = [(pool.name, path, str(share)) for pool in budgets for path, share in budgets[pool].items()]
    return signing.dumps(lines, salt=__name__, compress=True)


def _unpack(packed: str) -> Budgets:
    try:
        lines = signing.loads(packed, salt=__name__)
    except signing.BadSignature:
        raise Refused("The form is not as it was sent. Import the file again.") from None
    return by_pool([(pool, path, Decimal(share)) for pool, path, share in lines], None)

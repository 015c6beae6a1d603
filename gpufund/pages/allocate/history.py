"""Who changed which shares and why, and the page on which a change is undone."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from accounts.admin.base import text_field
from accounts.models import Person
from accounts.pages import PageForm, page
from budgets.shares.changes import find_change, may_undo, undo_change, visible_changes
from gpufund.pages.allocate.screen import screen

_PAGE_SIZE = 20


class UndoForm(PageForm):
    reason = text_field(help_text="For those who read the history.")


@page
def show(request: HttpRequest, viewer: Person) -> HttpResponse:
    words = request.GET.get("q", "").strip()[:200]
    about = Q(account__path__icontains=words) | Q(reason__icontains=words) | Q(author__username__iexact=words)
    changes = Paginator(visible_changes(viewer, about), _PAGE_SIZE).get_page(request.GET.get("page"))
    return screen(
        request, viewer, "history", {"title": "History of shares", "changes": changes, "words": words}
    )


@page
def undo(request: HttpRequest, viewer: Person, number: int) -> HttpResponse:
    change = find_change(viewer, number)
    form = UndoForm(request.POST if request.method == "POST" else None)
    if form.is_valid():
        with form.showing_refusal():
            undo_change(actor=viewer, change=change, **form.cleaned_data)
            messages.success(request, f"Undid {change}.")
            return redirect("allocate-history")
    context = {
        "title": f"Change {number}",
        "change": change,
        "form": form,
        "may_undo": may_undo(viewer, change),
    }
    return screen(request, viewer, "change", context)

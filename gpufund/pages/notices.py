"""A person's notices."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import path
from django.views.decorators.http import require_POST

from accounts.base.errors import Refused
from accounts.models import Person
from accounts.notices.inbox import choose_email, mark_read
from accounts.pages import page

PAGE_SIZE = 30


class ReadForm(forms.Form):
    up_to = forms.IntegerField(min_value=0, max_value=2**63 - 1)


@page
def notices(request: HttpRequest, person: Person) -> HttpResponse:
    shown = Paginator(person.notices.select_related("account"), PAGE_SIZE).get_page(request.GET.get("page"))
    context = {
        "title": "Notices",
        "page": shown,
        "newest_unread": person.notices.filter(read_at=None).first(),
        "can_email": bool(settings.EMAIL_HOST and person.email),
    }
    return render(request, "notices/list.html", context)


@require_POST
@page
def read(request: HttpRequest, person: Person) -> HttpResponse:
    form = ReadForm(request.POST)
    if not form.is_valid():
        raise Refused("The form does not say which notices were read. Open the page again.")
    mark_read(actor=person, **form.cleaned_data)
    return redirect("notices")


@require_POST
@page
def email(request: HttpRequest, person: Person) -> HttpResponse:
    choose_email(actor=person, wants_email="wanted" in request.POST)
    where = f"also go to {person.email}" if person.wants_email else "stay on this page"
    messages.success(request, f"From now on, your notices {where}.")
    return redirect("notices")


urlpatterns = [
    path("notices/", notices, name="notices"),
    path("notices/read/", read, name="notices-read"),
    path("notices/email/", email, name="notices-email"),
]

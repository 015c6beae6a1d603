"""The terms of an approval, as a form that the pages and the admin share."""

from typing import Any

from django import forms

from accounts.access import accounts_of
from accounts.base.units import GPU_HOUR, format_gpu_time
from accounts.models import Account, Person, Role
from budgets.grants.dates import day_end, last_day
from budgets.grants.forms import day_field
from scheduling.models.requests import Request
from scheduling.requests.amounts import Kind, as_typed, format_amount, parse_amount
from scheduling.requests.routing import givers, means_for

_LABELS: dict[str, str] = {
    Kind.HOURS: "GPU-hours",
    Kind.SHARE: "Share, in percent of the parent",
    Kind.PROTECTION: "Minimum runtime",
}


class Approval(forms.Form):
    def open_to(self, actor: Person, request: Request) -> None:
        self.about = request
        self.fields["amount"] = forms.CharField(
            label=_LABELS[request.kind],
            max_length=50,
            initial=as_typed(request.kind, request.amount),
            help_text=f"Less than {format_amount(request.kind, request.amount)} approves it in part.",
        )
        if request.ends_at:
            self.fields["giver"] = forms.ChoiceField(
                label="Paid by", required=False, choices=_givers(actor, request)
            )
            self.fields["last_day"] = day_field(initial=last_day(request.ends_at))

    def terms(self) -> dict[str, Any]:
        typed, request = self.cleaned_data, self.about
        terms: dict[str, Any] = {"amount": parse_amount(request.kind, typed["amount"])}
        if typed.get("giver"):
            terms["giver"] = Account.objects.get(pk=typed["giver"])
        if request.ends_at and typed["last_day"] != last_day(request.ends_at):
            terms["ends_at"] = day_end(typed["last_day"])
        return terms


def _givers(actor: Person, request: Request) -> list[tuple[int | str, str]]:
    means = means_for(request)
    offers = givers(request, means, accounts_of(actor, Role.Kind.MANAGER)) if means else []
    return [
        (account.pk, f"{account} (up to {format_gpu_time(most - most % GPU_HOUR or most)})")
        for account, most in offers
    ] or [("", "None of your accounts has time on the dates asked for")]

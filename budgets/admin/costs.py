"""The page for prices."""

from django import forms
from django.conf import settings
from django.contrib import admin

from accounts.admin.base import Operation, ServiceAdmin, moment_field, text_field
from budgets.costs.prices import format_price, set_price
from budgets.models import Pool
from budgets.models.costs import Price


class SetPrice(Operation[None]):
    title = "Add price"
    note = "A price holds until the pool's next one. Only charged time costs money."
    pool = forms.ModelChoiceField(Pool.objects.all(), empty_label=None)
    per_gpu_hour = forms.DecimalField(label="Per GPU-hour", help_text=f"In {settings.CURRENCY}.")
    starts_at = moment_field("Leave it empty for now. It can be in the past only if there was no price then.")
    reason = text_field(required=False)

    def perform(self) -> str:
        price = set_price(actor=self.actor, **self.cleaned_data)
        return f"Set the price of {price.pool} to {format_price(price.per_gpu_hour)}."


@admin.register(Price)
class PriceAdmin(ServiceAdmin[Price]):
    list_display = ("pool", "price", "starts_at", "author", "reason")
    fields = (*list_display, "created_at")
    list_select_related = ("pool", "author")
    list_filter = ("pool",)
    ordering = ("-starts_at", "-id")
    adding = SetPrice

    @admin.display(ordering="per_gpu_hour")
    def price(self, price: Price) -> str:
        return format_price(price.per_gpu_hour)

"""Pages of the ledger. Its subtotals know how many entries there are, where counting them takes seconds."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet, Sum

from budgets.models import LedgerEntry
from budgets.models.ledger import Subtotal


class LedgerPages(Paginator[LedgerEntry]):
    def __init__(self, *args: Any, subtotals: QuerySet[Any]) -> None:
        """`subtotals` are filtered as the entries are."""
        super().__init__(*args)
        longest = subtotals.filter(span_s=max(Subtotal.SPANS_S))
        self.count = longest.aggregate(all=Sum("entries", default=0))["all"]

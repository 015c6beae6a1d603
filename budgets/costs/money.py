"""How money is written, for the service and the command line alike."""

from decimal import Decimal

_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}


def format_money(amount: Decimal | float, currency: str) -> str:
    """`$1,250.00` or `0.125 CHF`: two decimals, or as many more as the amount has."""
    whole, _, decimals = f"{abs(amount):,.6f}".partition(".")
    number = f"{whole}.{decimals.rstrip('0'):0<2}"
    return "-" * (amount < 0) + (_SIGNS[currency] + number if currency in _SIGNS else f"{number} {currency}")

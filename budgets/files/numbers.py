"""Numbers as people type them and spreadsheets save them. Each reader raises ValueError with the remedy."""

import re
import unicodedata
from decimal import Decimal

_PLAIN = re.compile(r"[+-]?(\d{1,20}(\.\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}([ ',._])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?", re.ASCII)
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_LARGEST = 10**15


def parse_number(text: str, *, decimal_point: bool = True) -> Decimal:
    """`1234.5`, `1234,5`, `1,234.5` or `1 234,5`. `decimal_point` vouches that `1.234` is not 1234."""
    text = _tidy(text)
    if _AMBIGUOUS.fullmatch(text):
        if "," in text or not decimal_point:
            raise ValueError("could have decimals or thousands. Write it with no thousands separator")
    elif grouped := _GROUPED.fullmatch(text):
        text = f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"
    return _parse_plain(text)


def parse_whole(text: str) -> int:
    """`1200`, `1,200` or `1200.0`. A whole number cannot be 1.2, so only `1.000` and `1,000` are in doubt."""
    text = _tidy(text)
    if _AMBIGUOUS.fullmatch(text) and not text.endswith("000"):
        if "," in text:
            return int(text.replace(",", ""))
        raise ValueError("is not a whole number. Write it with no decimals or thousands separator")
    number = parse_number(text, decimal_point=False)
    if number != number.to_integral_value():
        raise ValueError("is not a whole number. Round it")
    return int(number)


def parse_percent(text: str) -> Decimal:
    """`35`, `35%` or `12,5 %`. No percentage here reaches a thousand, so a comma marks decimals."""
    return _parse_plain(_tidy(text).removesuffix("%").rstrip())


def _tidy(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").strip().removeprefix("'")


def _parse_plain(text: str) -> Decimal:
    text = text.replace(",", ".")
    if not _PLAIN.fullmatch(text):
        raise ValueError("is not a number. Write it like 35 or 12.5")
    if abs(number := Decimal(text)) >= _LARGEST:
        raise ValueError("is too large. Use at most 15 digits")
    return number

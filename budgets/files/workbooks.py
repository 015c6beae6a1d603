"""XLSX workbooks, turned into the text that `budgets.files.tables` reads."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any
from zipfile import ZipFile

from accounts.base.errors import Refused

LARGEST_UNPACKED_MB = 16
MOST_SHEETS = 50
MOST_ROWS = 50_000
_MOST_COLUMNS = 100
_LITERALS = re.compile(r'"[^"]*"|[\\_*].')
"""The parts of a number format in which a percent sign is only decoration."""


def is_workbook(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def read_sheets(data: bytes, source: str) -> dict[str, bytes]:
    """Each visible sheet as CSV, by its title, with a line for each row."""
    from openpyxl import load_workbook

    try:
        with ZipFile(io.BytesIO(data)) as archive:
            # zipfile reads no member past the size that it declares.
            if sum(each.file_size for each in archive.infolist()) > LARGEST_UNPACKED_MB * 2**20:
                raise Refused(f"{source} unpacks to over {LARGEST_UNPACKED_MB} MB. Save the table by itself.")
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            sheets = [each for each in book.worksheets if each.sheet_state == "visible"]
            if len(sheets) > MOST_SHEETS:
                raise Refused(f"{source} has over {MOST_SHEETS} sheets. Save the table by itself.")
            return {sheet.title: _as_csv(_rows(sheet, source)) for sheet in sheets}
    except Refused:
        raise
    except Exception:  # A damaged file can raise anything in zipfile, the XML parser or openpyxl.
        raise Refused(f"{source} cannot be read as a workbook. Save it again as XLSX or CSV.") from None


def _rows(sheet: Any, source: str) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    rows = sheet.iter_rows()
    for row in islice(rows, MOST_ROWS):
        yield [_text(cell) for cell in row[:_MOST_COLUMNS]]
    if next(rows, None) is not None:
        raise Refused(f"{source} has a sheet of over {MOST_ROWS:,} rows. Save the table by itself.")


def _text(cell: Any) -> str:
    """As the spreadsheet shows it: a cell that is formatted as a percentage holds 0.35 for 35%."""
    if cell.value is None:
        return ""
    if cell.data_type != "n":
        return " ".join(str(cell.value).split())
    number = Decimal(f"{cell.value:.15g}")
    return f"{number * 100:f}%" if "%" in _LITERALS.sub("", cell.number_format or "") else f"{number:f}"


def _as_csv(rows: Iterable[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()

from decimal import Decimal

import pytest

from accounts.base.errors import Refused
from budgets.files.numbers import parse_number, parse_whole
from budgets.files.tables import read_table
from budgets.shares.budget_file import read_shares

CLEAN = "account,share\néquipe,35\néquipe/data,12.5\n"
SAVED = {
    "clean": CLEAN.encode(),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "semicolons and decimal commas": "sep=;\naccount;share\néquipe;35,0\néquipe/data;12,500\n".encode(),
    "percent signs": 'account,share\néquipe,35%\néquipe/data,"12,5\u00a0%"'.encode(),
    "titles and comments": "Plan, 2030\n\naccount,share\n,\néquipe,35\n# x\néquipe/data,12.5\n\n".encode(),
    "other columns": ",Share (%), ACCOUNT ,Note\n,35, équipe ,a\n,12.5,équipe / data\n".encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_shares_however_it_was_saved(name):
    assert read_shares(SAVED[name], source="b.csv") == [
        ("", "équipe", 35),
        ("", "équipe/data", Decimal("12.5")),
    ]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "lacks a header"),
        (b"a,35\n", "lacks a header. Start it with the line: account,share"),
        (b"account,percent\n", "lacks the column share"),
        (b"account,share\n", "lists no accounts"),
        (b"account,share,Share\n", "share appears twice"),
        (b"Title\naccount,share\n\na,12,5\n", "line 4: there are more cells"),
        (b"account,share\na,\n", "line 2: share is empty"),
        (b"account,share\n,5\n", "line 2: The account '' lacks a name"),
        (b"account,share\na,NaN\n", "'NaN' is not a number"),
        (b"account,share\na,101\n", "line 2: The share of a is 101%"),
        (b"account,share\na,1\nA,2\n", "line 3: A is also on line 2"),
        (b"account,share\na,1\nTotal,1\n", "looks like a sum"),
        (b'account,share\n"a,1\nb,2\n', "line 2: .*quote"),
        (b'account,share,note\na,1,"x\nb,2,y\n', "line 2: .*quote"),
        (b"account,share\na," + b"1" * 200_000, "line 2"),
        (b"PK\x03\x04", "cannot be read as a workbook"),
        (b"\xd0\xcf\x11\xe0", "Save the sheet as CSV"),
        (b"pool,account,share\nx,a,1\n,b,1\n", "line 3: only some of the lines name a pool"),
        (b"account,share\na\0,1", "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(data, message):
    with pytest.raises(Refused, match=f"^b.csv.*{message}"):
        read_shares(data, source="b.csv")


@pytest.mark.parametrize(
    "text", ["1234.5", "1234,5", "1,234.5", "1.234,5", "1 234,5", "1'234.5", "1.2345E+03"]
)
def test_numbers_are_read_in_any_clear_spelling(text):
    assert parse_number(text) == Decimal("1234.5")


@pytest.mark.parametrize("text", ["1200", "1,200", "1200.0", "1 200", "1,200.00", "1.2e3"])
def test_whole_numbers_are_too(text):
    assert parse_whole(text) == 1200


@pytest.mark.parametrize(
    ("parse", "text"),
    [(parse_number, "1,234"), (parse_whole, "1.000"), (parse_whole, "1.5"), (parse_whole, "1e99")],
)
def test_an_ambiguous_or_unfit_number_is_not_guessed(parse, text):
    with pytest.raises(ValueError, match=r"thousands|whole|large"):
        parse(text)


def test_a_missing_optional_column_reads_as_empty():
    [row] = read_table(b"Min runtime\n60\n", source="t", required=["min_runtime"], optional=["rack"])
    assert (row.line, row.whole("min_runtime"), row.text("rack")) == (2, 60, "")

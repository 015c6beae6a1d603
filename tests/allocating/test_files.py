import io
from base64 import b64encode
from decimal import Decimal
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from openpyxl import Workbook, load_workbook

from accounts.base.errors import Refused
from accounts.models import Account
from budgets.files.sheets import csv_bytes, xlsx_bytes
from budgets.pools import ensure_pool
from budgets.shares.budget_file import read_shares
from budgets.shares.dated import set_shares
from tests.allocating.forms import inputs, shares


def workbook(**sheets):
    """A cell may be a value, or a value and its format. A title that starts with _ is hidden."""
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title.startswith("_") else "visible"
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, number_format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = number_format
    book.save(content := io.BytesIO())
    return content.getvalue()


@pytest.fixture
def upload(client, olga, tree):
    client.force_login(olga)
    return lambda data: client.post("/admin/allocate/import/", {"file": SimpleUploadedFile("b.csv", data)})


@pytest.fixture
def confirm(client):
    def send(page, button="save", **fields):
        return client.post(
            "/admin/allocate/import/confirm/", inputs(page) | {button: "", "reason": "Why"} | fields
        )

    return send


@pytest.mark.parametrize(
    "cell", [35, "35%", "35,0", (0.35, "0%"), (0.35000000000000003, "0.0%"), (35, '0"%"'), (35, r"0\%")]
)
def test_a_workbooks_cell_counts_as_it_is_shown(cell):
    rows = [["Plan for 2030"], [], [None, "ACCOUNT", "Share (%)"], [], [None, "Vision", cell]]
    data = workbook(notes=[["Ask Mia"]], plan=rows, _old=[["account", "share"], ["x", 1]])
    assert read_shares(data, source="b") == [("", "Vision", 35)]


def test_several_tables_are_for_the_pools_that_their_sheets_name():
    data = workbook(a100=[["account", "share"], ["x", 1]], h100=[["account", "share"], ["x", 2]])
    assert read_shares(data, source="b") == [("a100", "x", 1), ("h100", "x", 2)]


def test_a_workbook_that_is_broken_or_too_large_is_refused_with_its_cause():
    packed = io.BytesIO(workbook())
    with ZipFile(packed, "a", ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(17 * 2**20))
    for data, message in {
        workbook(plan=[["account", "share"], [], ["x", "=1+1"]]): "sheet plan, line 3: share is empty",
        workbook(plan=[["account", "percent"]]): "sheet plan lacks the column share",
        workbook(): "no sheet with a header",
        workbook()[:500]: "cannot be read as a workbook",
        packed.getvalue(): "unpacks to over 16 MB",
        bytes(8 * 2**20 + 1): "larger than 8 MB",
    }.items():
        with pytest.raises(Refused, match=message):
            read_shares(data, source="b")


def test_text_never_becomes_a_formula_and_numbers_stay_numbers():
    row = ["=1+1", "@x", " -2", Decimal("-1E+2"), None]
    assert csv_bytes(["a"], [row]).decode("utf-8-sig") == "a\r\n'=1+1,'@x,' -2,-100,\r\n"
    cells = load_workbook(io.BytesIO(xlsx_bytes(["a"], [row]))).active[2]
    assert [(each.data_type, each.value) for each in cells[:4]] == [
        ("s", "=1+1"),
        ("s", "@x"),
        ("s", " -2"),
        ("n", -100),
    ]


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_a_managers_export_is_their_subtree_and_imports_as_no_change(client, upload, api, olga, mia, kind):
    set_shares(actor=olga, pool=ensure_pool("h100"), shares={"language/data": Decimal(100) / 3}, reason="Why")
    client.force_login(mia)
    data = client.get(f"/admin/allocate/export.{kind}").content
    lines = read_shares(data, source="b")
    assert (len(lines), lines[4]) == (6, ("h100", "language/data", Decimal("33.333333")))
    assert "Nothing to change" in upload(data).text
    assert read_shares(api(mia).get(f"/api/v1/shares/export/{kind}/").content, source="b") == lines
    assert "not a viewer of vision" in upload(b"pool,account,share\ndefault,vision,40").text


def test_an_import_is_shown_first_and_covers_all_its_pools_or_none(upload, confirm, olga, pool):
    h100 = ensure_pool("h100")
    assert "Choose the pool" in upload(b"account,share\nvision,1").text
    assert (
        "120% in the pool h100"
        in upload(b"pool;account;share\ndefault;vision;1\nh100;vision;60\nh100;language;60").text
    )
    page = upload(b"pool;account;share\ndefault;VISION;12,5\nH100;vision;60%")
    assert confirm(page, "preview").text.count('class="preview"') == 2
    assert "reason is empty" in confirm(page, reason="").text
    set_shares(actor=olga, pool=h100, shares={"vision": 5}, reason="Meanwhile")
    page = confirm(page)
    assert "changed since you looked" in page.text
    assert (shares(pool)["vision"], shares(h100)["vision"]) == (40, 5)
    assert confirm(page).status_code == 302
    assert (shares(pool)["vision"], shares(h100)["vision"]) == (12.5, 60)


def test_a_mistyped_account_is_flagged_and_created_only_on_request(upload, confirm):
    assert "did you mean language/pretraining?" in upload(b"account,share\nlanguage/pretrainig,50").text
    page = upload(b"account,share\nlanguage/pretrainig,5")
    assert "Did you mean language/pretraining?" in page.text
    assert "tick the box" in confirm(page).text
    assert Account.objects.count() == 4
    confirm(page, create_accounts="on")
    assert Account.objects.count() == 5


def test_the_api_imports_a_file(api, olga, pool, tree):
    body = {
        "base64": b64encode(workbook(plan=[["account", "share"], ["vision", (0.3, "0%")]])).decode(),
        "reason": "Why",
    }
    assert api(olga).post("/api/v1/shares/import/", body | {"base64": "é"}).status_code == 400
    assert api(olga).post("/api/v1/shares/import/", body).status_code == 200
    assert shares(pool)["vision"] == 30


def test_the_commands_export_a_workbook_and_apply_it_again(cli, pool, tree, tmp_path):
    h100, file = ensure_pool("h100"), tmp_path / "b.xlsx"
    assert cli(f"budget export {file}").code == 0
    book = load_workbook(file)
    book.active["C2"], book.active["C9"] = 55, 70
    book.save(file)
    assert (
        "is for the pool default, not h100" in cli(f"budget apply {file} --reason Why --yes --pool h100").err
    )
    assert "Applied to the pools default, h100" in cli(f"budget apply {file} --reason Why --yes").out
    assert (shares(pool)["language"], shares(h100)["vision"]) == (55, 70)

"""The API's plumbing, and who may use each route of accounts and budgets."""

import pytest
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from rest_framework.test import APIClient

from accounts.people import add_person, give_role
from accounts.tokens import issue_token
from budgets.ledger.entries import Stay, book
from budgets.shares.dated import set_shares

LISTS = ["people", "roles", "tokens", "accounts", "audit-events", "pools", "capacities", "shares", "ledger"]
WRITES = [
    ("post", "people/", {"username": "kim"}, "olga"),
    ("patch", "people/ana/", {"operator": True}, "olga"),
    ("post", "people/ana/password/", {"password": "a long phrase"}, "olga ana"),
    ("post", "people/ana/archive/", {}, "olga"),
    ("post", "people/ana/restore/", {}, "olga"),
    ("post", "roles/", {"person": "ben", "account": "language", "role": "member"}, "olga mia"),
    ("delete", "roles/{role}/", {}, "olga mia"),
    ("post", "tokens/", {"person": "ana"}, "olga ana"),
    ("post", "tokens/{token}/revoke/", {}, "olga ana"),
    ("post", "accounts/", {"path": "language/evals"}, "olga mia"),
    ("patch", "accounts/{child}/", {"description": "Big runs"}, "olga mia"),
    ("post", "accounts/{child}/move/", {"path": "language/base", "reason": "Why"}, "olga mia"),
    ("post", "accounts/{child}/archive/", {"reason": "Why"}, "olga mia"),
    ("post", "accounts/{top}/archive/", {"reason": "Why"}, "olga"),
    ("post", "accounts/{child}/restore/", {}, "olga mia"),
    ("post", "pools/", {"name": "h100"}, "olga"),
    ("patch", "pools/default/", {"settings": {"grace": "5s"}}, "olga"),
    ("post", "shares/", {"shares": [{"account": "language/data", "share": 5}], "reason": "Why"}, "olga mia"),
    ("post", "shares/", {"shares": [{"account": "language", "share": 5}], "reason": "Why"}, "olga"),
]


@pytest.fixture
def ids(tree, ana):
    issue_token(actor=ana, person=ana)
    role, token = ana.roles.get().pk, ana.tokens.get().pk
    return {"role": role, "token": token, "child": tree.pretraining.pk, "top": tree.language.pk}


def attempt(client, method, route, body):
    with transaction.atomic():
        answer = getattr(client, method)(f"/api/v1/{route}", body)
        transaction.set_rollback(True)
    return answer


@pytest.mark.parametrize(("method", "route", "body", "allowed"), WRITES)
def test_each_write_is_open_to_just_those_who_may(
    api, ids, olga, mia, vic, ana, ben, method, route, body, allowed
):
    clients = {person.username: api(person) for person in (olga, mia, vic, ana, ben)}
    clients["nobody"] = api()
    clients["read token"] = api(olga, scope="read")
    clients["agent"] = api(secret=issue_token(actor=None, scope="agent", node_name="gpu1"))
    for name, client in clients.items():
        status = attempt(client, method, route.format(**ids), body).status_code
        assert status in ((200, 201, 204) if name in allowed.split() else (401, 403, 404)), name


@pytest.mark.parametrize(("method", "route", "body"), [each[:3] for each in WRITES if each[2]])
def test_a_bad_value_in_any_field_is_one_sentence_and_never_a_crash(api, ids, olga, method, route, body):
    client = api(olga)
    for bad in ("a\0", "\ud800", "x" * 5000, [[]], {"\ud800": "\0"}):
        for key in body:
            answer = attempt(client, method, route.format(**ids), body | {key: bad})
            assert answer.status_code in (400, 404), (key, bad)
            assert isinstance(answer.json()["detail"], str)


@pytest.mark.parametrize(
    "body", [b"{", b"[]", b"[" * 100_000, b"\xff", b'{"name": NaN}', b'"x"', b"9" * 5000]
)
def test_a_body_that_is_no_json_object_is_refused(api, olga, body):
    answer = api(olga).post("/api/v1/pools/", body, content_type="application/json")
    assert (answer.status_code, list(answer.json())) == (400, ["detail"])


def test_a_body_past_the_limit_is_refused(api, olga, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 100
    assert api(olga).post("/api/v1/pools/", {"name": "x" * 100}).status_code == 413


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("roles/?person=%00", 400),
        ("people/a%00/", 400),
        (f"accounts/{10**30}/", 404),
        ("accounts/x/", 404),
        ("shares/?account=nowhere", 404),
        ("people/?page=9", 404),
        ("nothing/", 404),
        ("people", 404),
    ],
)
def test_a_bad_address_is_answered_in_json(api, olga, route, status):
    answer = api(olga).get(f"/api/v1/{route}")
    assert (answer.status_code, list(answer.json())) == (status, ["detail"])


@pytest.mark.parametrize("name", [*LISTS, "me"])
def test_reading_needs_a_person(api, nat, name):
    agent = api(secret=issue_token(actor=None, scope="agent", node_name="gpu1"))
    clients = (api(), api(secret="wrong"), agent, api(nat, scope="read"))
    assert [each.get(f"/api/v1/{name}/").status_code for each in clients] == [401, 401, 403, 200]


def test_lists_hold_only_what_the_callers_roles_reach(api, pool, tree, ana, ben):
    for person, account in ((ana, tree.pretraining), (ben, tree.vision)):
        book(person.username, Stay(pool.pk, account.pk, person.pk, None, 0, 10, 1000, True))
        issue_token(actor=person, person=person)
    client = api(ana)
    for name in ("people", "roles", "tokens", "accounts", "audit-events", "shares", "ledger"):
        answer = client.get(f"/api/v1/{name}/")
        assert answer.json()["results"], name
        assert "vision" not in answer.text
        assert '"ben"' not in answer.text
    assert client.get("/api/v1/people/ben/").status_code == 403
    assert client.get(f"/api/v1/accounts/{tree.vision.pk}/").status_code == 404


def test_a_session_reads_and_needs_a_csrf_token_to_write(olga):
    client = APIClient(enforce_csrf_checks=True)
    client.force_login(olga)
    assert client.get("/api/v1/me/").status_code == 200
    assert client.post("/api/v1/pools/", {"name": "h100"}).status_code == 403


def test_no_list_needs_more_queries_for_more_rows(api, client, pool, olga, mia):
    token = api(mia)
    client.force_login(mia)
    pages = ["accounts/" + each for each in ("person", "role", "token", "account", "auditevent")]
    pages += ["budgets/share", "budgets/ledgerentry"]

    def add_rows_and_count(numbers):
        for number in numbers:
            path = f"language/team{number}"
            set_shares(actor=olga, pool=pool, shares={path: 1}, reason="More", create_accounts=True)
            account = pool.shares.last().account
            person = add_person(actor=olga, username=f"p{number}", unix_user=f"u{number}")
            give_role(actor=olga, person=person, account=account, kind="member")
            issue_token(actor=mia, person=mia)
            book(path, Stay(pool.pk, account.pk, person.pk, None, 0, 10, 1000, True))
        with CaptureQueriesContext(connection) as queries:
            assert all(token.get(f"/api/v1/{name}/").status_code == 200 for name in LISTS)
            assert all(client.get(f"/admin/{page}/").status_code == 200 for page in pages)
        return len(queries)

    assert add_rows_and_count(range(1)) == add_rows_and_count(range(1, 5))


def test_the_schema_generates_with_no_warnings(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")
    assert "/api/v1/shares/" in (tmp_path / "schema.yaml").read_text()


def test_the_api_page_and_the_health_check_need_no_login_and_no_other_host(client, db):
    assert client.get("/healthz").json() == {"status": "ok"}
    page = client.get("/api/v1/", follow=True).text
    assert "/static/drf_spectacular_sidecar/" in page
    assert "https://" not in page
    assert client.get("/static/admin/css/base.css").status_code == 200

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError

import pytest
from django.db import connection

from accounts.base.errors import Refused
from budgets.grants import transfers
from budgets.models.grants import Grant
from scheduling.models.requests import Request
from scheduling.requests.deciding import approve


@pytest.mark.parametrize("sizes", [[10], [200, 201]], ids=["one request", "one giver"])
def test_of_two_approvals_at_once_that_cannot_both_stand_one_is_refused(
    transactional_db, ask, tree, olga, mia, monkeypatch, sizes
):
    if connection.vendor != "postgresql":
        pytest.skip("The tests' SQLite database is in memory, where two writers cannot wait for each other.")
    numbers = [ask(hours).pk for hours in sizes]
    both_checked = Barrier(2)

    def linger(*_):
        """With no lock, both would have passed their checks here before either commits."""
        with suppress(BrokenBarrierError):
            both_checked.wait(0.5)

    def try_to_approve(actor, number):
        try:
            approve(actor=actor, request=Request.objects.get(pk=number), giver=tree.language)
        except Refused:
            return "refused"
        finally:
            connection.close()
        return "approved"

    monkeypatch.setattr(transfers, "check_renewal", linger)
    with ThreadPoolExecutor(2) as threads:
        outcomes = sorted(threads.map(try_to_approve, (olga, mia), (numbers[0], numbers[-1])))
    assert (outcomes, Grant.objects.count()) == (["approved", "refused"], 1)

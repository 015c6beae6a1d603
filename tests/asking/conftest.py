from datetime import timedelta

import pytest

from accounts.base import clock
from accounts.base.units import GPU_HOUR
from accounts.people import add_person, give_role
from budgets.grants.transfers import give_grant
from scheduling.requests.asking import ask_for_hours
from tests.scheduling.conftest import agent, lab, trusted  # noqa: F401


def in_days(days):
    return clock.now() + timedelta(days=days)


def subjects(person):
    return [notice.subject for notice in person.notices.order_by("id")]


@pytest.fixture
def pam(tree):
    """She manages pretraining, below mia."""
    person = add_person(actor=None, username="pam")
    give_role(actor=None, person=person, account=tree.pretraining, kind="manager")
    return person


@pytest.fixture
def give(agent, pool, tree, olga):  # noqa: F811
    """`give(10, days=2)` grants pretraining 10 GPU-hours from vision, whose share is 76.8 a day."""

    def give(hours, days=7, after=0, **terms):
        defaults = {"actor": olga, "pool": pool, "giver": tree.vision, "account": tree.pretraining}
        dates = {"starts_at": in_days(after), "ends_at": in_days(after + days)}
        return give_grant(mgpu_s=round(hours * GPU_HOUR), reason="Deadline", **defaults | dates | terms)

    return give


@pytest.fixture
def ask(agent, pool, tree, ana):  # noqa: F811
    """`ask(10)` is ana asking for 10 GPU-hours in 10 days. Language and data can each give 288 of them."""

    def ask(hours, **terms):
        defaults = {"actor": ana, "pool": pool, "account": tree.pretraining, "ends_at": in_days(10)}
        return ask_for_hours(amount=hours * GPU_HOUR, reason="Ablations", **defaults | terms)

    return ask

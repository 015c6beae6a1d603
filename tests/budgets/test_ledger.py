import random
from collections import Counter
from itertools import pairwise

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models import Q

from accounts.base import clock
from accounts.base.clock import from_seconds
from accounts.base.units import DAY, GPU, GPU_HOUR, HOUR
from budgets.capacity import record_capacity
from budgets.ledger.entries import Stay, Use, book, usage
from budgets.ledger.sums import add_up, split
from budgets.ledger.window import read_window
from budgets.models import LedgerEntry
from budgets.pools import ensure_pool
from budgets.shares.dated import set_shares
from budgets.shares.reorganise import move_account
from gpufund.archiving import archive_account


@pytest.fixture
def stay(frozen, pool, tree, ana):
    """A stay of pretraining's that began `ago_s` before now."""

    def stay(ago_s, length_s, gpus=1, charged=True):
        start_s = clock.to_seconds(clock.now()) - ago_s
        return Stay(pool.pk, tree.pretraining.pk, ana.pk, 1, start_s, start_s + length_s, gpus * GPU, charged)

    return stay


def all_time(**options):
    return usage(start=None, end=None, **options)


@pytest.mark.parametrize("steps", [[DAY], [300] * 288, [1] * 600 + [DAY - 1200] + [1] * 600])
def test_a1_a_day_is_86400_gpu_seconds_however_often_it_is_metered(stay, tree, steps):
    ago_s = DAY + 100
    for step_s in steps:
        book("run", stay(ago_s, step_s))
        ago_s -= step_s
    assert all_time()[tree.pretraining.pk] == Use(86_400 * GPU, 86_400 * GPU)


def test_entries_close_on_the_hour_and_are_booked_once(stay):
    for _ in range(2):
        book("run", stay(HOUR + 10, HOUR + 30))
    book("empty", stay(0, 0))
    assert [each.mgpu_s for each in LedgerEntry.objects.order_by("start_s")] == [10_000, GPU_HOUR, 20_000]


def test_the_ledger_is_append_only(stay):
    book("run", stay(10, 10))
    entries, entry = LedgerEntry.objects.all(), LedgerEntry.objects.get()
    for change in (entry.save, entry.delete, entries.delete, lambda: entries.update(mgpu_s=0)):
        with pytest.raises(TypeError, match="append-only"):
            change()
    if connection.vendor == "postgresql":
        with pytest.raises(DatabaseError, match="append-only"), transaction.atomic():
            connection.cursor().execute("DELETE FROM budgets_ledgerentry")


def test_usage_adds_children_tails_and_only_the_pool_that_is_asked_for(stay, pool, tree):
    book("run", stay(100, 50, charged=False))
    totals = all_time(pool=pool, tails=[stay(50, 20)])
    assert totals[tree.language.pk] == totals[tree.pretraining.pk] == Use(70_000, 20_000)
    assert totals[tree.vision.pk] == Use()
    assert all_time(pool=ensure_pool("h100"), tails=[stay(50, 20)])[tree.language.pk] == Use()


def test_the_parts_of_any_cut_add_up_exactly(pool, tree, ana):
    dice, total = random.Random(1), 0
    for number in range(40):
        start_s, amount = dice.randrange(1000), dice.randrange(-1000, 10**9)
        times = {"start_s": start_s, "end_s": start_s + dice.randrange(1, 500)}
        LedgerEntry.objects.create(
            key=number, pool=pool, account=tree.data, person=ana, mgpu_s=amount, **times
        )
        total += amount
    cuts = [None, *map(from_seconds, sorted(dice.sample(range(1500), 12))), None]
    assert sum(usage(start=a, end=b)[tree.language.pk].held_mgpu_s for a, b in pairwise(cuts)) == total


def test_a4_the_window_forgets_what_a_statement_keeps(stay, pool, tree, ana):
    book("old", stay(8 * DAY, HOUR, gpus=100))
    book("new", stay(DAY, HOUR, gpus=10))
    window = read_window(pool, clock.now())
    assert window.balances.charged[tree.language.pk] == 10 * GPU_HOUR
    assert window.member_use == {(tree.pretraining.pk, ana.pk): 10 * GPU_HOUR}
    assert all_time()[tree.language.pk].charged_mgpu_s == 110 * GPU_HOUR


def test_the_window_slides_by_the_second_and_counts_open_runs(stay, frozen, pool, tree):
    book("old", stay(7 * DAY, HOUR))
    frozen.shift(1)
    charged = read_window(pool, clock.now(), [stay(5, 5)]).balances.charged
    assert charged[tree.pretraining.pk] == (HOUR - 1 + 5) * GPU


def test_a_cut_scales_only_the_use_before_it(stay, frozen, pool, tree, olga):
    record_capacity(pool=pool, at=clock.now(), installed_mgpu=10 * GPU, healthy_mgpu=10 * GPU)
    frozen.shift(1000)
    set_shares(actor=olga, pool=pool, shares={"language/pretraining": 25}, reason="Cut")
    frozen.shift(100)
    book("run", stay(1100, 1100))
    balances = read_window(pool, clock.now()).balances
    assert balances.budget[tree.pretraining.pk] == 252 * GPU_HOUR
    assert balances.charged[tree.pretraining.pk] == 600 * GPU
    assert balances.charged[tree.language.pk] == 1100 * GPU


def test_a6_a_parent_still_shows_what_an_archived_child_used(stay, frozen, pool, tree, olga):
    frozen.shift(DAY)
    book("run", stay(HOUR, HOUR, gpus=100))
    archive_account(actor=olga, account=tree.pretraining, reason="Done")
    assert all_time()[tree.language.pk].held_mgpu_s == 100 * GPU_HOUR
    assert read_window(pool, clock.now()).balances.charged[tree.language.pk] == 100 * GPU_HOUR


def test_use_stays_with_the_parent_of_the_time(stay, frozen, tree, olga):
    frozen.shift(100)
    move_account(actor=olga, account=tree.pretraining, path="vision/pretraining", reason="Moved")
    frozen.shift(30)
    book("run", stay(130, 130))
    held = {account: use.held_mgpu_s // GPU for account, use in all_time().items()}
    assert held == {tree.language.pk: 100, tree.vision.pk: 30, tree.pretraining.pk: 130, tree.data.pk: 0}


def test_subtotals_give_what_the_entries_would_between_any_bounds(pool, tree, ana, ben):
    dice = random.Random(2)
    for number in range(60):
        start_s = dice.randrange(100 * DAY)
        whose = pool.pk, dice.choice([tree.data, tree.vision]).pk, dice.choice([ana, ben]).pk, number
        stay = Stay(*whose, start_s, start_s + dice.randrange(1, 2 * DAY), GPU, dice.random() < 0.7)
        book(str(number), stay)
        book(str(number), stay)
    rows = list(LedgerEntry.objects.values_list("start_s", "end_s", "mgpu_s", "account", "paid_by"))
    for _ in range(30):
        steps = dice.choices([1, HOUR, DAY, 32 * DAY], k=dice.randint(2, 5))
        bounds = sorted(dice.randrange(110 * DAY) // step * step for step in steps)
        due = Counter()
        for start_s, end_s, mgpu_s, *key in rows:
            for period, part in split(bounds, start_s, end_s, mgpu_s):
                due[period, *key] += part
        assert add_up(bounds, Q(), ["account_id", "paid_by"]) == due, bounds

from datetime import timedelta
from itertools import permutations

import pytest

from accounts.base import clock
from accounts.base.errors import Conflict, Forbidden, Refused
from budgets.models.pools import ShareChange
from budgets.pools import ensure_pool
from budgets.shares.changes import may_undo, undo_change
from budgets.shares.dated import set_budgets, set_shares
from budgets.shares.history import History
from budgets.shares.reorganise import move_account
from tests.allocating.forms import shares


@pytest.fixture
def give(frozen, olga, pool, tree):
    def give(wanted, **options):
        frozen.shift(60)
        set_shares(actor=olga, pool=pool, shares=wanted, reason="Why", **options)
        return ShareChange.objects.first()

    return give


def test_undoing_puts_every_pool_back_from_now_on_and_only_once(frozen, olga, pool, tree):
    h100, began = ensure_pool("h100"), clock.now()
    set_budgets(actor=olga, budgets={pool: {"vision": 10}, h100: {"vision": 90}}, reason="Why")
    change = ShareChange.objects.first()
    frozen.shift(60)
    undo_change(actor=olga, change=change, reason="No")
    assert (shares(pool)["vision"], shares(h100)["vision"], shares(pool, began)["vision"]) == (40, 0, 10)
    with pytest.raises(Conflict, match="already undone"):
        undo_change(actor=olga, change=change, reason="No")


def test_undoing_overwrites_no_later_change_and_overfills_nothing(give, olga, pool):
    first, second = give({"vision": 30}), give({"vision": 20})
    with pytest.raises(Conflict, match=f"since set vision to 20%.*Undo change {second.pk} first"):
        undo_change(actor=olga, change=first, reason="No")
    undo_change(actor=olga, change=second, reason="No")
    give({"language": 70})
    with pytest.raises(Refused, match="110%"):
        undo_change(actor=olga, change=first, reason="No")
    assert shares(pool)["vision"] == 30


def test_a_planned_change_that_is_undone_leaves_no_trace_on_its_date(give, olga, pool):
    date = clock.now() + timedelta(days=5)
    cut, rise = give({"vision": 10}, starts_at=date), give({"language": 90}, starts_at=date)
    with pytest.raises(Refused, match="130%"):
        undo_change(actor=olga, change=cut, reason="No")
    for change in (rise, cut):
        undo_change(actor=olga, change=change, reason="No")
    give({"vision": 35})
    assert (shares(pool, date)["vision"], shares(pool, date)["language"]) == (35, 60)


def test_a_manager_sees_their_part_of_a_change_and_undoes_only_one_that_is_all_theirs(give, api, mia):
    wide, narrow = give({"vision": 10, "language/data": 5}), give({"language/pretraining": 7})
    client = api(mia)
    assert client.get(f"/api/v1/share-changes/{wide.pk}/").json()["shares"] == [
        {"pool": "default", "account": "language/data", "before": 25, "after": 5, "withdrawn": False}
    ]
    assert (may_undo(mia, wide), may_undo(mia, narrow)) == (False, True)
    with pytest.raises(Forbidden):
        undo_change(actor=mia, change=wide, reason="No")
    assert (
        client.post(f"/api/v1/share-changes/{narrow.pk}/undo/", {"reason": "No"}).json()["undone_by"] == "mia"
    )


def test_the_commands_set_hours_show_the_history_and_undo(cli, pool, tree, gpus):
    assert cli("budget set vision 420 --gpu-hours --reason Less").code == 0
    number, *_, before, after, reason = cli("budget history").out.splitlines()[1].split()
    assert (before, after, reason) == ("40%", "25%", "Less")
    assert cli(f"budget undo {number} --reason No").code == 0
    assert shares(pool)["vision"] == 40


def test_a_moments_tree_is_the_same_whichever_was_asked_for_before(give, frozen, olga, pool, tree):
    give({"language": 0, "language/data": 33})
    give({"language": 45, "language/pretraining": 7})
    frozen.shift(60)
    move_account(actor=olga, account=tree.data, path="vision/data", reason="Why")
    give({"vision/data": 100})
    history = History(pool)
    afresh = {moment: History(pool).tree(moment) for moment in (0, *history.changes())}
    for pair in permutations(afresh, 2):
        for moment in pair:
            assert vars(history.tree(moment)) == vars(afresh[moment])

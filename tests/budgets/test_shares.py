from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from threading import Barrier, BrokenBarrierError

import pytest
from django.db import connection

from accounts.base import clock
from accounts.base.errors import Conflict, Forbidden, NotFound, Refused
from accounts.base.units import DAY
from accounts.models import Account, AuditEvent
from accounts.tree import restore_account
from budgets.models import Share
from budgets.pools import ensure_pool
from budgets.shares import dated as module
from budgets.shares.dated import fingerprint, set_shares, tree_at
from budgets.shares.reorganise import move_account
from gpufund.archiving import archive_account
from scheduling.models import Cluster, Job


def in_days(days):
    return clock.now() + timedelta(days=days)


def shares_in(pool, days=0):
    return {each.path: each.share for each in tree_at(pool, in_days(days)).branches.values()}


@pytest.fixture
def give(frozen, olga, pool, tree):
    def give(shares, **options):
        return set_shares(**{"actor": olga, "pool": pool, "reason": "Why", "shares": shares} | options)

    return give


def test_siblings_are_changed_together_and_others_left_alone(give, pool, mia):
    give({"LANGUAGE/data": 70, "language/pretraining": 30}, actor=mia)
    assert shares_in(pool) == {"language": 60, "language/data": 70, "language/pretraining": 30, "vision": 40}
    assert (Share.objects.last().author, Share.objects.last().reason) == (mia, "Why")


@pytest.mark.parametrize(
    ("shares", "options", "message"),
    [
        ({"speech": 1}, {}, r"top level would add up to 101%.*language 60%, vision 40%, speech 1%.*by 1%"),
        ({"language/data": 51}, {}, "below language would add up to 101%"),
        ({"vision": -1}, {}, "from 0 to 100"),
        ({"vision": Decimal("NaN")}, {}, "from 0 to 100"),
        ({"vision": 1, "Vision/": 2}, {}, "listed twice"),
        ({"speech/asr": 1}, {}, "has no parent"),
        ({}, {"reason": " "}, "reason is empty"),
        ({}, {"starts_at": clock.from_seconds(0)}, "never backdated"),
        ({}, {"starts_at": clock.from_seconds(2**37)}, "too far ahead"),
    ],
)
def test_one_fault_stops_the_whole_change(give, pool, shares, options, message):
    before = shares_in(pool), AuditEvent.objects.count()
    with pytest.raises(Refused, match=message):
        give({"language/evals": 0, **shares}, create_accounts=True, **options)
    assert (shares_in(pool), AuditEvent.objects.count()) == before


def test_accounts_are_created_only_when_asked_and_parents_first(give, pool):
    shares = {"vision/video/short": 10, "vision/video": 20}
    with pytest.raises(NotFound):
        give(shares)
    give(shares, create_accounts=True)
    assert shares.items() <= shares_in(pool).items()


def test_a_spreadsheets_sixths_fit(give):
    assert (
        len(give({f"vision/{n}": Decimal("16.6666666666667") for n in range(6)}, create_accounts=True)) == 6
    )


def test_a_manager_cannot_set_their_own_share_but_may_list_it_unchanged(give, mia):
    for shares in ({"language": 59}, {"vision": 1}):
        with pytest.raises(Forbidden):
            give(shares, actor=mia)
    assert [each.account for each in give({"language": 60, "language/data": 1}, actor=mia)] == [
        "language/data"
    ]


def test_setting_the_same_shares_again_changes_nothing(give):
    give({"vision": Decimal("33.3333333")})
    count = Share.objects.count()
    assert give({"vision": Decimal("33.3333333")}) == []
    assert Share.objects.count() == count


def test_a_future_share_starts_on_its_date_and_is_checked_at_every_later_one(give, pool):
    give({"language": 70, "vision": 30}, starts_at=in_days(10))
    assert [shares_in(pool, days)["language"] for days in (9.9, 10)] == [60, 70]
    with pytest.raises(Refused, match=r"110%.*starting 2030-03-1"):
        give({"language": 50, "speech": 10}, create_accounts=True)


def test_a_dry_run_changes_nothing_and_flags_a_likely_slip(give):
    changes = give({"language/pretrainig": 5, "language/evals": 5}, create_accounts=True, dry_run=True)
    assert [(each.is_new, each.similar_to) for each in changes] == [
        (True, None),
        (True, "language/pretraining"),
    ]
    assert Account.objects.count() == 4


def test_a_change_that_is_no_longer_what_was_shown_is_refused(give, pool):
    shown = fingerprint(give({"vision": 10}, dry_run=True))
    give({"vision": 20})
    with pytest.raises(Conflict):
        give({"vision": 10}, expected=shown)
    assert shares_in(pool)["vision"] == 20


def test_a7_of_two_managers_who_each_give_60_at_once_one_is_refused(
    transactional_db, give, pool, olga, mia, monkeypatch
):
    if connection.vendor != "postgresql":
        pytest.skip("The tests' SQLite database is in memory, where two writers cannot wait for each other.")
    give({"language/data": 0, "language/pretraining": 0})
    both_checked, check = Barrier(2), module.check_shares

    def check_and_linger(*args, **options):
        """With no lock, both would pass the check here before either commits."""
        check(*args, **options)
        with suppress(BrokenBarrierError):
            both_checked.wait(0.5)

    def try_to_give(actor, path):
        try:
            return give({path: 60}, actor=actor) and "given"
        except Refused:
            return "refused"
        finally:
            connection.close()

    monkeypatch.setattr(module, "check_shares", check_and_linger)
    with ThreadPoolExecutor(2) as threads:
        outcomes = sorted(threads.map(try_to_give, (olga, mia), ("language/data", "language/pretraining")))
    assert outcomes == ["given", "refused"]
    assert shares_in(pool)["language/data"] + shares_in(pool)["language/pretraining"] == 60


def test_a_move_takes_the_subtree_along_and_leaves_the_past_alone(give, frozen, pool, tree, olga):
    before = shares_in(pool)
    frozen.shift(DAY)
    move_account(actor=olga, account=tree.language, path="VISION/text", reason="Merged")
    after = {"vision": 40, "vision/text": 60, "vision/text/data": 25, "vision/text/pretraining": 50}
    assert (shares_in(pool, -1), shares_in(pool)) == (before, after)
    assert set(Account.objects.values_list("path", flat=True)) == set(after)


@pytest.mark.parametrize(
    ("path", "message"), [("language/data/x", "below itself"), ("Vision", "already"), ("a/b", "no parent")]
)
def test_a_move_that_would_break_the_tree_is_refused(tree, olga, path, message):
    with pytest.raises(Refused, match=message):
        move_account(actor=olga, account=tree.language, path=path, reason="Why")


def test_a_move_must_fit_in_every_pool_at_every_date(give, tree, olga):
    give(
        {"vision/video": 90, "language/data": 20},
        pool=ensure_pool("h100"),
        create_accounts=True,
        starts_at=in_days(5),
    )
    with pytest.raises(Refused, match="110% in the pool h100"):
        move_account(actor=olga, account=tree.data, path="vision/data", reason="Why")
    assert Account.objects.get(pk=tree.data.pk).path == "language/data"


def test_a_manager_cannot_move_an_account_out_of_or_into_their_subtree(tree, mia):
    for account, path in ((tree.data, "vision/data"), (tree.vision, "language/data/vision")):
        with pytest.raises(Forbidden):
            move_account(actor=mia, account=account, path=path, reason="Why")


def test_an_archived_accounts_shares_present_and_planned_return_for_good(give, pool, tree, olga):
    give({"language": 55}, starts_at=in_days(5))
    archive_account(actor=olga, account=tree.language, reason="Done")
    give({"vision": 100})
    with pytest.raises(Refused, match="archived"):
        give({"language/data": 5})
    with pytest.raises(Refused, match="language is archived"):
        restore_account(actor=olga, account=tree.data)
    restore_account(actor=olga, account=tree.language)
    assert shares_in(pool, 6) == {"language": 0, "language/data": 0, "language/pretraining": 0, "vision": 100}


def test_an_account_with_an_unfinished_job_below_it_is_not_archived(pool, tree, olga):
    cluster = Cluster.objects.create(name="here")
    job = Job.objects.create(
        pool=pool, account=tree.data, person=olga, cluster=cluster, mgpu=1, min_runtime_s=0
    )
    with pytest.raises(Conflict, match=rf"unfinished jobs \({job.pk}\)"):
        archive_account(actor=olga, account=tree.language, reason="Done")
    assert shares_in(pool)["language"] == 60
    assert not Account.objects.exclude(archived_at=None)

import pytest

from accounts.access import accounts_of, require
from accounts.base.errors import Conflict, Forbidden, NotFound, Refused
from accounts.base.paths import clean_path
from accounts.models import Account, AuditEvent
from accounts.people import archive_person
from accounts.tree import create_account, find_account, subtree


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        (" a / b/ ", "a/b"),
        ("/R&D/Post  training", "R&D/Post training"),
        ("e\u0301quipe", "équipe"),
        ("भाषा", "भाषा"),
    ],
)
def test_a_path_is_kept_in_one_form(typed, path):
    assert clean_path(typed) == path


@pytest.mark.parametrize(
    "typed", ["", "a//b", "a/..", "=1+1", "-a", "a\0b", "a\ud800", "a\x1b[0m", "<b>", "x" * 65, "a/" * 11]
)
def test_a_path_past_the_limits_is_refused(typed):
    with pytest.raises(Refused):
        clean_path(typed)


def test_the_largest_path_fits_in_the_database(olga):
    path = ""
    for level in range(10):
        name = "".join(chr(0x20000 + 64 * level + each) for each in range(64))
        path = create_account(actor=olga, path=f"{path}/{name}").path
    assert len(find_account(path).path) == 649


def test_paths_ignore_case_in_any_alphabet(olga):
    team = create_account(actor=olga, path="Équipe")
    assert find_account("éQUIPE") == team
    assert create_account(actor=olga, path="équipe/data").path == "Équipe/data"
    with pytest.raises(Conflict, match="already an account Équipe"):
        create_account(actor=olga, path="équipe")


@pytest.mark.parametrize("typed", ["langauge/pretraining", "pretraining"])
def test_an_unknown_account_suggests_the_nearest(tree, typed):
    with pytest.raises(NotFound, match="Did you mean 'language/pretraining'"):
        find_account(typed)


def test_an_account_needs_its_parent(tree, olga):
    with pytest.raises(Refused, match=r"visoin/video has no parent.*Did you mean 'vision'"):
        create_account(actor=olga, path="visoin/video")


def test_a_manager_creates_accounts_only_in_their_subtree(mia):
    account = create_account(actor=mia, path="language/data/web")
    assert AuditEvent.objects.get(account=account).actor == mia
    for path in ("vision/video", "speech"):
        with pytest.raises(Forbidden):
            create_account(actor=mia, path=path)


def test_roles_reach_down_and_not_to_a_name_that_merely_starts_alike(tree, olga, mia):
    lookalike = create_account(actor=olga, path="language-2")
    reached = {tree.language, tree.pretraining, tree.data}
    assert set(accounts_of(mia, "manager")) == set(subtree(tree.language)) == reached
    with pytest.raises(Forbidden):
        require(mia, "viewer", lookalike)


def test_each_role_includes_the_lesser_ones(tree, olga, mia, ana, vic, nat):
    expected = {olga: 3, mia: 3, ana: 2, vic: 1, nat: 0}
    for person, count in expected.items():
        for rank, kind in enumerate(["viewer", "member", "manager"]):
            assert (tree.pretraining in accounts_of(person, kind)) == (rank < count)
            if rank < count:
                require(person, kind, tree.pretraining)
            else:
                with pytest.raises(Forbidden):
                    require(person, kind, tree.pretraining)


def test_an_archived_person_reaches_nothing(olga, mia):
    archive_person(actor=olga, person=mia)
    assert not accounts_of(mia, "viewer")
    with pytest.raises(Forbidden):
        require(mia, "viewer", Account.objects.get(path="language"))

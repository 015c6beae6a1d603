"""A root agent runs each job as its owner, and touches nothing of theirs as root."""

import os
import pwd
import tempfile
from pathlib import Path

import pytest

from accounts.base.errors import Refused
from gpufund.agent.owners import find_owner, parse_uids
from tests.agent.node import Node

NOBODY = pwd.getpwnam("nobody")
ONLY_NOBODY = range(NOBODY.pw_uid, NOBODY.pw_uid + 1)


@pytest.fixture
def root_node():
    if os.geteuid() != 0:
        pytest.skip("Only root can change user.")
    with tempfile.TemporaryDirectory() as path:
        Path(path).chmod(0o755)
        node = Node(Path(path), uids=ONLY_NOBODY)
        os.chown(node.work, NOBODY.pw_uid, NOBODY.pw_gid)
        yield node
        node.close()


def test_a_job_has_its_owners_ids_and_none_of_roots(root_node):
    status = root_node.output_of("grep -E '^(Uid|Gid|Groups|CapPrm):' /proc/self/status", unix_user="nobody")
    ids = {name: set(map(int, numbers)) for name, *numbers in map(str.split, status.splitlines())}
    assert ids == {
        "Uid:": {NOBODY.pw_uid},
        "Gid:": {NOBODY.pw_gid},
        "Groups:": set(os.getgrouplist("nobody", NOBODY.pw_gid)),
        "CapPrm:": {0},
    }
    assert root_node.report["node"]["root"]


def test_the_owner_has_the_checkpoints_and_can_print_but_cannot_read_the_agents_files(root_node):
    script = f'touch "$GPUFUND_CHECKPOINT_DIR/saved"; echo printed > /dev/stderr; ls {root_node.state}'
    log = root_node.output_of(script, unix_user="nobody")
    assert log.startswith("printed\n")
    assert "Permission denied" in log
    [checkpoints] = root_node.work.iterdir()
    assert (checkpoints.stat().st_uid, checkpoints.stat().st_mode & 0o777) == (NOBODY.pw_uid, 0o700)


def test_a_job_cannot_start_in_a_directory_that_its_owner_cannot_enter(root_node):
    inside = root_node.state / "open"
    inside.mkdir()
    inside.chmod(0o777)
    assert "Cannot enter" in root_node.output_of("touch ran", unix_user="nobody", directory=inside)
    assert list(inside.iterdir()) == []


def test_root_makes_no_checkpoint_directory_where_the_owner_could_not(root_node):
    log = root_node.output_of("true", unix_user="nobody", directory=root_node.work.parent)
    assert "no checkpoint directory" in log


def test_a_job_for_root_is_never_started(root_node):
    end = root_node.end_of(root_node.want("touch ran", unix_user="root"))
    assert (end["cause"], end["started_ago_s"]) == ("launch_failed", None)
    assert not (root_node.work / "ran").exists()


@pytest.mark.parametrize(
    ("unix_user", "uids", "message"),
    [
        (None, ONLY_NOBODY, "has no Unix user"),
        ("no-such-user", ONLY_NOBODY, "no Unix user 'no-such-user'"),
        ("nobody", range(1, 2), "only as 1 to 1"),
        ("root", range(70000), "has uid 0"),
    ],
)
def test_only_users_in_the_agents_range_are_owners(unix_user, uids, message):
    with pytest.raises(Refused, match=message):
        find_owner(unix_user, uids)


def test_a_range_of_uids_includes_both_ends():
    assert parse_uids("1000-1002") == range(1000, 1003)


@pytest.mark.parametrize("text", ["0-100", "20-10", "1000", "a-b", "1-4294967295", ""])
def test_a_bad_range_of_uids_is_refused(text):
    with pytest.raises(Refused, match="not a range of uids"):
        parse_uids(text)

import re
from datetime import timedelta

import pytest
from django.test import Client

from accounts.base import clock
from accounts.base.errors import Forbidden, Refused
from accounts.base.units import DAY, GPU, GPU_HOUR
from accounts.invitations import invite, revoke_invitation
from accounts.models import Account, Person
from accounts.people import archive_person, give_role, remove_role
from accounts.tokens import find_token, issue_token
from budgets.shares.dated import set_shares
from gpufund.archiving import archive_leaver
from scheduling.intake.sweeps import submit_sweep
from scheduling.intake.terms import Submission
from scheduling.requests.asking import ask_for_hours
from tests.allocating.forms import inputs, shares
from tests.scheduling.lab import state

NEWCOMER = {"username": "kim", "password": "a long phrase", "again": "a long phrase"}


def link(**terms):
    return f"/join/{invite(**terms)[1]}/"


def roles(username):
    return [str(each) for each in Person.objects.get(username=username).roles.all()]


def test_a_managers_link_gives_one_newcomer_a_login_and_the_role(client, mia, tree):
    client.force_login(mia)
    form = {"account": tree.data.pk, "kind": "member", "days": 7, "unix_user": "root"}
    address = re.search(
        r"http://testserver(/join/[\w-]+/)", client.post("/admin/accounts/invitation/add/", form).text
    )[1]
    assert address not in client.get("/admin/accounts/invitation/").text
    guest = Client()
    for fault, message in (
        ({"username": "MIA"}, "already a person"),
        ({"again": "another"}, "differ"),
        ({"password": "short", "again": "short"}, "too short"),
    ):
        assert message in guest.post(address, NEWCOMER | fault).text
    assert "Welcome, kim" in guest.post(address, NEWCOMER, follow=True).text
    assert roles("kim") == ["kim, member of language/data"]
    assert Person.objects.get(username="kim").unix_user == ""
    assert Client().post(address, NEWCOMER | {"username": "lee"}).status_code == 410


def test_someone_who_is_signed_in_takes_the_role_but_not_by_just_looking(client, olga, nat, tree):
    address = link(actor=olga, account=tree.vision, kind="viewer", unix_user="nat1")
    client.force_login(nat)
    assert "signed in as <strong>nat" in client.get(address).text
    assert roles("nat") == []
    client.post(address)
    assert (roles("nat"), nat.unix_user) == (["nat, viewer of vision"], "nat1")


def test_an_operators_link_sets_a_known_persons_password(client, cli, nat):
    client.post(cli("person invite --person nat").out.strip(), NEWCOMER)
    assert Person.objects.get(pk=nat.pk).check_password("a long phrase")


def test_a_manager_invites_only_to_their_subtree_and_never_as_someone_known(api, mia, vic, olga, tree):
    for terms in ({"account": tree.vision}, {"person": olga}, {"unix_user": "root"}):
        with pytest.raises(Forbidden):
            invite(actor=mia, **{"account": tree.data} | terms)
    outside, _ = invite(actor=olga, account=tree.vision)
    inside = api(mia).post("/api/v1/invitations/", {"account": "language/data"}).json()["id"]
    assert [each["id"] for each in api(mia).get("/api/v1/invitations/").json()["results"]] == [inside]
    assert api(mia).post(f"/api/v1/invitations/{outside.pk}/revoke/").status_code == 404
    assert api(vic).post(f"/api/v1/invitations/{inside}/revoke/").status_code == 404
    assert api(mia).post(f"/api/v1/invitations/{inside}/revoke/").json()["state"] == "revoked"


@pytest.mark.parametrize("fate", ["expired", "revoked", "demoted", "left"])
def test_a_link_dies_with_its_time_or_its_authors_right(frozen, client, olga, mia, tree, fate):
    invitation, secret = invite(actor=mia, account=tree.data)
    {
        "expired": lambda: frozen.shift(7 * DAY),
        "revoked": lambda: revoke_invitation(actor=mia, invitation=invitation),
        "demoted": lambda: remove_role(actor=olga, role=mia.roles.get()),
        "left": lambda: archive_person(actor=olga, person=mia),
    }[fate]()
    assert client.post(f"/join/{secret}/", NEWCOMER).status_code == 410
    assert not Person.objects.filter(username="kim")


@pytest.fixture
def own_slice(lab, agent, olga, ana, pool):
    ana.is_trusted = True
    ana.save()
    set_shares(
        actor=olga, pool=pool, shares={"language/pretraining/Ana": 50}, reason="Why", create_accounts=True
    )
    return Account.objects.get(path="language/pretraining/Ana")


def test_one_action_settles_all_that_a_leaver_had(client, lab, olga, ana, pool, tree, own_slice):
    secret = issue_token(actor=ana, person=ana)
    running, others = lab.start(own_slice, 4, person=ana), lab.start(tree.pretraining, 4)
    waiting = lab.submit(tree.pretraining, 8, person=ana)
    client.force_login(olga)
    address = f"/admin/accounts/person/{ana.pk}/do/archive/"
    page = client.post(address, inputs(client.get(address)), follow=True)
    assert "Tokens revoked: 1. Jobs cancelled: 2. Slices returned: language/pretraining/Ana." in page.text
    lab.settle()
    assert [state(job) for job in (running, waiting, others)] == ["cancelled", "cancelled", "running"]
    assert (find_token(secret).state, shares(pool)["Ana"], shares(pool)["pretraining"]) == ("revoked", 0, 50)


def test_a_leavers_waiting_jobs_are_cancelled_in_bulk(
    lab, olga, ana, own_slice, django_assert_max_num_queries
):
    submission = Submission(mgpu=GPU, command=["train"], directory="/work")
    submit_sweep(actor=ana, submission=submission, pool=lab.pool, account=own_slice, indexes=range(300))
    with django_assert_max_num_queries(150):
        assert len(archive_leaver(actor=olga, person=ana).jobs) == 300
    assert set(ana.jobs.values_list("state", flat=True)) == {"cancelled"}


def test_a_leaver_is_settled_whole_or_not_at_all(lab, olga, ana, ben, tree, own_slice):
    own, _ = lab.submit(own_slice, person=ana), lab.submit(own_slice)
    with pytest.raises(Refused, match="still has unfinished jobs"):
        archive_leaver(actor=olga, person=ana)
    with pytest.raises(Refused, match="not ana's alone"):
        archive_leaver(actor=olga, person=ana, slices=[tree.vision])
    assert (Person.objects.get(pk=ana.pk).is_active, state(own)) == (True, "queued")
    give_role(actor=olga, person=ben, account=own_slice, kind="member")
    assert archive_leaver(actor=olga, person=ana).slices == []


def test_what_waited_for_a_leavers_answer_goes_further_up(api, olga, mia, ana, pool, tree, gpus):
    ends_at = clock.now() + timedelta(days=7)
    request = ask_for_hours(
        actor=ana, pool=pool, account=tree.pretraining, amount=GPU_HOUR, ends_at=ends_at, reason="Why"
    )
    assert request.routed_to == tree.language
    assert api(olga).post("/api/v1/people/mia/archive/").json()["slices"] == []
    request.refresh_from_db()
    assert (request.state, request.routed_to) == ("open", None)

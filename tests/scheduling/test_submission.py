import pytest

from accounts.base import clock
from accounts.base.errors import Conflict, Forbidden, Refused
from accounts.base.units import HOUR, MINUTE
from accounts.models import Identity, Person
from budgets.shares.dated import set_shares
from scheduling.lifecycle.jobs import set_priority
from scheduling.models import Job
from tests.scheduling.lab import state


@pytest.mark.parametrize(
    ("asked", "limit", "given", "notice"),
    [
        (None, None, HOUR, None),
        (None, 10 * MINUTE, 10 * MINUTE, None),
        (None, 20, 20, None),
        (8 * HOUR, 15 * MINUTE, 15 * MINUTE, "shortened from 8h to 15m, the job's time limit"),
        (20 * HOUR, 15 * MINUTE, 15 * MINUTE, "shortened from 20h to 15m"),
        (10, None, 5 * MINUTE, "raised from 10s to 5m, the shortest"),
        (0, None, 5 * MINUTE, "raised from 0s to 5m"),
        (10, 60, 60, "raised from 10s to 1m, the job's time limit"),
    ],
)
def test_a11_the_minimum_runtime_fits_the_floor_and_the_time_limit(
    lab, agent, tree, asked, limit, given, notice
):
    job, contract, _ = lab.receipt(tree.vision, min_runtime_s=asked, time_limit_s=limit)
    assert job.min_runtime_s == given
    assert (notice or "Funded") in contract.terms[0]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"min_runtime_s": 9 * HOUR}, "cap of 8h"),
        ({"min_runtime_s": HOUR, "unprotected": True}, "not both"),
        ({"command": []}, "command is missing"),
        ({"command": ["a\0"]}, "NUL"),
        ({"command": ["x" * 2**17]}, "too long"),
        ({"environment": {"A=B": ""}}, "cannot name"),
        ({"environment": {"\ud800": ""}}, "UTF-8"),
        ({"directory": "here"}, "absolute"),
        ({"cpus": 65}, "never fit"),
    ],
)
def test_a_job_that_cannot_run_is_refused_and_not_stored(lab, agent, tree, terms, message):
    with pytest.raises(Refused, match=message):
        lab.submit(tree.vision, **terms)
    assert not Job.objects.exists()


def test_p6_a_job_that_can_never_fit_is_refused_and_the_next_starts(lab, agent, tree):
    lab.add_node()
    for _ in range(2):
        lab.start(tree.data, 8, unprotected=True)
    lab.wait(5)
    with pytest.raises(Refused, match="needs 24 GPUs, and the pool has 16"):
        lab.submit(tree.vision, 24)
    with pytest.raises(Refused, match="on one node"):
        lab.submit(tree.vision, 16)
    assert lab.start(tree.vision, 8).runs.get().charged


def test_p14_a_job_that_can_never_be_paid_for_is_told_what_it_can_afford(lab, tree, olga):
    lab.add_node(16)
    set_shares(actor=olga, pool=lab.pool, shares={"vision": 2}, reason="A small team")
    with pytest.raises(Refused, match="afford --min-runtime 4h12m"):
        lab.submit(tree.vision, 16, min_runtime_s=8 * HOUR)
    assert lab.start(tree.vision, 16, min_runtime_s=4 * HOUR + 12 * MINUTE).runs.get().charged


@pytest.mark.parametrize(
    ("resumable", "then", "told"), [(False, "queued", "waits"), (True, "running", "unprotected")]
)
def test_the_contract_says_what_happens_to_a_job_that_cannot_be_paid_for_yet(
    lab, agent, tree, resumable, then, told
):
    lab.set(window="10h")
    first = lab.receipt(tree.vision, 4, min_runtime_s=8 * HOUR)
    assert "32 GPU-hours (4 GPUs × 8h) of the budget of vision" in first.contract.terms[1]
    lab.settle()
    job, contract, _ = lab.receipt(tree.vision, 4, min_runtime_s=8 * HOUR, resumable=resumable)
    assert (first.contract.affordable, contract.affordable) == (True, False)
    assert any("can spend 8 GPU-hours more" in term and told in term for term in contract.terms)
    lab.settle()
    assert state(job) == then
    assert not any(run.charged for run in job.runs.all())


def test_the_account_defaults_only_where_one_fits(lab, agent, tree, trusted, ana, nat):
    assert lab.submit(None, person=ana).account == tree.pretraining
    with pytest.raises(Refused, match="several accounts"):
        lab.submit(None)
    with pytest.raises(Forbidden, match="not a member of any"):
        lab.submit(None, person=nat)
    with pytest.raises(Forbidden, match="not a member of vision"):
        lab.submit(tree.vision, person=ana)


@pytest.mark.parametrize(
    "change", [{"min_runtime_s": 600}, {"cpus": 2}, {"memory_mb": 64}, {"priority": 1}, {"name": "other"}]
)
def test_an_idempotency_key_with_any_other_term_is_a_conflict(lab, agent, tree, change):
    lab.submit(tree.vision, idempotency_key="k")
    with pytest.raises(Conflict):
        lab.submit(tree.vision, idempotency_key="k", **change)


def test_a_repeat_finds_its_job_from_another_shell_and_after_a_change_of_priority(lab, agent, tree, olga):
    before = lab.submit(tree.vision)
    job = lab.submit(tree.vision, idempotency_key="k", after=[before.pk])
    set_priority(actor=olga, job=job, priority=5)
    assert lab.submit(tree.vision, idempotency_key="k", after=(before.pk,), environment={"A": "b"}) == job
    with pytest.raises(Conflict):
        lab.submit(tree.vision, idempotency_key="k")


def test_a_person_who_is_archived_as_they_submit_is_refused(lab, agent, tree, ana, trusted, monkeypatch):
    def archive_meanwhile(job):
        Person.objects.filter(pk=ana.pk).update(archived_at=clock.now())
        return []

    monkeypatch.setattr("scheduling.intake.submission.pressing_caps", archive_meanwhile)
    with pytest.raises(Forbidden, match="has been archived"):
        lab.submit(tree.pretraining, person=ana)


def test_an_idempotency_key_makes_a_repeat_harmless(lab, agent, tree):
    first, again = (lab.receipt(tree.vision, idempotency_key="k") for _ in range(2))
    assert (first.created, again.created, again.job) == (True, False, first.job)
    with pytest.raises(Conflict):
        lab.submit(tree.vision, 2, idempotency_key="k")
    assert Job.objects.count() == 1


def test_a_pool_with_no_gpus_takes_no_job(lab, tree):
    with pytest.raises(Refused, match="no GPUs yet"):
        lab.submit(tree.vision)


def test_an_agent_that_is_not_root_takes_only_trusted_people_and_root_only_mapped_ones(lab, agent, tree, ben):
    with pytest.raises(Forbidden, match="trusted"):
        lab.submit(tree.vision, person=ben)
    root = lab.add_node(root=True)
    with pytest.raises(Forbidden, match="Unix user"):
        lab.submit(tree.vision, person=ben)
    Identity.objects.create(person=ben, kind="unix", name="ben1")
    first, second = (lab.submit(tree.vision, 8, person=ben) for _ in range(2))
    operators = lab.start(tree.data, 8)
    assert (root.process(first).order["launch"]["unix_user"], state(second)) == ("ben1", "queued")
    assert agent.process(operators).order["launch"]["unix_user"] is None

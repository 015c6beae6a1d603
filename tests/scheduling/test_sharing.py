"""Fractions, MIG instances, elastic jobs, guests and topology, from submission to the ledger."""

import pytest
from django.db.models import Sum
from django.urls import reverse

from accounts.base.errors import Refused
from accounts.base.units import GPU, HOUR, MINUTE
from scheduling.lifecycle.jobs import cancel_job
from scheduling.models import Allocation, Cluster, Device
from scheduling.models.clusters import Partition
from scheduling.reports.explanations import explain_job
from scheduling.scheduler.passes import run_pass
from scheduling.scheduler.snapshots import take_snapshot
from telemetry.activity import activity_of
from telemetry.idle import apply_idle_rules
from telemetry.ingest import store_batch
from tests.scheduling.lab import outcomes, reasons, state
from tests.telemetry.samples import batch

CARD = {"memory_mb": 80_000, "lendable": True}
ELASTIC = {"resumable": True, "most_mgpu": 8 * GPU}


@pytest.fixture(autouse=True)
def devices_add_up(lab):
    yield
    held = Allocation.objects.filter(held=True).exclude(role="guest")
    totals = dict(held.values_list("device").annotate(Sum("mgpu")).order_by())
    assert dict(Device.objects.filter(held_mgpu__gt=0).values_list("id", "held_mgpu")) == totals


def cards(lab, count):
    return lab.add_node(count, traits=dict.fromkeys(range(count), CARD))


def devices(agent, job):
    return sorted(int(each[4:]) for each in agent.process(job).order["devices"])


def sample(lab, agent, minutes, use):
    """Each minute, GPU 0 reports these jobs' memory and utilisation."""
    for _ in range(minutes):
        lab.skip(MINUTE)
        processes = [
            {"run": agent.process(job).order["uuid"], "memory_mb": mb, "utilisation": busy}
            for job, (mb, busy) in use.items()
        ]
        used_mb, busy = map(sum, zip(*use.values(), strict=True))
        reading = {"utilisation": busy, "memory_used_mb": used_mb, "processes": processes}
        reading["runs"] = [each["run"] for each in processes]
        store_batch(node_name=agent.name, batch=batch(reading, interval_s=MINUTE))
        apply_idle_rules()
    lab.settle()


def test_fractions_share_one_card_and_each_is_charged_and_judged_by_itself(lab, tree):
    agent = cards(lab, 2)
    lab.set(idle_batch="4m")
    busy, idle = lab.start(tree.vision, 0.5), lab.start(tree.pretraining, 0, gpu_memory_mb=10_000)
    whole = lab.start(tree.pretraining, 1, unprotected=True)
    assert [devices(agent, job) for job in (busy, idle, whole)] == [[0], [0], [1]]
    assert (idle.mgpu, agent.process(idle).order["share"]["memory_mb"]) == (125, 10_000)
    assert agent.process(whole).order["share"] is None

    sample(lab, agent, 6, {busy: (30_000, 40), idle: (2_000, 0)})
    assert lab.used(tree.vision) == (180, 180)
    assert (state(busy), state(idle)) == ("running", "cancelled")
    (use,) = activity_of(busy).gpus
    assert (use.busy_mgpu_s / use.sampled_mgpu_s, use.peak_memory_mb) == (0.8, 30_000)
    assert devices(agent, lab.start(tree.vision, 0.5)) == [0]


def test_an_overrun_is_recorded_and_fails_even_a_resumable_job(lab, tree):
    agent = cards(lab, 1)
    job = lab.start(tree.vision, 0.25, resumable=True)
    agent.process(job).sightings["warning"] = "It uses too much."
    lab.wait(1)
    agent.process(job).end("overran", 143)
    lab.settle()
    assert (state(job), outcomes(job), reasons(job, "warning")) == (
        "failed",
        ["overran"],
        ["It uses too much."],
    )


def test_a_fraction_is_rounded_up_to_an_instance_and_charged_as_that(lab, tree):
    small, large = (
        {"mig": True, "mgpu": mgpu, "memory_mb": mb} for mgpu, mb in [(142, 10_000), (428, 40_000)]
    )
    agent = lab.add_node(3, traits={0: small, 1: large, 2: small | {"blocked": "In use."}})
    receipt = lab.receipt(tree.vision, 0, gpu_memory_mb=12_000, min_runtime_s=10 * MINUTE)
    assert "rounded up to 0.428" in receipt.contract.terms[0]
    first, second = (lab.submit(tree.pretraining, 0.1, unprotected=True) for _ in range(2))
    lab.settle()
    assert (devices(agent, receipt.job), devices(agent, first), state(second)) == ([1], [0], "queued")
    assert agent.process(first).order["share"] is None
    lab.wait(1000)
    assert lab.used(tree.vision) == (428, 428)
    with pytest.raises(Refused, match=r"largest instance is 0\.428"):
        lab.submit(tree.vision, 0.5)


@pytest.mark.parametrize(
    ("gpus", "terms", "cause"),
    [
        (0, {}, "has no size"),
        (1.5, {}, "whole numbers"),
        (0.005, {}, "too little"),
        (0.5, ELASTIC, "whole numbers"),
        (2, {"most_mgpu": 4 * GPU}, "only a resumable one"),
        (9, ELASTIC, "backwards"),
        (1, {"gpu_memory_mb": 100}, "one of the two"),
        (0, {"gpu_memory_mb": 80_001}, "more than the smallest card"),
    ],
)
def test_sizes_that_make_no_sense_are_refused(lab, tree, gpus, terms, cause):
    cards(lab, 1)
    with pytest.raises(Refused, match=cause):
        lab.submit(tree.vision, gpus, **terms)


def test_a_cluster_refuses_fractions_memory_and_ranges(lab, tree):
    cluster = Cluster.objects.create(name="hpc", backend="slurm", mode="manage")
    Partition.objects.create(cluster=cluster, pool=lab.pool, name="gpu", mode="manage")
    for gpus, terms in [(0.5, {}), (0, {"gpu_memory_mb": 100}), (2, ELASTIC)]:
        with pytest.raises(Refused, match="is on Slurm, where gpufund cannot"):
            lab.submit(tree.vision, gpus, **terms)


def test_jobs_get_the_best_connected_cards(lab, tree):
    def distance(one, other):
        return 0 if {one, other} in ({1, 4}, {2, 5}) else 11 if one // 3 == other // 3 else 51

    links = {n: {"distances": {f"GPU-{m}": distance(n, m) for m in range(6) if m != n}} for n in range(6)}
    agent = lab.add_node(6, traits=links)
    jobs = [lab.start(tree.vision, gpus, unprotected=True) for gpus in (2, 1, 2)]
    assert [devices(agent, job) for job in jobs] == [[1, 4], [0], [2, 5]]


def test_an_elastic_job_shrinks_and_grows_and_only_its_minimum_is_protected_or_charged(lab, tree, agent):
    job = lab.start(tree.vision, 2, min_runtime_s=HOUR, **ELASTIC)
    assert len(devices(agent, job)) == 8
    lab.wait(100)
    assert lab.used(tree.vision) == (800, 200)

    rival = lab.start(tree.pretraining, 4, min_runtime_s=10 * MINUTE)
    first, second = job.runs.all()
    assert (first.outcome, second.mgpu, second.protected_until) == ("resized", 4 * GPU, first.protected_until)
    assert sorted(devices(agent, job) + devices(agent, rival)) == [*range(8)]
    assert devices(agent, job)[:2] == [0, 1]
    lab.wait(100)
    assert lab.used(tree.vision) == (1200, 400)

    agent.process(rival).end("exited", 0)
    lab.settle()
    agent.stop_takes_s = 30
    lab.wait(HOUR)
    assert take_snapshot(lab.pool).holdings.runs[job.pk].extra_mgpu == 6 * GPU
    assert not Device.objects.filter(held_mgpu=0).exists()
    assert "restarts at once with 8 GPUs" in " ".join(explain_job(job))
    lab.wait(30)
    assert (outcomes(job), len(devices(agent, job))) == (["resized", "resized", "running"], 8)
    assert len(reasons(job, "resize")) == 2
    assert second.allocations.count() == 4


@pytest.mark.parametrize("then", ["resize", "preempt", "cancel"])
def test_a_resize_under_way_gives_way(lab, tree, agent, olga, then):
    job = lab.start(tree.vision, 2, unprotected=True, **ELASTIC)
    agent.stop_takes_s = 30
    rivals = [lab.submit(tree.pretraining, 2, min_runtime_s=10 * MINUTE)]
    lab.wait(10)
    if then == "cancel":
        cancel_job(actor=olga, job=job)
    else:
        rivals.append(lab.submit(tree.pretraining, 3 if then == "resize" else 6, min_runtime_s=10 * MINUTE))
    lab.settle()
    lab.wait(30)
    assert {state(each) for each in rivals} == {"running"}
    assert [(run.outcome, run.mgpu // GPU) for run in job.runs.all()] == {
        "resize": [("resized", 8), ("running", 3)],
        "preempt": [("preempted", 8)],
        "cancel": [("cancelled", 8)],
    }[then]


@pytest.fixture
def loan(lab, tree):
    agent = cards(lab, 1)
    lab.set(lend_after="5m")
    holder = lab.start(tree.pretraining, 1, min_runtime_s=HOUR)
    too_large = lab.submit(tree.vision, 0.8, unprotected=True)
    guest = lab.submit(tree.vision, 0.5, unprotected=True, resumable=True)
    sample(lab, agent, 5, {holder: (20_000, 0)})
    assert state(guest) == "queued"
    sample(lab, agent, 1, {holder: (20_000, 0)})
    assert (state(guest), state(too_large)) == ("running", "queued")
    return agent, holder, guest


def test_a_guest_counts_no_time_and_goes_when_the_holder_stirs(lab, tree, loan):
    agent, holder, guest = loan
    sample(lab, agent, 4, {holder: (20_000, 0), guest: (35_000, 90)})
    assert state(guest) == "running"
    assert (lab.used(tree.pretraining), lab.used(tree.vision)) == ((600, 600), (0, 0))
    assert (activity_of(holder).total("busy_mgpu_s"), activity_of(guest).gpus) == (0, [])
    sample(lab, agent, 1, {holder: (20_000, 30), guest: (35_000, 60)})
    assert (state(guest), outcomes(guest), outcomes(holder)) == ("queued", ["preempted"], ["running"])


def test_the_pages_take_ranges_and_show_guests_and_sizes(lab, tree, olga, client, loan):
    _, holder, guest = loan
    client.force_login(olga)
    form = {
        "account": tree.vision.pk,
        "pool": lab.pool.pk,
        "command": "train",
        "directory": "/",
        "gpus": "1-4",
    }
    assert "only a resumable one" in client.post(reverse("submit"), form).text
    assert "is no number of GPUs" in client.post(reverse("submit"), form | {"gpus": "1.5"}).text
    elastic = client.post(reverse("submit"), form | {"resumable": "on"}).url
    assert "1 to 4 GPUs in" in client.get(elastic).text
    assert f"a guest on an idle GPU of job {holder.pk}" in client.get(f"/jobs/{guest.pk}/").text
    assert ['id="activity"' in client.get(f"/jobs/{job.pk}/").text for job in (holder, guest)] == [
        True,
        False,
    ]
    assert ">guest</span>" in client.get(reverse("queue")).text


def test_after_an_eviction_that_samples_missed_the_holder_must_be_idle_for_as_long_again(lab, loan):
    agent, holder, guest = loan
    agent.process(guest).end("evicted", 143)
    lab.settle()
    sample(lab, agent, 4, {holder: (20_000, 0)})
    assert outcomes(guest) == ["preempted"]
    sample(lab, agent, 1, {holder: (20_000, 0)})
    assert outcomes(guest) == ["preempted", "running"]
    lab.wait(5 * MINUTE)
    assert outcomes(guest) == ["preempted", "preempted"], "nothing is lent without samples"


def test_a_guests_gpu_goes_to_nobody_until_it_has_left(lab, tree, loan):
    agent, holder, guest = loan
    agent.stop_takes_s = 10
    agent.process(holder).end("exited", 0)
    waiting = lab.submit(tree.pretraining, 1)
    lab.settle()
    assert (state(guest), state(waiting)) == ("running", "queued")
    lab.wait(10)
    assert (state(guest), state(waiting)) == ("queued", "running")


@pytest.mark.parametrize("trouble", [{"blocked": "A foreign process is on it."}, {"installed": False}])
def test_a_card_that_is_blocked_or_gone_takes_no_more_fractions(lab, agent, tree, trouble):
    first = lab.start(tree.vision, 0.25)
    bad = first.runs.get().allocations.get().device
    Device.objects.filter(pk=bad.pk).update(**trouble)
    second = lab.submit(tree.vision, 0.25)
    run_pass(lab.pool)
    assert second.runs.get().allocations.get().device != bad

"""What samples lead to: the idle rule, drains and refunds, and advice."""

from decimal import Decimal

import pytest
from django.template.loader import render_to_string

from accounts.base.units import GPU, GPU_HOUR, HOUR
from accounts.models.notices import Channel, Notice
from budgets.costs.prices import set_price
from budgets.models import Capacity
from scheduling.lifecycle.drains import drain_node, resume_node
from scheduling.models import Job
from telemetry.advice import advice_for
from telemetry.health import review_nodes
from telemetry.ingest import store_batch
from telemetry.models.samples import IdleFlag
from tests.scheduling.lab import outcomes, reasons, state
from tests.telemetry.samples import batch, watch


def session(lab, account, gpus=1):
    job = lab.start(account, gpus)
    Job.objects.filter(pk=job.pk).update(interactive=True)
    return job


def notices(topic):
    return list(Notice.objects.filter(kind__startswith=topic).order_by("id").values_list("kind", flat=True))


def test_t2_early_activity_excuses_nothing_and_a_batch_job_is_only_flagged(lab, account):
    agent = lab.add_node(2)
    shell, training = session(lab, account), lab.start(account)
    watch(lab, agent, 10, 100, 100)
    watch(lab, agent, 25, 0, 0)
    assert notices("idle") == []
    watch(lab, agent, 5, 0, 0)
    assert "will be ended in 5m" in shell.runs.get().warning
    assert shell.runs.get().wanted == "run"
    watch(lab, agent, 15, 0, 0)
    lab.settle()
    assert (state(shell), state(training)) == ("cancelled", "running")
    assert "idle for 30m" in reasons(shell, "idle")[0]
    assert sorted(notices("idle")) == ["idle.reclaimed", "idle.warning", "idle.warning"]
    assert "have been idle since" in render_to_string("telemetry/job_activity.html", {"job": training})
    watch(lab, agent, 5, 0, 90)
    assert not IdleFlag.objects.exists()


@pytest.mark.parametrize(
    "interruption",
    [(), (0,), (0, None), (0, 90), (0, {"utilisation": 0, "processes": [{"utilisation": 40}]})],
    ids=["silence", "one GPU missing", "unknown", "one GPU busy", "busy between glances"],
)
def test_only_an_unbroken_series_of_idle_samples_ends_a_session(lab, account, interruption):
    agent = lab.add_node(2)
    shell = session(lab, account, 2)
    watch(lab, agent, 30, 0, 0)
    assert IdleFlag.objects.exists()
    watch(lab, agent, 10, *interruption)
    watch(lab, agent, 10, 0, 0)
    assert shell.runs.get().wanted == "run"
    assert not IdleFlag.objects.exists()


def test_a_fault_drains_requeues_refunds_calls_the_webhook_and_clears(lab, account):
    agent = lab.add_node(2)
    hook = Channel.objects.create(name="Repairs", topics=["repair"], address="json://127.0.0.1/")
    broken, bystander = lab.start(account), lab.start(account)
    watch(lab, agent, 10, 90, 90)
    watch(lab, agent, 10, {"xids": [79]}, 90)
    lab.settle()
    review_nodes()
    assert (state(broken), outcomes(broken), state(bystander)) == ("queued", ["lost"], "running")
    assert lab.used(account) == (2 * 1200, 1200)
    assert (agent.node.state, Capacity.objects.get(end=None).healthy_mgpu) == ("faulty", GPU)
    assert "node: n1\npool: " in hook.deliveries.get().body

    watch(lab, agent, 20, 0, 90)
    watch(lab, agent, 40)
    watch(lab, agent, 30, 0, 90)
    lab.settle()
    assert (agent.node.state, state(broken), state(bystander)) == ("faulty", "queued", "preempted")
    watch(lab, agent, 5, 0, 0)
    lab.settle()
    assert (agent.node.state, state(broken)) == ("ready", "running")
    assert [each.kind for each in hook.deliveries.order_by("id")] == ["repair.needed", "repair.done"]


def test_a_resumable_job_that_crashed_first_is_refunded_only_what_it_had_not_saved(lab, account):
    agent = lab.add_node(1)
    job = lab.start(account, resumable=True, min_runtime_s=HOUR)
    lab.wait(3 * HOUR)
    agent.process(job).end("exited", 1)
    lab.wait(0)
    store_batch(node_name="n1", batch=batch({"fault": "It has fallen off the bus."}))
    for _ in range(2):
        review_nodes()
    assert lab.used(account) == (3 * HOUR, 2 * HOUR)
    assert "submit it again" in Notice.objects.get(kind="fault").body
    resume_node(actor=lab.operator, node=agent.node)
    assert agent.node.state == "ready"


def test_recovery_leaves_an_operators_drain_in_place(lab):
    agent = lab.add_node(1)
    drain_node(actor=lab.operator, node=agent.node)
    watch(lab, agent, 5, {"xids": [48]})
    assert agent.node.state == "faulty"
    watch(lab, agent, 45, 0, step=15)
    assert agent.node.state == "draining"


def test_an_applications_xid_does_nothing_and_a_contained_one_only_restarts_the_job(lab, account):
    agent = lab.add_node(2)
    buggy, unlucky = lab.start(account), lab.start(account)
    watch(lab, agent, 5, {"xids": [13, 31, 43, 63, 109]}, {"xids": [94]})
    lab.settle()
    lab.wait(60)
    assert (outcomes(buggy), outcomes(unlucky)) == (["running"], ["lost", "running"])
    assert (agent.node.state, notices("repair")) == ("ready", [])


def test_advice_names_what_is_wasted_and_what_it_costs(lab, account, client):
    agent = lab.add_node(3)
    set_price(actor=None, pool=lab.pool, per_gpu_hour=Decimal(2))
    wasteful, sound = lab.start(account, 2), lab.start(account)
    agent.node.devices.update(memory_mb=80_000)
    small_kernels = {"utilisation": 95, "sm_activity": 15, "memory_used_mb": 8000}
    readings = (small_kernels, 0, {"utilisation": 95, "sm_activity": 80, "memory_used_mb": 60_000})
    watch(lab, agent, 5, *readings)
    assert advice_for(wasteful) == []
    watch(lab, agent, 55, *readings)
    assert [(each.kind, each.at_stake_mgpu_s / GPU_HOUR, each.cost) for each in advice_for(wasteful)] == [
        ("untouched", 1, 2),
        ("memory", 0.8, Decimal("1.6")),
        ("idle_sms", 0.8, Decimal("1.6")),
    ]
    assert advice_for(sound) == []
    page = render_to_string("telemetry/job_activity.html", {"job": wasteful})
    assert all(each in page for each in ("never used 1 of its 2 GPUs", "CUDA graphs", "2.00", "Simulated"))
    client.force_login(lab.operator)
    answer = client.get(f"/api/v1/jobs/{wasteful.pk}/activity/").json()
    assert (answer["utilisation"], answer["advice"][0]["gpu_seconds_at_stake"]) == (47.5, 3600)
    latest = client.get("/api/v1/samples/latest/").json()["results"]
    assert [(each["job"], each["utilisation"]) for each in latest] == [
        (wasteful.pk, 95),
        (wasteful.pk, 0),
        (sound.pk, 95),
    ]

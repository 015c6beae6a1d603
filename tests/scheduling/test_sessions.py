"""Sessions, checkpoints, and the orders that end a run, on the service's side."""

from base64 import b64decode, b64encode

from accounts.base.clock import to_seconds
from accounts.base.units import HOUR, MINUTE
from accounts.models.notices import Notice
from scheduling.intake.sessions import MOST_KEYS_BYTES
from scheduling.lifecycle.jobs import reclaim_idle, stop_for_fault
from scheduling.models.work import Terminal
from scheduling.notifications.reminders import remind_owners
from scheduling.scheduler.snapshots import take_snapshot
from tests.scheduling.lab import outcomes, reasons, state


def type_into(client, job, keys=b"", **more):
    return client.post(f"/api/v1/jobs/{job.pk}/terminal/", {"keys": b64encode(keys).decode(), **more}, "json")


def test_keys_come_only_from_the_owner_and_wait_until_the_node_has_them(lab, agent, tree, api, ben, trusted):
    job = lab.start(tree.vision, person=ben, session="shell")
    assert (job.time_limit_s, job.signal) == (4 * HOUR, "HUP")
    assert take_snapshot(lab.pool).holdings.runs[job.pk].job.interactive
    for client in (api(lab.operator), api(ben, scope="read")):
        assert type_into(client, job, b"rm").status_code == 403
    type_into(api(ben), job, b"ls")
    type_into(api(ben), job, b" -l", rows=50)

    def order():
        terminal = agent.send(agent.report())["runs"][0]["terminal"]
        return terminal["offset"], b64decode(terminal["keys"]), terminal["rows"]

    assert order() == order() == (0, b"ls -l", 50)
    agent.process(job).sightings = {"typed_bytes": 2}
    assert order() == (2, b" -l", 50)
    assert type_into(api(ben), job, b"x" * MOST_KEYS_BYTES).data["accepted"] == MOST_KEYS_BYTES - 3
    agent.process(job).end("exited", 0)
    lab.settle()
    assert type_into(api(ben), job, b"late").data["ended"]
    assert not Terminal.objects.exists()


def test_a_notebooks_link_goes_to_its_owner_alone(lab, agent, tree, api, ben, trusted):
    job = lab.start(tree.vision, person=ben, session="notebook")
    route, token = f"/api/v1/jobs/{job.pk}/notebook/", job.environment.variables["JUPYTER_TOKEN"]
    agent.process(job).sightings = {"address": "elsewhere/path?:80"}
    lab.settle()
    assert api(ben).post(route).data["url"] is None
    agent.process(job).sightings = {"address": "127.0.0.1:8888"}
    lab.settle()
    assert api(ben).post(route).data["url"] == f"http://127.0.0.1:8888/?token={token}"
    assert api(lab.operator).post(route).status_code == api(ben, scope="read").post(route).status_code == 403
    assert token not in api(lab.operator).get(f"/api/v1/jobs/{job.pk}/").content.decode()
    assert "not a shell" in type_into(api(ben), job).data["detail"]


def test_a_session_is_warned_once_before_its_limit(lab, agent, tree, api, olga):
    job = lab.start(tree.vision, session="shell")
    for wait_s, notices in ((4 * HOUR - 6 * MINUTE, 0), (MINUTE, 1), (MINUTE, 1)):
        lab.wait(wait_s)
        remind_owners()
        assert Notice.objects.filter(kind="job.warning").count() == len(reasons(job, "warning")) == notices
    assert "reaches its time limit" in type_into(api(olga), job).data["warning"]


def test_saves_reach_the_policy_and_a_job_that_never_saves_is_warned(lab, agent, tree):
    saver, idler = (lab.start(tree.vision, checkpoint_dir=name) for name in "ab")
    plain = lab.start(tree.vision)
    lab.wait(HOUR)
    agent.process(saver).sightings = {"saved_ago_s": 60}
    lab.settle()
    snapshot = take_snapshot(lab.pool)
    saved = [snapshot.holdings.runs[job.pk].saved for job in (saver, idler, plain)]
    assert saved == [snapshot.now - 60, to_seconds(idler.runs.get().start), None]
    remind_owners()
    assert [len(reasons(job, "warning")) for job in (saver, idler, plain)] == [0, 1, 0]
    assert saver.resumable


def test_idleness_ends_a_job_and_a_fault_queues_all_but_sessions_again(lab, agent, tree):
    idle, broken, crashed = (lab.start(tree.vision, resumable=each) for each in (True, False, False))
    session = lab.start(tree.vision, session="shell")
    assert reclaim_idle(idle.runs.get(), "It was idle.")
    assert not stop_for_fault(idle.runs.get(), "Too late.")
    for job in (broken, crashed, session):
        stop_for_fault(job.runs.get(), "Its GPU fell off the bus.")
    agent.process(crashed).end("exited", 1)
    lab.settle()
    lab.wait(lab.pool.rules.backoff_s)
    assert (state(idle), reasons(idle, "idle"), state(session)) == ("cancelled", ["It was idle."], "failed")
    assert outcomes(broken) == outcomes(crashed) == ["lost", "running"]

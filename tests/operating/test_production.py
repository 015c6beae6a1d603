"""What needs no broker. tests/faults has the real processes."""

import json
import logging
import threading

import pytest
from django.db import connection

from gpufund import chores, loop
from gpufund.operations.doctor import examine
from gpufund.production import CHORES, PASSES, tasks, uptime
from gpufund.production.logs import JsonFormatter
from gpufund.production.web import waking
from scheduling.lifecycle.clusters import add_cluster
from scheduling.protocols.agent import SYNC_PATH
from tests.scheduling.lab import outcomes
from tests.waiting import PATIENCE_S


def test_readiness_fails_while_passes_stop_or_fail(lab, agent, client, monkeypatch):
    def after(seconds):
        lab.skip(seconds)
        lab.scheduler.tick()
        return client.get("/readyz").status_code

    lab.skip(31)
    assert client.get("/readyz").json() == {"status": "passes have stalled"}
    assert client.get("/healthz").status_code == 200
    assert [after(0), after(25), after(25)] == [200, 200, 200]
    with monkeypatch.context() as patch:
        patch.setattr(loop, "run_pass", lambda *_: 1 / 0)
        assert [after(20), after(3), after(10)] == [200, 200, 503]
    assert after(5) == 200


def test_a_node_is_not_blamed_for_the_time_that_no_web_process_was_up(lab, agent):
    def state_after(seconds, *, web_is_up):
        for _ in range(seconds // 5):
            lab.skip(5)
            if web_is_up:
                uptime.note_listening()
        [glance] = loop.glance_at(loop.own_pools())
        loop.attend(glance, lab.kept, listening_since=uptime.listening_since())
        return agent.node.state

    assert state_after(10, web_is_up=True) == "ready"
    assert state_after(300, web_is_up=False) == "ready"
    assert state_after(55, web_is_up=True) == "ready"
    assert state_after(15, web_is_up=True) == "silent"


def test_a_broker_that_hangs_or_fails_holds_up_no_request():
    called, released = threading.Semaphore(0), threading.Event()

    def wake():
        called.release()
        released.wait()
        raise ConnectionError

    serve = waking(lambda environ, start: [b"made"], wake)
    serve({"REQUEST_METHOD": "POST", "PATH_INFO": SYNC_PATH}, None)
    serve({"REQUEST_METHOD": "GET", "PATH_INFO": "/api/v1/jobs/"}, None)
    assert not called.acquire(timeout=0.1)
    submission = {"REQUEST_METHOD": "POST", "PATH_INFO": "/api/v1/jobs/"}
    assert serve(submission, None) == [b"made"]
    assert called.acquire(timeout=PATIENCE_S)
    assert serve(submission, None) == [b"made"]
    released.set()
    assert called.acquire(timeout=PATIENCE_S)


def test_beat_asks_for_every_chore_on_a_queue_that_passes_do_not_use():
    asked = [each["args"][0] for each in tasks.app.conf.beat_schedule.values() if each["task"] == "chore"]
    assert asked == list(chores.CHORES)
    queues = [tasks.app.amqp.router.route({}, name)["queue"].name for name in ("chore", "tick", "attend")]
    assert queues == [CHORES, PASSES, PASSES]


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Workers need PostgreSQL.")
def test_a_tick_starts_a_job_and_then_comes_to_rest(lab, agent, tree, monkeypatch):
    for task in (tasks.tick, tasks.attend):
        monkeypatch.setattr(task, "delay", task.run)
    job = lab.submit(tree.vision)
    tasks.tick.run()
    assert outcomes(job) == ["running"]


def test_a_log_line_is_one_json_object():
    error = (ValueError, ValueError("two\nlines"), None)
    record = logging.makeLogRecord({"msg": "In %s", "args": ('a"\n',), "pool": "h100", "exc_info": error})
    record.levelname = "ERROR"
    [line] = JsonFormatter().format(record).splitlines()
    expected = {"level": "error", "message": 'In a"\n', "pool": "h100", "exception": "ValueError: two\nlines"}
    assert json.loads(line).items() >= expected.items()


def test_the_doctor_names_each_trouble_and_its_remedy(lab, agent, olga, monkeypatch):
    def failed():
        return {each.name: each.detail for each in examine() if not each.passed and each.name != "disk"}

    monkeypatch.delenv("GPUFUND_BROKER_URL", raising=False)
    lab.scheduler.tick()
    assert failed() == {}
    lab.silence(agent)
    lab.skip(31)
    add_cluster(actor=olga, name="big", backend="slurm")
    found = failed()
    assert found.keys() == {"nodes", "passes", "cluster big"}
    assert "gpufund cluster run big" in found["cluster big"]
    assert "n1" in found["nodes"]

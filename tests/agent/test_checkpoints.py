"""The training loop in the docs, run as it is printed there."""

import re
import runpy
import signal
import sys
import time
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs" / "checkpoints.md"


def test_the_documented_loop_survives_preemption(node, monkeypatch, tmp_path):
    script = node.work / "train.py"
    script.write_text(re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1])
    command = [sys.executable, "train.py"]
    launch = {"resumable": True, "checkpoint_dir": str(node.work / "deep" / "checkpoints")}
    first = node.start(command, launch=launch)
    node.sync_until(lambda: node.logs[first])
    node.stop(first)
    assert node.end_of(first)["cause"] == "stopped"
    step = re.search(r"Stopped at step (\d+)", node.logs[first].decode())[1]
    resumed = node.output_of(command, launch=launch, number=2)

    monkeypatch.setenv("GPUFUND_CHECKPOINT_DIR", str(tmp_path))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    undisturbed = runpy.run_path(str(script))["state"]
    monkeypatch.undo()
    assert resumed == f"Starting at step {step}\nFinished with weight {undisturbed['weight']}\n"


def test_the_agent_reports_a_save_but_not_an_earlier_runs(node):
    for name in ("old", "new"):
        (node.work / name).mkdir()
        (node.work / name / "state").touch()
    idler, saver = (
        node.start(script, launch={"resumable": True, "checkpoint_dir": str(node.work / name)}, devices=[gpu])
        for name, gpu, script in [
            ("old", node.gpus[0], "sleep 60"),
            ("new", node.gpus[1], "sleep 0.1; mkdir new/step; touch new/step/weights; sleep 60"),
        ]
    )
    node.sync_until(lambda: "saved_ago_s" in node.heard[saver])
    assert "saved_ago_s" not in node.heard[idler]


def test_a_checkpoint_that_is_still_being_written_is_no_save(node):
    script = "for part in $(seq 20); do echo $part >> saves/state; sleep 0.2; done; touch whole; sleep 60"
    saver = node.start(script, launch={"resumable": True, "checkpoint_dir": str(node.work / "saves")})
    node.sync_until(lambda: "saved_ago_s" in node.heard[saver])
    assert (node.work / "whole").exists()


@pytest.mark.slow
def test_a_first_save_is_looked_for_when_it_is_due(node):
    """Left alone, the agent would look at 32 s and next at 49 s."""
    launch = {"resumable": True, "checkpoint_dir": str(node.work / "saves"), "first_save_s": 35}
    saver = node.start("sleep 35; touch saves/state; sleep 60", launch=launch)
    time.sleep(35)
    node.sync_until(lambda: "saved_ago_s" in node.heard[saver])
    assert node.heard[saver]["saved_ago_s"] < 10


def test_a_save_on_the_warning_is_reported_with_the_end(node):
    script = "trap 'touch saves/state; exit' TERM; echo ready; while :; do sleep 0.1; done"
    saver = node.start(script, launch={"resumable": True, "checkpoint_dir": str(node.work / "saves")})
    node.sync_until(lambda: node.logs[saver])
    node.stop(saver)
    assert "saved_ago_s" in node.end_of(saver)

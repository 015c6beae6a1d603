"""Hands a run to a new supervisor."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from accounts.base.errors import Refused
from gpufund.agent.job import Job
from gpufund.agent.limits import with_memory_limit
from gpufund.agent.owners import find_owner, home_of
from gpufund.agent.processes import RUN_VARIABLE
from gpufund.agent.records import RunFolder, try_lock
from scheduling.protocols.agent import Launch, Orders, WantedRun

IMPORT_ROOT = Path(__file__).parents[2]


def describe_job(run: WantedRun, launch: Launch, orders: Orders, uids: range | None) -> Job:
    owner = None if uids is None else find_owner(launch["unix_user"], uids)
    warning = signal.Signals.__members__.get(f"SIG{run['signal']}")
    if warning is None:
        raise Refused(f"This node has no signal {run['signal']!r}.")
    checkpoints = f"gpufund-checkpoint-{run['job']}-{run['job_key']}"
    places = filter(None, [launch["directory"], home_of(owner)])
    chosen = launch.get("checkpoint_dir")
    variables = {
        "CUDA_VISIBLE_DEVICES": ",".join(run["devices"]),
        "GPUFUND_GPUS": str(len(run["devices"])),
        "GPUFUND_JOB": str(run["job"]),
        "GPUFUND_RUN": str(run["number"]),
        "GPUFUND_PROTECTED_UNTIL": str(int(orders["now"]) + run["protected_s"]),
        RUN_VARIABLE: run["uuid"],
    }
    return {
        "command": launch["command"],
        "directory": launch["directory"],
        "environment": with_memory_limit(launch["environment"], run.get("share")) | variables,
        "owner": owner,
        "checkpoint_dirs": [chosen] if chosen else [str(Path(place, checkpoints)) for place in places],
        "checkpoint_dir_is_chosen": bool(chosen),
        "resumable": launch.get("resumable", False),
        "first_save_s": launch.get("first_save_s", 0),
        "session": launch.get("session", ""),
        "time_left_s": run["time_left_s"],
        "grace_s": run["grace_s"],
        "signal": warning,
        "log_limit_bytes": orders["log_limit_bytes"],
    }


def start_supervisor(folder: RunFolder, job: Job) -> None:
    """The run's lock is taken here and passed on, so at no moment does a live run look abandoned."""
    lock = try_lock(folder.lock)
    if lock is None:
        return
    environment = {"PYTHONPATH": str(IMPORT_ROOT), "PYTHONUTF8": "1"}
    if "LD_LIBRARY_PATH" in os.environ:  # Some builds of Python cannot start without it.
        environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    try:
        with (
            os.fdopen(os.memfd_create("job"), "w+") as handover,
            (folder.path / "supervisor.log").open("ab") as errors,
        ):
            json.dump(job, handover)
            handover.seek(0)
            subprocess.run(
                [sys.executable, "-S", "-P", "-m", "gpufund.agent.supervisor", str(lock)],
                stdin=handover,
                stdout=errors,
                stderr=errors,
                cwd=folder.path,
                env=environment,
                pass_fds=[lock],
                start_new_session=True,
            )
    finally:
        os.close(lock)

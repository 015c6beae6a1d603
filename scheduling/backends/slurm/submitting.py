"""`gpufund submit` on Slurm: sbatch, run as the job's owner."""

import os
import pwd
import shlex
from tempfile import TemporaryFile

from accounts.base.units import MINUTE
from scheduling.backends.slurm.nodes import Nodes
from scheduling.backends.slurm.tools import call
from scheduling.protocols.driver import ClusterError, Launch

_NOT_PASSED_ON = ("SLURM_", "SBATCH_", "SRUN_", "CUDA_VISIBLE_DEVICES")


def submit(launch: Launch, nodes: Nodes) -> None:
    """The environment goes in a file, so that it neither steers sbatch nor shows in `ps`."""
    variables = (f"{k}={v}\0" for k, v in launch.environment.items() if not k.startswith(_NOT_PASSED_ON))
    with TemporaryFile() as file:
        file.write("".join(variables).encode())
        file.flush()
        file.seek(0)
        options = [*_options(launch, nodes), f"--export-file={file.fileno()}"]
        call(
            "sbatch",
            *options,
            input=_script(launch).encode(),
            pass_fds=[file.fileno()],
            cwd="/",
            **_become(launch.user),
        )


def _become(user: str) -> dict[str, object]:
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        raise ClusterError(f"There is no Unix user {user!r} here. An operator can map another.") from None
    if entry.pw_uid == 0:
        raise ClusterError("gpufund submits no job as root. An operator can map another Unix user.")
    if entry.pw_uid == os.geteuid():
        return {}
    if os.geteuid() != 0:
        raise ClusterError(f"`gpufund cluster run` is not root, so it cannot submit as {user}. Use sbatch.")
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": os.getgrouplist(user, entry.pw_gid)}


def _options(launch: Launch, nodes: Nodes) -> list[str]:
    gpus, node = sum(each.gpus for each in launch.places), nodes.seen.get(launch.places[0].node)
    if node is None:
        raise ClusterError(f"Slurm no longer has node {launch.places[0].node}.")
    memory_mb = -(-launch.memory_mb // gpus) or node.memory_mb // node.gpus
    options = {
        "job-name": launch.name or f"gpufund-{launch.job_id}",
        "comment": launch.marker,
        "account": launch.account,
        "partition": launch.partition or node.partitions[0],
        "chdir": launch.directory,
        "gpus": gpus,
        "cpus-per-gpu": -(-launch.cpus // gpus) or node.cpus // node.gpus,
        "mem-per-gpu": nodes.counts_memory and memory_mb,
        "time": launch.time_limit_s and -(-launch.time_limit_s // MINUTE),
        "open-mode": "append",
    }
    requeue = "--requeue" if launch.resumable else "--no-requeue"
    return [requeue, *(f"--{name}={value}" for name, value in options.items() if value)]


def _script(launch: Launch) -> str:
    lines = ["#!/bin/sh", f"cd {shlex.quote(launch.directory)} || exit 127"]
    lines.append("export GPUFUND_RUN=$((${SLURM_RESTART_COUNT:-0} + 1))")
    if launch.resumable:
        lines.append(f'export GPUFUND_CHECKPOINT_DIR="${{GPUFUND_CHECKPOINT_DIR:-$PWD/{launch.marker}}}"')
        lines.append('mkdir -p -- "$GPUFUND_CHECKPOINT_DIR"')
    return "\n".join([*lines, f"exec {shlex.join(launch.command)}", ""])

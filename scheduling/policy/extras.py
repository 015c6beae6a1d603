"""An elastic run's extra GPUs. Within a pass each is an unprotected run of its own, under a negative id.

So every step can take them, one by one, by the rules that it has already, and taking one shrinks the job.
"""

from collections.abc import Iterator
from dataclasses import replace

from accounts.base.units import GPU
from scheduling.policy.holdings import Holdings
from scheduling.policy.model import Needs, Run, Slot

_MOST = 2**20
_ONE_GPU = Needs(GPU, resumable=True)


def is_extra(run: Run) -> bool:
    return run.job.id < 0


def owner_of(job: int) -> int:
    """The id of the real job behind an extra, or the id itself."""
    return -job // _MOST if job < 0 else job


def extra(run: Run, number: int) -> Run:
    job = replace(run.job, id=-(run.job.id * _MOST + number + 1), needs=_ONE_GPU)
    return Run(job, (Slot(run.slots[0].node, GPU),), run.started, run.started, False, saved=run.saved)


def extras(run: Run) -> Iterator[Run]:
    kept = run.extra_mgpu // GPU
    for number in range(kept + run.leaving_mgpu // GPU):
        if number >= kept:
            yield extra(run, number)._replace(stopping=True, stopping_for=run.leaving_for)
        else:
            yield extra(run, number)._replace(stopping=run.stopping, stopping_for=run.stopping_for)


def extras_in(holdings: Holdings, job: int) -> list[Run]:
    """Those of a job's extras that a pass holds."""
    on_node = holdings.on_node.get(holdings.runs[job].slots[0].node, ())
    return [run for run, _ in on_node if is_extra(run) and owner_of(run.job.id) == job]

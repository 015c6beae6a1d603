"""Keeps a run's allocations equal to the GPUs that it really has. The caller holds the pools' locks."""

from collections import Counter
from collections.abc import Mapping, Sequence

from django.db.models import F

from accounts.base import clock
from accounts.base.units import GPU
from scheduling.lifecycle.runs import end_run
from scheduling.models import Allocation, Device, Node, Run
from scheduling.protocols.driver import Place


def planned_places(run: Run) -> tuple[Place, ...]:
    counts = Counter(run.allocations.values_list("node__name", flat=True))
    return tuple(Place(node, gpus) for node, gpus in sorted(counts.items()))


def occupy(run: Run, places: Sequence[Place], nodes: Mapping[str, Node], *, has_ended: bool) -> None:
    """A stay that has ended already takes no device, as another run may have it by now."""
    own = run.allocations.values("device")
    Device.objects.filter(pk__in=own).update(held_mgpu=F("held_mgpu") - GPU)
    run.allocations.all().delete()
    job = run.job
    for place in places:
        if node := nodes.get(place.node):
            devices = [] if has_ended else _take(node, place)
            part = place.gpus * GPU
            cpus = -(-job.cpus * part // run.mgpu) or node.cpus * place.gpus // _size(node)
            memory_mb = -(-job.memory_mb * part // run.mgpu) or node.memory_mb * place.gpus // _size(node)
            Allocation.objects.bulk_create(
                Allocation(
                    run=run,
                    node=node,
                    device=devices[rank] if rank < len(devices) else None,
                    mgpu=GPU,
                    cpus=0 if rank else cpus,
                    memory_mb=0 if rank else memory_mb,
                    outside_id=place.process_id,
                )
                for rank in range(place.gpus)
            )


def _size(node: Node) -> int:
    return node.devices.filter(installed=True).count() or 1


def _take(node: Node, place: Place) -> list[Device]:
    """The GPUs that the cluster named, if it did. A run that has not started moves over, or gives way."""
    waiting = Allocation.objects.filter(node=node, held=True, run__phase=Run.Phase.PENDING)
    planned = {each.device_id: each for each in waiting.select_related("run__job")}
    devices = [
        each for each in node.devices.filter(installed=True) if not each.held_mgpu or each.pk in planned
    ]
    devices.sort(key=lambda each: (each.index not in place.indexes, each.pk in planned, bool(each.blocked)))
    taken = devices[: place.gpus]
    spare = [each for each in devices[place.gpus :] if not each.held_mgpu and not each.blocked]
    displaced: dict[int, Run] = {}
    for allocation in filter(None, (planned.get(each.pk) for each in taken)):
        allocation.device = spare.pop(0) if spare else None
        allocation.save(update_fields=["device"])
        if allocation.device:
            Device.objects.filter(pk=allocation.device.pk).update(held_mgpu=GPU)
        else:
            displaced[allocation.run_id] = allocation.run
    Device.objects.filter(pk__in=[each.pk for each in taken]).update(held_mgpu=GPU)
    for run in displaced.values():
        detail = "The cluster gave its GPUs to another job."
        end_run(run, end=clock.now(), outcome=Run.Outcome.PREEMPTED, detail=detail, spawned=False)
    return taken

"""The node's GPUs: real ones through NVML, or simulated ones."""

import logging
from collections.abc import Collection
from typing import Any, Protocol

import pynvml

from accounts.base.errors import Refused
from gpufund.agent import mig, nvml
from gpufund.agent.workloads import user_of
from scheduling.protocols.agent import DeviceReport

SIMULATED_MEMORY_MB = 80 * 1024
TRY_SIMULATED = "To try gpufund without GPUs, add --simulated-gpus 4."
CANNOT_TELL = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)

logger = logging.getLogger(__name__)


class Gpus(Protocol):
    simulated: bool

    def read(self, held: Collection[str]) -> list[DeviceReport]:
        """Every GPU as it is now. Processes on those in `held` are taken to be the run's that holds them."""


class SimulatedGpus:
    """Jobs really run, but these UUIDs match no card, so CUDA shows them none."""

    simulated = True

    def __init__(self, count: int, identity: str) -> None:
        self._uuids = [f"GPU-simulated-{identity}-{index}" for index in range(count)]

    def read(self, held: Collection[str]) -> list[DeviceReport]:
        return [
            DeviceReport(
                uuid=uuid,
                index=index,
                model="Simulated GPU",
                memory_mb=SIMULATED_MEMORY_MB,
                blocked="",
                lendable=True,
            )
            for index, uuid in enumerate(self._uuids)
        ]


class NvmlGpus:
    """The cards are listed once, so one that falls off the bus is still reported, as blocked."""

    simulated = False

    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError) as error:
            raise Refused(
                f"No working NVIDIA driver was found ({error}). Install one, and check it with nvidia-smi. "
                + TRY_SIMULATED
            ) from None
        self.cards = [card for card in map(_identify, range(count)) if card]
        if not self.cards:
            raise Refused(
                f"The NVIDIA driver shows no working GPU. Check it with nvidia-smi. {TRY_SIMULATED}"
            )
        self._traits = {card["uuid"]: self._with_traits(handle, card) for handle, card in self.cards}

    def read(self, held: Collection[str]) -> list[DeviceReport]:
        """A card that is split is reported as its instances."""
        devices = []
        for handle, card in self.cards:
            instances = [_as_device(each, card, held) for each in mig.instances_of(handle)]
            devices += instances or [
                self._traits[card["uuid"]] | {"blocked": _obstacle(handle, card["uuid"] in held)}
            ]
        return devices

    def _with_traits(self, handle: Any, card: DeviceReport) -> DeviceReport:
        others = {
            each["uuid"]: nvml.distance(handle, other) for other, each in self.cards if each is not card
        }
        distances = {uuid: distance for uuid, distance in others.items() if distance is not None}
        return card | {"distances": distances, "lendable": nvml.measures_processes(handle)}


def _as_device(instance: mig.Instance, card: DeviceReport, held: Collection[str]) -> DeviceReport:
    running = nvml.ask(pynvml.nvmlDeviceGetComputeRunningProcesses, instance.handle)
    return DeviceReport(
        uuid=instance.uuid,
        index=card["index"],
        model=f"{card['model']} MIG instance",
        memory_mb=instance.memory_mb,
        blocked="" if instance.uuid in held else _outsiders(running),
        mig=True,
        mgpu=instance.mgpu,
    )


def _identify(index: int) -> tuple[Any, DeviceReport] | None:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
        memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    except pynvml.NVMLError as error:
        logger.warning("GPU %d is left out: %s.", index, error)
        return None
    memory_mb = memory.total // 2**20 if memory else 0
    return handle, DeviceReport(uuid=uuid, index=index, model=model, memory_mb=memory_mb, blocked="")


def _obstacle(handle: Any, held: bool) -> str:
    try:
        mode = _if_supported(pynvml.nvmlDeviceGetMigMode, handle)
        running = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    except pynvml.NVMLError as error:
        return f"The driver cannot read it: {error}."
    if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return "MIG is on, but it has no instances. Make some with nvidia-smi, or turn MIG off."
    return "" if held else _outsiders(running)


def _outsiders(running: list[Any] | None) -> str:
    if running:
        others = f" and {len(running) - 1} more" if len(running) > 1 else ""
        return f"In use outside gpufund, by {_describe(min(process.pid for process in running))}{others}."
    return ""


def _if_supported(call: Any, handle: Any) -> Any:
    """None where an old card or driver lacks the call. Faults are still raised."""
    try:
        return call(handle)
    except pynvml.NVMLError as error:
        if error.value in CANNOT_TELL:
            return None
        raise


def _describe(pid: int) -> str:
    user = user_of(pid)
    return f"process {pid} of {user}" if user else f"process {pid}"

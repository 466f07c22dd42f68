"""Which NVML device a CUDA device is. They number GPUs differently, so only the UUID can tell."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pynvml

from gpufl.device import nvml
from gpufl.device.nvml import ask
from gpufl.device.visible_devices import digits_of, guess_visible, named_by
from gpufl.errors import UsageError

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
_CUDA_LIMIT_S = 60


class Gpu(NamedTuple):
    """A card, or a MIG instance of one. Of a card that is lost, only its index is known."""

    nvml_index: int  # the card's, as nvidia-smi shows it
    uuid: str | None = None  # "GPU-..." or "MIG-..."
    name: str | None = None
    handle: Any = None
    card_uuid: str | None = None
    card_handle: Any = None
    pci_bus_id: str | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    cuda_device: int | None = None  # its ordinal, where CUDA was asked
    guessed: bool = False  # that ordinal comes from reading CUDA_VISIBLE_DEVICES

    @property
    def is_instance(self) -> bool:
        return self.uuid != self.card_uuid


def machine_gpus() -> list[Gpu]:
    """Every card that this user may open, each followed by its MIG instances."""
    nvml.start()
    return [gpu for index in range(ask(pynvml.nvmlDeviceGetCount) or 0) for gpu in _card(index)]


def _card(index: int) -> Iterator[Gpu]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # as outside a job's cgroup
            yield Gpu(index)
        return
    pci = ask(pynvml.nvmlDeviceGetPciInfo, handle)
    name = ask(pynvml.nvmlDeviceGetName, handle)
    yield (card := Gpu(index, uuid, name, handle, uuid, handle, pci and pci.busId))
    if not (ask(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
        return
    for slot in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0):
        instance = ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot)
        if instance and (uuid := ask(pynvml.nvmlDeviceGetUUID, instance)):
            yield card._replace(
                uuid=uuid,
                name=ask(pynvml.nvmlDeviceGetName, instance),
                handle=instance,
                gpu_instance=ask(pynvml.nvmlDeviceGetGpuInstanceId, instance),
                compute_instance=ask(pynvml.nvmlDeviceGetComputeInstanceId, instance),
            )


def cuda_gpus(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Those of `gpus` that CUDA shows in this environment, each with its `cuda_device`."""
    if (devices := _ask_cuda()) is None:
        guessed = guess_visible(os.environ.get(VISIBLE_VARIABLE), gpus)
        return [gpu._replace(cuda_device=at, guessed=True) for at, gpu in enumerate(guessed)]
    found = (_find(gpus, *device) for device in devices)
    return [gpu._replace(cuda_device=at) for at, gpu in enumerate(found) if gpu]


def _ask_cuda() -> list[list[str]] | None:
    import subprocess

    script = os.path.join(os.path.dirname(__file__), "list_cuda.py")
    # Under `gpufl launch`, the child would become a process of the capture.
    environment = {**os.environ}
    environment.pop("CUDA_INJECTION64_PATH", None)
    try:
        printed = subprocess.run(
            [sys.executable, "-I", "-S", script],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CUDA_LIMIT_S,
            check=True,
        ).stdout
    except (subprocess.SubprocessError, OSError):
        return None
    # A library that is preloaded may print too.
    return [list(found) for found in re.findall(r"(?m)^([0-9a-f]{32}) (\S*)$", printed)]


def _find(gpus: Sequence[Gpu], uuid: str, pci_bus_id: str) -> Gpu | None:
    """Where NVML does not list a MIG instance, the PCI address still gives its card."""
    by_uuid = (gpu for gpu in gpus if digits_of(gpu.uuid) == uuid)
    # CUDA writes the domain with four digits, and NVML with eight.
    address = pci_bus_id.upper().lstrip("0")
    by_address = (
        g for g in gpus if address and (g.pci_bus_id or "").upper().lstrip("0") == address
    )
    return next(by_uuid, None) or next(by_address, None)


def choose_gpus(names: Sequence[str]) -> list[Gpu]:
    """For --device. With no `names`, all but those that CUDA_VISIBLE_DEVICES hides."""
    if not (gpus := machine_gpus()):
        raise nvml.NvmlUnavailableError("NVML lists no GPU. Check `nvidia-smi`.")
    restricted = not names and VISIBLE_VARIABLE in os.environ
    visible = cuda_gpus(gpus) if restricted or any(map(str.isdecimal, names)) else []
    if restricted and not visible:
        raise UsageError(
            f"{VISIBLE_VARIABLE}={os.environ[VISIBLE_VARIABLE][:200]!r} leaves no GPU. Unset it, "
            "or give --device all."
        )
    if restricted:
        return visible
    numbered = {gpu.uuid: gpu for gpu in visible}
    gpus = [numbered.get(gpu.uuid, gpu) for gpu in gpus]
    chosen = (gpu for name in names or ["all"] for gpu in _named(name, gpus))
    return list({(gpu.nvml_index, gpu.uuid): gpu for gpu in chosen}.values())


def _named(name: str, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    if name.lower() == "all":
        return gpus
    if name.isdecimal():
        found = [gpu for gpu in gpus if str(gpu.cuda_device) == name]
    elif name.lower().startswith("nvml:"):
        found = [gpu for gpu in gpus if str(gpu.nvml_index) == name[5:] and not gpu.is_instance]
    else:
        found = named_by(name, gpus)
    if len(found) == 1:
        return found
    known = "; ".join(map(_spellings, gpus))
    problem = "names several GPUs" if found else "names no GPU"
    raise UsageError(
        f"--device {name[:80]!r} {problem}. Give a CUDA ordinal, nvml:INDEX, a UUID or the start "
        f"of one, or all. Here: {known}."
    )


def _spellings(gpu: Gpu) -> str:
    ordinal = None if gpu.cuda_device is None else str(gpu.cuda_device)
    index = None if gpu.is_instance else f"nvml:{gpu.nvml_index}"
    return " = ".join(filter(None, (ordinal, index, gpu.uuid)))

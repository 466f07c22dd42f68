"""List the machine's GPUs, and find the one that a CUDA ordinal, an index or a UUID names.

CUDA and NVML may number the same GPUs differently, so devices are matched by UUID.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pynvml

from gpufl.device import nvml
from gpufl.device.nvml import ask
from gpufl.errors import UsageError

VISIBLE_VARIABLE = "CUDA_VISIBLE_DEVICES"
_CUDA_LIMIT_S = 60
_INDEX = re.compile(r"\s*([+-]?[0-9]{1,9})(?![0-9])")
_INSTANCE_PATH = re.compile(r"MIG-(GPU-[^/]+)/([0-9]{1,9})/([0-9]{1,9})")


class Gpu(NamedTuple):
    """A card, or a MIG instance of one. Of a card that has been lost, only the index is known."""

    nvml_index: int  # This is the card's number in nvidia-smi.
    uuid: str | None = None  # This starts with "GPU-" or "MIG-".
    name: str | None = None
    handle: nvml.Handle | None = None
    card_uuid: str | None = None
    card_handle: nvml.Handle | None = None
    pci_bus_id: str | None = None
    gpu_instance: int | None = None
    compute_instance: int | None = None
    cuda_device: int | None = None  # This is the CUDA ordinal, if it was looked up.
    guessed: bool = False  # If so, the ordinal comes from guess_visible() and not from CUDA.

    @property
    def is_instance(self) -> bool:
        return self.uuid != self.card_uuid


def machine_gpus() -> list[Gpu]:
    """Return every card that this user may open, each followed by its MIG instances."""
    nvml.start()
    return [gpu for index in range(ask(pynvml.nvmlDeviceGetCount) or 0) for gpu in _card(index)]


def _card(index: int) -> Iterator[Gpu]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
    except pynvml.NVMLError as error:
        # A card outside the job's cgroup is left out. Any other error means that the card is lost.
        if error.value != pynvml.NVML_ERROR_NO_PERMISSION:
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
    """Return those of `gpus` that CUDA shows in this environment, with `cuda_device` filled in."""
    if (devices := _ask_cuda()) is None:
        guessed = guess_visible(os.environ.get(VISIBLE_VARIABLE), gpus)
        return [gpu._replace(cuda_device=at, guessed=True) for at, gpu in enumerate(guessed)]
    found = (_match_cuda_device(gpus, *device) for device in devices)
    return [gpu._replace(cuda_device=at) for at, gpu in enumerate(found) if gpu]


def find_cuda_device(ordinal: int) -> Gpu | None:
    """Return the GPU that CUDA calls by this ordinal, or None if NVML does not list it."""
    return next((gpu for gpu in cuda_gpus(machine_gpus()) if gpu.cuda_device == ordinal), None)


def _ask_cuda() -> list[list[str]] | None:
    """Return each CUDA device's UUID and PCI address, or None if CUDA cannot be asked."""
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
    # Other lines are ignored, since a preloaded library may print too.
    return [list(found) for found in re.findall(r"(?m)^([0-9a-f]{32}) (\S*)$", printed)]


def _match_cuda_device(gpus: Sequence[Gpu], uuid: str, pci_bus_id: str) -> Gpu | None:
    """Match by UUID. If NVML does not list a MIG instance, its PCI address gives its card."""
    by_uuid = (gpu for gpu in gpus if _hex_digits(gpu.uuid) == uuid)
    # CUDA writes the domain with four digits, and NVML with eight.
    address = pci_bus_id.upper().lstrip("0")
    by_address = (
        g for g in gpus if address and (g.pci_bus_id or "").upper().lstrip("0") == address
    )
    return next(by_uuid, None) or next(by_address, None)


def guess_visible(variable: str | None, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs that the driver would show for this value of CUDA_VISIBLE_DEVICES.

    This is for when CUDA cannot be asked, as in a container that has NVML alone. It has to assume
    that CUDA numbers the cards as NVML does. tests/gpu/test_identity.py holds it to the driver.
    """
    cards = [gpu for gpu in gpus if not gpu.is_instance]
    listed = cards if variable is None else _parse_visible(variable.split(","), cards, gpus)
    # A process gets at most one MIG instance, which then hides every other GPU.
    for gpu in listed:
        own = [each for each in gpus if each.is_instance and each.card_uuid == gpu.uuid]
        if gpu.is_instance or own:
            return own[:1] or [gpu]
    return listed


def _parse_visible(entries: Sequence[str], cards: Sequence[Gpu], gpus: Sequence[Gpu]) -> list[Gpu]:
    """Parse as the driver does: an invalid entry ends the list, and a repeated one empties it."""
    by_index = bool(_INDEX.match(entries[0]))  # The first entry chooses indices or UUIDs for all.
    listed: list[Gpu] = []
    for entry in entries:
        if not by_index:
            found = _matching_uuid(entry, gpus)
        elif (index := _INDEX.match(entry)) and int(index[1]) in range(len(cards)):
            found = [cards[int(index[1])]]
        else:
            found = []
        if len(found) != 1:
            break
        if found[0] in listed:
            return []
        listed += found
    return listed


def _matching_uuid(entry: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs that a UUID, a prefix of one, or MIG-GPU-UUID/GI/CI can mean."""
    if path := _INSTANCE_PATH.fullmatch(entry):
        ids = int(path[2]), int(path[3])
        return [
            gpu
            for gpu in gpus
            if _has_prefix(gpu.card_uuid, path[1])
            and (gpu.gpu_instance, gpu.compute_instance) == ids
        ]
    return [gpu for gpu in gpus if _has_prefix(gpu.uuid, entry)]


def _has_prefix(uuid: str | None, prefix: str) -> bool:
    """Compare as the driver does: at most 32 digits, in either case, ignoring hyphens."""
    wanted = _hex_digits(prefix)[:32].lower()
    return bool(wanted) and prefix[:4] in ("GPU-", "MIG-") and _hex_digits(uuid).startswith(wanted)


def _hex_digits(uuid: str | None) -> str:
    return (uuid or "")[4:].replace("-", "")


def choose_gpus(names: Sequence[str]) -> list[Gpu]:
    """Return the GPUs that --device names or, by default, all that CUDA_VISIBLE_DEVICES leaves."""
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
    chosen = (gpu for name in names or ["all"] for gpu in _resolve_name(name, gpus))
    return list({(gpu.nvml_index, gpu.uuid): gpu for gpu in chosen}.values())


def _resolve_name(name: str, gpus: Sequence[Gpu]) -> Sequence[Gpu]:
    if name.lower() == "all":
        return gpus
    if name.isdecimal():
        found = [gpu for gpu in gpus if str(gpu.cuda_device) == name]
    elif name.lower().startswith("nvml:"):
        found = [gpu for gpu in gpus if str(gpu.nvml_index) == name[5:] and not gpu.is_instance]
    else:
        found = _matching_uuid(name, gpus)
    if len(found) == 1:
        return found
    known = "; ".join(map(_spellings, gpus))
    problem = "names several GPUs" if found else "names no GPU"
    raise UsageError(
        f"--device {name[:80]!r} {problem}. Give a CUDA ordinal, nvml:INDEX, a UUID or the start "
        f"of one, or all. Here: {known}."
    )


def _spellings(gpu: Gpu) -> str:
    """Return all the names that --device accepts for a GPU."""
    ordinal = None if gpu.cuda_device is None else str(gpu.cuda_device)
    index = None if gpu.is_instance else f"nvml:{gpu.nvml_index}"
    return " = ".join(filter(None, (ordinal, index, gpu.uuid)))

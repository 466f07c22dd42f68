"""What the driver would make of CUDA_VISIBLE_DEVICES, for where it cannot be asked."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpufl.device.identity import Gpu

_INDEX = re.compile(r"\s*([+-]?[0-9]{1,9})(?![0-9])")
_INSTANCE_PATH = re.compile(r"MIG-(GPU-[^/]+)/([0-9]{1,9})/([0-9]{1,9})")


def named_by(entry: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Those that a UUID, a prefix of one, or MIG-GPU-UUID/GI/CI can mean."""
    if path := _INSTANCE_PATH.fullmatch(entry):
        ids = int(path[2]), int(path[3])
        return [
            gpu
            for gpu in gpus
            if _starts(gpu.card_uuid, path[1]) and (gpu.gpu_instance, gpu.compute_instance) == ids
        ]
    return [gpu for gpu in gpus if _starts(gpu.uuid, entry)]


def _starts(uuid: str | None, prefix: str) -> bool:
    """The driver reads 32 digits at most, in either case, and passes over the hyphens."""
    wanted = digits_of(prefix)[:32].lower()
    return bool(wanted) and prefix[:4] in ("GPU-", "MIG-") and digits_of(uuid).startswith(wanted)


def digits_of(uuid: str | None) -> str:
    return (uuid or "")[4:].replace("-", "")


def guess_visible(variable: str | None, gpus: Sequence[Gpu]) -> list[Gpu]:
    """It has to assume that CUDA numbers the cards as NVML does."""
    cards = [gpu for gpu in gpus if not gpu.is_instance]
    listed = cards if variable is None else _listed(variable.split(","), cards, gpus)
    # A process gets one instance, which hides every other GPU.
    for gpu in listed:
        own = [each for each in gpus if each.is_instance and each.card_uuid == gpu.uuid]
        if gpu.is_instance or own:
            return own[:1] or [gpu]
    return listed


def _listed(entries: Sequence[str], cards: Sequence[Gpu], gpus: Sequence[Gpu]) -> list[Gpu]:
    by_index = bool(_INDEX.match(entries[0]))  # the first entry fixes the kind
    listed: list[Gpu] = []
    for entry in entries:
        if not by_index:
            found = named_by(entry, gpus)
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

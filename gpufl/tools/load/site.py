"""What this rank has to work with: its GPU, if any, and the workloads that it can make."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable
from typing import Any

from gpufl.device.cuda import Device, device_count
from gpufl.errors import GpuflError
from gpufl.tools.load.allreduce import Allreduce
from gpufl.tools.load.bandwidth import Bandwidth
from gpufl.tools.load.links import Nvlink, Pcie
from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.tensor import Tensor
from gpufl.tools.load.workload import CannotRunError, Workload

_ON_ONE_RANK: dict[str, Callable[[Device, contextlib.ExitStack], Workload]] = {
    "tensor": Tensor,
    "bandwidth": Bandwidth,
    "pcie": Pcie,
    "nvlink": Nvlink,
}


def why_no_device(ordinal: int) -> str | None:
    try:
        count = device_count()
    except GpuflError as error:
        return f"There is no GPU: {error}"
    if ordinal < count:
        return None
    return (
        f"There is no device {ordinal}: CUDA shows {count}, numbered from 0. Check --device, "
        "CUDA_VISIBLE_DEVICES and the ranks for each node."
    )


class Site:
    def __init__(self, ordinal: int, ranks: Ranks, backend: str | None) -> None:
        self._ranks, self._backend = ranks, backend
        self.lack = why_no_device(ordinal)
        self._device = device = None if self.lack else Device(ordinal)
        own = {
            "rank": ranks.rank,
            "host": socket.gethostname(),
            "device": device and ordinal,
            "name": device and device.name,
            "uuid": device and device.uuid,
        }
        self.members: list[dict[str, Any]] = ranks.exchange(own)

    def prepare(self, regime: str, held: contextlib.ExitStack) -> Workload:
        if regime == "allreduce" and self._backend is None:
            raise CannotRunError("It needs ranks. Start it with `torchrun ... -m gpufl load`.")
        if regime == "allreduce" and self._backend == "gloo":
            return Allreduce(self._ranks, None, held)
        if self._device is None:
            raise CannotRunError(self.lack)
        if regime != "allreduce":
            return _ON_ONE_RANK[regime](self._device, held)
        uuids = [member["uuid"] for member in self.members]
        if uuids.count(uuids[self._ranks.rank]) > 1:
            raise CannotRunError("NCCL needs a GPU for each rank. Drop --device, or use gloo.")
        return Allreduce(self._ranks, self._device, held)

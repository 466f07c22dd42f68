"""The `allreduce` regime: sums over all ranks, on the GPUs with NCCL or on the CPUs with gloo."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import psutil

from gpufl.device.cuda import Device
from gpufl.errors import GpuflError
from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.workload import MIB, CannotRunError, Workload, fit, import_torch

_MOST_BYTES = {"nccl": 256 * MIB, "gloo": 16 * MIB}
_ROW_BYTES = MIB
# Whole numbers this small add up exactly in float32, in any order, over 30,000 ranks.
_VALUES = 256


class Allreduce(Workload):
    is_collective = True

    def __init__(self, ranks: Ranks, device: Device | None, held: contextlib.ExitStack) -> None:
        """With no device, it uses gloo."""
        self._torch, self._ranks, self._device = import_torch(device), ranks, device
        self._backend, self._place = (
            ("nccl", f"cuda:{device.ordinal}") if device else ("gloo", "cpu")
        )
        if not getattr(self._torch.distributed, f"is_{self._backend}_available")():
            raise CannotRunError(f"This PyTorch has no {self._backend}. Change --backend.")
        self._tensors: dict[str, Any] = {}
        free = device.free_bytes() if device else psutil.virtual_memory().available
        self.buffer_bytes, _ = fit(
            self._allocate, held, _MOST_BYTES[self._backend], _ROW_BYTES, free
        )

    def _allocate(self, size: int, held: contextlib.ExitStack) -> None:
        torch, tensors = self._torch, self._tensors
        if self._device:
            held.callback(torch.cuda.empty_cache)
        held.callback(tensors.clear)
        # Drawn on the CPU, where one seed gives every rank the same numbers.
        seeded = torch.Generator().manual_seed(0)
        shared = torch.randint(_VALUES, (_ROW_BYTES // 4,), generator=seeded).float()
        offsets = [rank % _VALUES for rank in range(self._ranks.size)]
        tensors["operand"] = (shared + offsets[self._ranks.rank]).to(self._place)
        tensors["expected"] = (shared * len(offsets) + sum(offsets)).to(self._place)
        shape = (size // _ROW_BYTES, _ROW_BYTES // 4)
        tensors["rows"] = torch.empty(shape, dtype=torch.float32, device=self._place)

    def connect(self) -> None:
        self.buffer_bytes = min(self._ranks.exchange(self.buffer_bytes))
        self.per_step = self.buffer_bytes / 1e9
        self._tensors["rows"] = self._tensors["rows"][: self.buffer_bytes // _ROW_BYTES]
        self._ranks.open_process_group(self._backend)

    def step(self) -> None:
        # Summed in place again and again, the values would soon be infinite.
        self._tensors["rows"].copy_(self._tensors["operand"])
        self._torch.distributed.all_reduce(self._tensors["rows"])

    def mark(self) -> Callable[[], bool]:
        return super().mark() if self._device else lambda: True  # gloo's call has waited

    def check(self) -> None:
        rows, expected = self._tensors["rows"], self._tensors["expected"]
        # Comparing each value would take memory that may not be there.
        if not (rows.amin(0).equal(expected) and rows.amax(0).equal(expected)):
            raise GpuflError(
                "The all-reduce gave wrong sums. Check the interconnect, and the GPUs' memory."
            )

"""The `tensor` regime: products of large half-precision matrices."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from gpufl.device.cuda import Device
from gpufl.tools.load.workload import CannotRunError, Workload, fit, import_torch

_BYTES_PER_CELL = 3 * 2  # in two operands and a result
_MOST_SIDE, _LEAST_SIDE = 8192, 1024
_TILE = 256


class Tensor(Workload):
    unit = "TFLOP/s"

    def __init__(self, device: Device, held: contextlib.ExitStack) -> None:
        if device.attribute("COMPUTE_CAPABILITY_MAJOR") < 7:
            raise CannotRunError("This GPU has no tensor cores.")
        self._torch = import_torch(device)
        self._place = f"cuda:{device.ordinal}"
        self._matrices: list[Any] = []
        held.callback(self._torch.cuda.empty_cache)  # for what a traceback kept from the attempt
        most, least = (_BYTES_PER_CELL * side**2 for side in (_MOST_SIDE, _LEAST_SIDE))
        try:
            _, side = fit(self._allocate, held, most, least, device.free_bytes())
        except RuntimeError as error:  # as from a build that has no kernels for this GPU
            first_line = str(error).partition("\n")[0]
            raise CannotRunError(f"PyTorch cannot multiply on this GPU: {first_line}") from None
        self.buffer_bytes, self.per_step = _BYTES_PER_CELL * side**2, 2 * side**3 / 1e12

    def _allocate(self, size: int, held: contextlib.ExitStack) -> int:
        torch, side = self._torch, math.isqrt(size // _BYTES_PER_CELL) // _TILE * _TILE
        held.callback(torch.cuda.empty_cache)
        held.callback(self._matrices.clear)
        for _ in range(3):
            self._matrices.append(torch.randn(side, side, dtype=torch.float16, device=self._place))
        self.step()  # cuBLAS takes memory of its own at the first product
        return side

    def step(self) -> None:
        # The result is never fed back: operands that decay to zero draw far less power.
        left, right, result = self._matrices
        self._torch.mm(left, right.t(), out=result)

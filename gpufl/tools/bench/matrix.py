"""The rates of large matrix products through PyTorch: the best of a few shapes, on random data."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.matrix_types import MATRIX_TYPES, MatrixType, as_numbers
from gpufl.tools.bench.rig import Burst, Rig, WrongResultError, fastest
from gpufl.tools.load.workload import MIB, CannotRunError, import_torch

_LEAST_SIDE = 1024
_BYTES_PER_CELL = 48  # of a square: the largest shape in fp64, with room for cuBLAS
_TILE = 256
_CHECKED = 16  # rows and columns, in the result's last corner


class _Shape(NamedTuple):
    m: int
    n: int
    k: int
    layout: str = "A @ B.T"  # where each operand is stored by rows


def _shapes(kind: MatrixType, side: int, sms: int) -> list[_Shape]:
    # With rows in proportion to the SMs, the last wave of tiles leaves none of them idle.
    rows = -(-sms * side // 128 // _TILE) * _TILE
    square = _Shape(side, side, side)
    # cuBLAS is fast in the 8-bit types for one layout only.
    other = _Shape(side // 2, side // 2, 2 * side)
    other = square._replace(layout="A @ B") if kind.takes_any_layout else other
    return [square, other, _Shape(rows, side // 2, 2 * side)]


def measure(key: str, rig: Rig) -> Measurement:
    torch, kind = import_torch(rig.device), MATRIX_TYPES[key]
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < kind.since_torch:
        needed = ".".join(map(str, kind.since_torch))
        raise CannotRunError(f"It needs PyTorch {needed} or newer, not {torch.__version__}.")
    torch.set_float32_matmul_precision("high" if key == "matrix_tf32" else "highest")
    torch.cuda.empty_cache()
    side, free = kind.side, rig.device.free_bytes()
    while _BYTES_PER_CELL * side**2 > free:
        side //= 2
    if side < _LEAST_SIDE:
        raise CannotRunError(f"Only {free // MIB:,} MiB are free. Free some GPU memory.")

    trials: dict[str, tuple[float, Burst]] = {}
    for shape in _shapes(kind, side, rig.card.sms):
        burst = _time(torch, kind, shape, rig, is_first=not trials)
        torch.cuda.empty_cache()
        m, n, k, layout = shape
        trials[f"{m}x{n}x{k}, {layout}"] = (2 * m * n * k / 1e12, burst)
    measured = fastest(trials, torch=str(torch.__version__))
    if side == kind.side:
        return measured
    return measured._replace(warning="Free memory allowed only small matrices, which run slower.")


def _time(torch: Any, kind: MatrixType, shape: _Shape, rig: Rig, is_first: bool) -> Burst:
    left, right = (kind.random(torch, rows, shape.k) for rows in (shape.m, shape.n))
    if shape.layout == "A @ B":
        right = right.t().contiguous().t()
    product = kind.product(torch, left, right)
    found = as_numbers(product()[-_CHECKED:, -_CHECKED:])
    # Not `@`, which would leave a thread of OpenBLAS spinning on each core.
    expected = np.einsum("mk,nk->mn", *(kind.numbers(each[-_CHECKED:]) for each in (left, right)))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= kind.tolerance:
        raise WrongResultError(f"The product has a relative error of {error:.2g}")
    if is_first:
        rig.wake(product)
    rig.rest()
    return rig.time(product)

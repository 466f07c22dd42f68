"""Measure the rate of large matrix products in PyTorch, as the best of three shapes.

PyTorch may be missing, so it is imported when a measurement begins and passed to each function.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpufl.tools.bench.catalog import Measurement
from gpufl.tools.bench.measurements.harness import Harness, Timing, WrongResultError, fastest
from gpufl.tools.resources import MIB, CannotRunError, import_torch

if TYPE_CHECKING:
    from torch import Tensor, dtype

_LEAST_SIDE = 1024
# For each cell of the square shape, this much memory holds the largest shape in fp64 and leaves
# room for cuBLAS.
_BYTES_PER_CELL = 48
_TILE = 256
_CHECKED = 16  # This many rows and columns in the result's last corner are checked.

_FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
_ONE_IN_E8M0, _ONE_IN_E4M3 = 127, 0x38  # These are the bits of 1.0 in the two formats of scales.

Product = Callable[[], "Tensor"]


def _normal(name: str) -> Callable[[ModuleType, int, int], Tensor]:
    def make(torch: ModuleType, rows: int, depth: int) -> Tensor:
        # PyTorch has no random generator for the 8-bit types.
        drawn = torch.bfloat16 if name.startswith("float8") else getattr(torch, name)
        return torch.randn((rows, depth), dtype=drawn, device="cuda").to(getattr(torch, name))

    return make


def _integers(torch: ModuleType, rows: int, depth: int) -> Tensor:
    return torch.randint(-127, 128, (rows, depth), dtype=torch.int8, device="cuda")


def _fp4_pairs(torch: ModuleType, rows: int, depth: int) -> Tensor:
    return torch.randint(0, 256, (rows, depth // 2), dtype=torch.uint8, device="cuda")


def _as_numbers(matrix: Tensor) -> NDArray[np.float64]:
    return np.asarray(matrix.float().cpu().numpy(), np.float64)


def _fp4_as_numbers(matrix: Tensor) -> NDArray[np.float64]:
    """Unpack fp4 pairs. The columns are reordered, but alike for both operands of the product."""
    pairs = matrix.cpu().numpy()
    return np.asarray(_FP4_VALUES[np.concatenate([pairs & 15, pairs >> 4], axis=1)])


def _plain(torch: ModuleType, left: Tensor, right: Tensor) -> Product:
    return functools.partial(torch.mm, left, right.t())


def _integer(torch: ModuleType, left: Tensor, right: Tensor) -> Product:
    return functools.partial(torch._int_mm, left, right.t())


def _scaled(
    torch: ModuleType, left: Tensor, right: Tensor, scales: list[Tensor], **options: bool
) -> Product:
    return functools.partial(
        torch._scaled_mm, left, right.t(), *scales, out_dtype=torch.bfloat16, **options
    )


def _fp8(torch: ModuleType, left: Tensor, right: Tensor) -> Product:
    one = torch.full((), 1.0, dtype=torch.float32, device="cuda")
    return _scaled(torch, left, right, [one, one], use_fast_accum=True)


def _block_scales(
    torch: ModuleType, matrix: Tensor, bytes_per_scale: int, one: int, scale_type: dtype
) -> Tensor:
    """Return scales that are all 1, so that the layout that cuBLAS expects does not matter."""
    shape = (matrix.shape[0], matrix.shape[1] // bytes_per_scale)
    return torch.full(shape, one, dtype=torch.uint8, device="cuda").view(scale_type)


def _mxfp8(torch: ModuleType, *operands: Tensor) -> Product:
    scales = [_block_scales(torch, m, 32, _ONE_IN_E8M0, torch.float8_e8m0fnu) for m in operands]
    return _scaled(torch, operands[0], operands[1], scales)


def _nvfp4(torch: ModuleType, *operands: Tensor) -> Product:
    scales = [_block_scales(torch, m, 8, _ONE_IN_E4M3, torch.float8_e4m3fn) for m in operands]
    left, right = (matrix.view(torch.float4_e2m1fn_x2) for matrix in operands)
    return _scaled(torch, left, right, scales)


class MatrixType(NamedTuple):
    """How PyTorch makes and multiplies the matrices of one data type."""

    random: Callable[[ModuleType, int, int], Tensor]
    product: Callable[[ModuleType, Tensor, Tensor], Product]  # It computes left @ right.T.
    tolerance: float  # The product may have this relative error.
    side: int = 8192
    since_torch: tuple[int, int] = (2, 1)
    numbers: Callable[[Tensor], NDArray[np.float64]] = _as_numbers

    @property
    def takes_any_layout(self) -> bool:
        return self.product is _plain


# fp32's tolerance catches a product that was really done in TF32. fp8's tolerance allows for
# Hopper's short accumulator.
MATRIX_TYPES = {
    "matrix_bf16": MatrixType(_normal("bfloat16"), _plain, 0.05),
    "matrix_fp16": MatrixType(_normal("float16"), _plain, 0.05),
    "matrix_tf32": MatrixType(_normal("float32"), _plain, 0.05),
    "matrix_fp32": MatrixType(_normal("float32"), _plain, 1e-4, side=4096),
    "matrix_fp64": MatrixType(_normal("float64"), _plain, 1e-4, side=4096),
    "matrix_int8": MatrixType(_integers, _integer, 1e-4),
    "matrix_fp8": MatrixType(_normal("float8_e4m3fn"), _fp8, 0.25, since_torch=(2, 5)),
    "matrix_mxfp8": MatrixType(_normal("float8_e4m3fn"), _mxfp8, 0.25, since_torch=(2, 8)),
    "matrix_fp4": MatrixType(_fp4_pairs, _nvfp4, 0.25, since_torch=(2, 8), numbers=_fp4_as_numbers),
}


class _Shape(NamedTuple):
    m: int
    n: int
    k: int
    layout: str = "A @ B.T"  # Both A and B are stored row by row.


def _shapes(kind: MatrixType, side: int, sms: int) -> list[_Shape]:
    # With rows in proportion to the SM count, the last wave of tiles leaves no SM idle.
    rows = -(-sms * side // 128 // _TILE) * _TILE
    square = _Shape(side, side, side)
    # cuBLAS is fast in the 8-bit types for one layout only.
    other = _Shape(side // 2, side // 2, 2 * side)
    other = square._replace(layout="A @ B") if kind.takes_any_layout else other
    return [square, other, _Shape(rows, side // 2, 2 * side)]


def measure(key: str, harness: Harness) -> Measurement:
    torch, kind = import_torch(harness.device), MATRIX_TYPES[key]
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < kind.since_torch:
        needed = ".".join(map(str, kind.since_torch))
        raise CannotRunError(f"It needs PyTorch {needed} or newer, not {torch.__version__}.")
    torch.set_float32_matmul_precision("high" if key == "matrix_tf32" else "highest")
    torch.cuda.empty_cache()
    side, free = kind.side, harness.device.free_bytes()
    while _BYTES_PER_CELL * side**2 > free:
        side //= 2
    if side < _LEAST_SIDE:
        raise CannotRunError(f"Only {free // MIB:,} MiB are free. Free some GPU memory.")

    trials: dict[str, tuple[float, Timing]] = {}
    for shape in _shapes(kind, side, harness.card["sms"]):
        timing = _time(torch, kind, shape, harness, is_first=not trials)
        torch.cuda.empty_cache()
        m, n, k, layout = shape
        trials[f"{m}x{n}x{k}, {layout}"] = (2 * m * n * k / 1e12, timing)
    measured = fastest(trials, {"torch": str(torch.__version__)})
    if side == kind.side:
        return measured
    return measured._replace(warning="Free memory allowed only small matrices, which run slower.")


def _time(
    torch: ModuleType, kind: MatrixType, shape: _Shape, harness: Harness, is_first: bool
) -> Timing:
    left, right = (kind.random(torch, rows, shape.k) for rows in (shape.m, shape.n))
    if shape.layout == "A @ B":
        right = right.t().contiguous().t()
    product = kind.product(torch, left, right)
    found = _as_numbers(product()[-_CHECKED:, -_CHECKED:])
    # Using `@` here would leave an OpenBLAS thread spinning on each core.
    expected = np.einsum("mk,nk->mn", *(kind.numbers(each[-_CHECKED:]) for each in (left, right)))
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    if not error <= kind.tolerance:
        raise WrongResultError(f"The product has a relative error of {error:.2g}")
    if is_first:
        harness.raise_clocks(product)
    harness.cool_down()
    return harness.time(product)

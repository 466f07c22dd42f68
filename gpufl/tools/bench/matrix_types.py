"""How PyTorch makes and multiplies the matrices of each type. `torch` is passed in."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_FP4_VALUES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])
_ONE_IN_E8M0, _ONE_IN_E4M3 = 127, 0x38

Product = Callable[[], Any]


def _normal(dtype: str) -> Callable[[Any, int, int], Any]:
    def make(torch: Any, rows: int, depth: int) -> Any:
        # There is no generator for the 8-bit types.
        drawn = torch.bfloat16 if dtype.startswith("float8") else getattr(torch, dtype)
        return torch.randn((rows, depth), dtype=drawn, device="cuda").to(getattr(torch, dtype))

    return make


def _integers(torch: Any, rows: int, depth: int) -> Any:
    return torch.randint(-127, 128, (rows, depth), dtype=torch.int8, device="cuda")


def _fp4_pairs(torch: Any, rows: int, depth: int) -> Any:
    return torch.randint(0, 256, (rows, depth // 2), dtype=torch.uint8, device="cuda")


def as_numbers(matrix: Any) -> Any:
    return matrix.float().cpu().numpy().astype(np.float64)


def _fp4_as_numbers(matrix: Any) -> Any:
    """In another order than the matrix has, but in the same for both operands."""
    pairs = matrix.cpu().numpy()
    return _FP4_VALUES[np.concatenate([pairs & 15, pairs >> 4], axis=1)]


def _plain(torch: Any, left: Any, right: Any) -> Product:
    return functools.partial(torch.mm, left, right.t())


def _integer(torch: Any, left: Any, right: Any) -> Product:
    return functools.partial(torch._int_mm, left, right.t())


def _scaled(torch: Any, left: Any, right: Any, scales: list[Any], **options: bool) -> Product:
    return functools.partial(
        torch._scaled_mm, left, right.t(), *scales, out_dtype=torch.bfloat16, **options
    )


def _fp8(torch: Any, left: Any, right: Any) -> Product:
    one = torch.full((), 1.0, dtype=torch.float32, device="cuda")
    return _scaled(torch, left, right, [one, one], use_fast_accum=True)


def _block_scales(torch: Any, matrix: Any, bytes_per_scale: int, one: int, dtype: Any) -> Any:
    """All are 1, so the order in which cuBLAS wants them does not matter."""
    shape = (matrix.shape[0], matrix.shape[1] // bytes_per_scale)
    return torch.full(shape, one, dtype=torch.uint8, device="cuda").view(dtype)


def _mxfp8(torch: Any, *operands: Any) -> Product:
    scales = [_block_scales(torch, m, 32, _ONE_IN_E8M0, torch.float8_e8m0fnu) for m in operands]
    return _scaled(torch, operands[0], operands[1], scales)


def _nvfp4(torch: Any, *operands: Any) -> Product:
    scales = [_block_scales(torch, m, 8, _ONE_IN_E4M3, torch.float8_e4m3fn) for m in operands]
    left, right = (matrix.view(torch.float4_e2m1fn_x2) for matrix in operands)
    return _scaled(torch, left, right, scales)


class MatrixType(NamedTuple):
    random: Callable[[Any, int, int], Any]
    product: Callable[[Any, Any, Any], Product]  # of the left and the transpose of the right
    tolerance: float  # of the relative error
    side: int = 8192
    since_torch: tuple[int, int] = (2, 1)
    numbers: Callable[[Any], Any] = as_numbers

    @property
    def takes_any_layout(self) -> bool:
        return self.product is _plain


# fp32's tolerance is one that TF32 misses. fp8's allows for the short accumulator of Hopper.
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

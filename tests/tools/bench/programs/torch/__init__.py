"""As much of PyTorch as the matrix benchmarks use. A matrix holds only its last rows.

Each import is noted in the file `torch-imports`. FAKE_TORCH makes it misbehave: missing,
aborts_on_import, aborts_in_fp8, always_tf32, or a version such as 2.4.0.
"""

import ctypes
import os
import types

import numpy as np

from gpufl.device.cuda import Device

_FAULT = os.environ.get("FAKE_TORCH", "")
with open("torch-imports", "a") as _notes:
    print(os.getpid(), file=_notes)
if _FAULT == "missing":
    raise ImportError("No module named 'torch'")
if _FAULT == "aborts_on_import":
    os.abort()

__version__ = _FAULT if _FAULT[:1].isdigit() else "2.11.0+stand-in"
version = types.SimpleNamespace(cuda="13.0")
bfloat16, float16, float32, float64, int8, uint8 = "bf16", "fp16", "fp32", "fp64", "int8", "uint8"
float8_e4m3fn, float8_e8m0fnu, float4_e2m1fn_x2 = "fp8", "e8m0", "fp4"
# Each is 75% of an H100's peak at 1,980 MHz, for a square product. Others are slower.
_TFLOPS = {"bf16": 803, "fp16": 803, "tf32": 401, "fp32": 50, "fp64": 50, "fp8": 1606, "int8": 1606}
_HELD_ROWS = 16
_state = types.SimpleNamespace(device=None, gemm=None, precision="highest")
_random = np.random.default_rng(0)


class _Tensor:
    def __init__(self, shape, dtype, rows, is_transposed=False):
        self.shape, self.dtype, self.rows, self.is_transposed = shape, dtype, rows, is_transposed

    def t(self):
        return _Tensor(self.shape[::-1], self.dtype, self.rows, not self.is_transposed)

    def to(self, dtype):
        return _Tensor(self.shape, dtype, self.rows)

    def __getitem__(self, where):
        assert not self.is_transposed
        return _Tensor(None, self.dtype, self.rows[where])

    def numpy(self):
        return self.rows

    view = to
    contiguous = float = cpu = lambda self: self


def _set_device(ordinal):
    _state.device = Device(ordinal)
    (_state.gemm,) = _state.device.load(b".entry gemm(duration", "gemm")


cuda = types.SimpleNamespace(
    is_available=lambda: True, set_device=_set_device, empty_cache=lambda: None
)


def set_float32_matmul_precision(precision):
    _state.precision = precision


def randn(shape, *, dtype, device):
    assert dtype != float8_e4m3fn, "normal_kernel_cuda is not implemented for it"
    return _Tensor(shape, dtype, _random.normal(size=(_HELD_ROWS, shape[1])))


def randint(low, high, shape, *, dtype, device):
    return _Tensor(shape, dtype, _random.integers(low, high, (_HELD_ROWS, shape[1])))


def full(shape, value, *, dtype, device):
    return _Tensor(shape, dtype, value)


def _multiply(left, right, kind, numbers=lambda rows: rows):
    (m, k), (depth, n) = left.shape, right.shape
    assert (k, left.dtype, right.is_transposed) == (depth, right.dtype, True)
    tflops = _TFLOPS.get(kind, 3000) * (1 if m == n == k else 0.8)
    duration_ns = ctypes.c_uint64(round(2 * m * n * k / tflops / 1e3))
    _state.device.launch(_state.gemm, 1, 1, duration_ns)
    corner = np.einsum("mk,nk->mn", numbers(left.rows), numbers(right.rows))
    return _Tensor((m, n), None, corner * (1.0003 if kind == "tf32" else 1))


def mm(left, right):
    may_round = _state.precision != "highest" or _FAULT == "always_tf32"
    return _multiply(left, right, "tf32" if left.dtype == float32 and may_round else left.dtype)


def _int_mm(left, right):
    assert left.dtype == int8
    return _multiply(left, right, int8)


def _e2m1(pairs):
    codes = np.stack([pairs >> 4, pairs & 15], axis=2).reshape(len(pairs), -1)
    exponent, half = codes >> 1 & 3, (codes & 1) / 2
    return (1 - 2 * (codes >> 3)) * np.where(exponent, (1 + half) * 2.0 ** (exponent - 1), half)


def _scaled_mm(left, right, scale_a, scale_b, *, out_dtype, use_fast_accum=False):
    if _FAULT == "aborts_in_fp8":
        os.abort()
    is_fp4 = left.dtype == float4_e2m1fn_x2
    for (rows, depth), scale in ((left.shape, scale_a), (right.shape[::-1], scale_b)):
        in_fp8 = [((), float32, 1), ((rows, depth // 32), float8_e8m0fnu, 127)]
        allowed = [((rows, 2 * depth // 16), float8_e4m3fn, 0x38)] if is_fp4 else in_fp8
        assert (scale.shape, scale.dtype, scale.rows) in allowed
    return _multiply(left, right, "fp4", _e2m1) if is_fp4 else _multiply(left, right, left.dtype)

"""As much of a CUDA build of PyTorch as the tensor regime uses, on the stand-in driver.

FAKE_TORCH=old_driver or no_kernels makes it fail as a mismatched build does.
"""

import os
import types

from gpufl.device.cuda import CudaError, Device

__version__ = "0.0+stand-in"
float16 = "float16"
version = types.SimpleNamespace(cuda="13.0")
_state = types.SimpleNamespace(device=None, gemm=None, cached=[])


class OutOfMemoryError(RuntimeError):
    pass


class _Matrix:
    def __init__(self, address, shape):
        self._address, self.shape = address, shape

    def __del__(self):
        _state.cached.append(self._address)  # as PyTorch does, until empty_cache()

    def t(self):
        return self


def _set_device(ordinal):
    _state.device = Device(ordinal)
    (_state.gemm,) = _state.device.load(b".entry gemm(", "gemm")


def _empty_cache():
    while _state.cached:
        _state.device.free(_state.cached.pop())


cuda = types.SimpleNamespace(
    is_available=lambda: os.environ.get("FAKE_TORCH") != "old_driver",
    set_device=_set_device,
    empty_cache=_empty_cache,
)


def randn(rows, columns, *, dtype, device):
    assert (dtype, device) == (float16, f"cuda:{_state.device.ordinal}")
    try:
        return _Matrix(_state.device.allocate(2 * rows * columns), (rows, columns))
    except CudaError:
        raise OutOfMemoryError from None


def mm(left, right, *, out):
    if os.environ.get("FAKE_TORCH") == "no_kernels":
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging consider...")
    assert left.shape == right.shape == out.shape
    assert out not in (left, right)
    _state.device.launch(_state.gemm, 1, 1)

"""The bindings to libgpufl.so, whose header native/gpufl.h documents each function."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_uint64
from functools import cache
from pathlib import Path

import gpufl
from gpufl.errors import GpuflError, NotReadyError, UsageError

# These repeat the header. tests/record/test_native.py holds them to it.
MAX_INIT_TIMEOUT_MS = 600_000
STATE_READY = 2
_SETTINGS = ctypes.POINTER(c_char_p)
SIGNATURES = {
    "gpufl_start": (c_int, [_SETTINGS]),
    "gpufl_wait_for_gpu": (c_int, [c_int]),
    "gpufl_stop": (c_int, [c_int]),
    "gpufl_range_begin": (c_uint64, [c_char_p, c_uint64, c_uint64, c_char_p, c_int]),
    "gpufl_range_end": (None, [c_uint64]),
    "gpufl_missed_nvtx": (c_char_p, []),
    "gpufl_state": (c_int, []),
    "gpufl_failure_reason": (c_char_p, []),
    "gpufl_failure_message": (c_char_p, []),
    "gpufl_init_timeout_ms": (c_int, [_SETTINGS]),
    "gpufl_probe": (c_char_p, [_SETTINGS]),
    "gpufl_version": (c_char_p, []),
}


def _installed(name: str) -> Path:
    # An editable install keeps built files apart from the source, on a second package path.
    for folder in gpufl.__path__:
        if (path := Path(folder, name)).is_file():
            return path.absolute()
    raise GpuflError(
        f"gpufl was imported from {gpufl.__path__[0]}, which has no {name}. "
        "Install it with `pip install .` and run from outside the checkout."
    )


def library_path() -> Path:
    return _installed("lib/libgpufl.so")


def header_path() -> Path:
    return _installed("include/gpufl.h")


def load(path: str) -> ctypes.CDLL:
    """Load a copy of the library. Raise OSError, or AttributeError if it lacks a function."""
    loaded = ctypes.CDLL(path)
    for name, (result, arguments) in SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


@cache
def library() -> ctypes.CDLL:
    return load(str(library_path()))


def _settings(variables: Mapping[str, str]) -> ctypes.Array[c_char_p]:
    entries = [os.fsencode(f"{name}={text}") for name, text in variables.items()]
    return (c_char_p * (len(entries) + 1))(*entries, None)


def _text(returned: bytes | None) -> str:
    return (returned or b"").decode(errors="replace")


def _failure() -> NotReadyError:
    reason, message = library().gpufl_failure_reason(), library().gpufl_failure_message()
    return NotReadyError(_text(reason), _text(message))


def init_timeout_ms(variables: Mapping[str, str]) -> int:
    """Return the deadline that these settings give. Raise UsageError if any of them is invalid."""
    if timeout := int(library().gpufl_init_timeout_ms(_settings(variables))):
        return timeout
    raise UsageError(_failure().message)


def start(variables: Mapping[str, str]) -> None:
    if not library().gpufl_start(_settings(variables)):
        raise _failure()


def wait_for_gpu(timeout_ms: int) -> bool:
    """Return whether the GPU is idle. After False, the next call goes on with the same wait."""
    if library().gpufl_wait_for_gpu(timeout_ms):
        return True
    if (failure := _failure()).reason == "internal_error":
        raise failure
    return False


def abandon_wait() -> None:
    library().gpufl_wait_for_gpu(-1)


def is_ready() -> bool:
    return bool(library().gpufl_state() == STATE_READY)


def stop(gpu_wait_ms: int) -> NotReadyError | None:
    """End the capture, and return what went wrong with it."""
    return None if library().gpufl_stop(gpu_wait_ms) else _failure()


def probe(variables: Mapping[str, str]) -> str:
    """Initialize CUDA, and return JSON that describes the driver, the devices and CUPTI."""
    if found := _text(library().gpufl_probe(_settings(variables))):
        return found
    raise UsageError(_failure().message)


def missed_nvtx() -> str:
    """Return the libraries that used NVTX before gpufl could be its tool, as a comma list."""
    return _text(library().gpufl_missed_nvtx())


def version() -> str:
    return _text(library().gpufl_version())

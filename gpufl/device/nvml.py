"""Starting NVML, and calls to it that may fail."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pynvml

from gpufl.errors import GpuflError

# These say that a GPU lacks something. Any other error may pass.
_LASTING = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
)


class NvmlUnavailableError(GpuflError):
    status = 1


@functools.cache
def start() -> None:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            raise NvmlUnavailableError(
                "NVML (libnvidia-ml.so.1) was not found. Install the NVIDIA driver; in a "
                "container, use --gpus all with the driver capability `utility`."
            ) from None
        raise NvmlUnavailableError(
            f"NVML cannot start ({describe(error)}). Check that `nvidia-smi` works."
        ) from None


def describe(error: pynvml.NVMLError) -> str:
    try:
        return str(error)
    except Exception:  # for a code that is new to the bindings, they ask the library
        return f"NVML error {error.value}"


def is_lasting(error: pynvml.NVMLError) -> bool:
    return error.value in _LASTING


def ask(function: Callable[..., Any], *arguments: object) -> Any:
    """None if the call fails."""
    try:
        return function(*arguments)
    except (pynvml.NVMLError, UnicodeError):  # some drivers give a name that is not UTF-8
        return None

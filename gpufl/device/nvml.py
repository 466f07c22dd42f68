"""Start NVML, and interpret the errors of its calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import pynvml

from gpufl.errors import GpuflError

Handle: TypeAlias = pynvml.c_nvmlDevice_t

# These errors mean that a GPU lacks a feature. Any other error may be temporary.
PERMANENT_ERRORS = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
)


class NvmlUnavailableError(GpuflError):
    status = 1


@functools.cache
def start() -> None:
    """Initialize NVML, once for the process."""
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
    except Exception:  # For a code that the bindings do not know they call NVML, which can fail.
        return f"NVML error {error.value}"


def ask(function: Callable[..., Any], *arguments: object) -> Any:
    """Call an NVML function, and return None if it fails."""
    try:
        return function(*arguments)
    except (pynvml.NVMLError, UnicodeError):  # Some drivers give a name that is not UTF-8.
        return None

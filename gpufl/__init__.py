"""Profile NVIDIA GPU programs: `with gpufl.capture():`, or `gpufl launch ./app`."""

from gpufl.api import Capture, Recording, capture, count_flops, open
from gpufl.api import range as range  # not in __all__, where it would hide the built-in
from gpufl.errors import CaptureFormatError, GpuflError, NotReadyError, UsageError

__all__ = [
    "Capture",
    "CaptureFormatError",
    "GpuflError",
    "NotReadyError",
    "Recording",
    "UsageError",
    "capture",
    "count_flops",
    "open",
]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'gpufl' has no attribute {name!r}")
    from gpufl.record import native

    return native.version()

"""Profile NVIDIA GPU programs: `with gpufl.capture():`, or `gpufl launch ./app`."""

import importlib
from typing import TYPE_CHECKING

from gpufl.errors import CaptureFormatError, GpuflError, NotReadyError, UsageError

# `range` is left out, since `from gpufl import *` would hide the built-in.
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

if TYPE_CHECKING:
    from gpufl.api.reading import Capture, open
    from gpufl.api.recording import Recording, capture
    from gpufl.record.ranges import count_flops
    from gpufl.record.ranges import range as range

    __version__: str
else:
    # Every command and child process runs this file, so each name is imported on its first use.
    _MODULE_OF = {
        "Capture": "gpufl.api.reading",
        "open": "gpufl.api.reading",
        "Recording": "gpufl.api.recording",
        "capture": "gpufl.api.recording",
        "count_flops": "gpufl.record.ranges",
        "range": "gpufl.record.ranges",
    }

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("gpufl.record.native").version()
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'gpufl' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_MODULE_OF[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_MODULE_OF})

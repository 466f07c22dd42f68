"""What the driver's fault codes mean, after NVIDIA's Xid Errors guide."""

from __future__ import annotations

from typing import NamedTuple


class Explanation(NamedTuple):
    meaning: str
    side: str  # the likely one: application, hardware, driver, consequence or unknown
    action: str


_MEMCHECK = "Run the program under compute-sanitizer to find the instruction."
_RESET = "Reset the GPU or restart the host."
_CODES = {
    13: (
        "graphics engine exception, as from a bad access or instruction",
        "application",
        _MEMCHECK,
    ),
    31: ("memory page fault, from an illegal address", "application", _MEMCHECK),
    43: ("work stopped after a software fault", "application", f"The GPU is healthy. {_MEMCHECK}"),
    45: (
        "work torn down after a kill, a reset or an earlier error",
        "consequence",
        "Look at the Xids beside it. Alone, it is harmless.",
    ),
    48: ("double-bit ECC error", "hardware", _RESET),
    63: ("a memory row was remapped or a page retired", "hardware", "Nothing is needed at once."),
    64: ("remapping a memory row failed", "hardware", "Reset the GPU, and tell its vendor."),
    74: ("NVLink error, perhaps at the far end", "hardware", _RESET),
    79: ("the GPU fell off the PCIe bus", "hardware", "Restart the host."),
    94: (
        "memory error confined to one application",
        "hardware",
        "Restart the application, and reset the GPU when it is free.",
    ),
    95: (
        "memory error that was not confined",
        "hardware",
        "Reset the GPU before it is used again.",
    ),
    119: ("a call to the GSP firmware timed out", "driver", "Reset or power-cycle the GPU."),
}
_UNKNOWN = ("a code that gpufl does not know", "unknown", "See NVIDIA's Xid catalog, and dmesg.")


def explain(code: int) -> Explanation:
    return Explanation(*_CODES.get(code, _UNKNOWN))

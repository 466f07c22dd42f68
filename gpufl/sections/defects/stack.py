"""Whether a kernel has a stack, without which it cannot spill.

CUPTI reports no local memory even for a kernel that spills, and nvdisasm takes most of a second.
"""

from __future__ import annotations

import struct

from gpufl.errors import CaptureFormatError
from gpufl.format.directory import StoredCapture
from gpufl.source.cubin import Cubin, DamagedCubinError

# A record of .nv.info: EIATTR_MIN_STACK_SIZE and its length, a symbol, and bytes with its callees'.
_STACK_SIZE = struct.Struct("<BBHII")


def may_have_stack(stored: StoredCapture, cubin_crc: int, symbol: str) -> bool:
    """False too where there is no code to read."""
    try:
        image = stored.cubin(cubin_crc, symbol)
        function = Cubin(image).functions.get(symbol) if image else None
    except (CaptureFormatError, DamagedCubinError):
        return False
    if not image or not function:
        return False
    return _STACK_SIZE.pack(4, 0x12, 8, function.symbol_index, 0) not in image

"""One deliberate store to an unmapped address, which the driver reports as Xid 31."""

from __future__ import annotations

import ctypes
import time
from typing import Any

from gpufl.device.cuda import CudaError, Device
from gpufl.device.xids import XidListener
from gpufl.errors import GpuflError
from gpufl.tools.load.telemetry import nvml_gpu

FAULTED, NO_FAULT, NOT_LAUNCHED = "faulted", "no fault", "failed before launch"

_KERNEL = "fault_on_purpose"
_RESERVED_BYTES = 1 << 30
_HEARING_S = 3.0
# As PTX, it needs no NVRTC.
_PTX = f"""
.version 6.3
.target sm_70
.address_size 64
.visible .entry {_KERNEL}(.param .u64 unmapped) {{
  .reg .u32 value;
  .reg .u64 address;
  ld.param.u64 address, [unmapped];
  mov.u32 value, 31;
  st.global.u32 [address], value;
  ret;
}}
"""


def trigger(ordinal: int) -> dict[str, Any]:
    """After a fault, every CUDA call of this process fails."""
    try:
        gpu = nvml_gpu(ordinal)
    except GpuflError:
        outcome, error = _store(ordinal)
        return {"outcome": outcome, "error": error, "heard": None}
    listener = XidListener([gpu])
    outcome, error = _store(ordinal)
    heard: list[int] = []
    deadline = time.monotonic() + (_HEARING_S if outcome == FAULTED and not listener.deaf else 0)
    while not heard and time.monotonic() < deadline:
        time.sleep(0.05)
        heard = [xid.code for xid in listener.poll() if xid.concerns(gpu)]
    listener.close()
    return {"outcome": outcome, "error": error, "heard": None if listener.deaf else heard}


def _store(ordinal: int) -> tuple[str, str | None]:
    try:
        device = Device(ordinal)
        (kernel,) = device.load(_PTX.encode(), _KERNEL)
        # Some way past a buffer, there may be another. Nothing can be mapped in a reservation.
        unmapped = device.reserve_addresses(_RESERVED_BYTES) + _RESERVED_BYTES // 2
        device.synchronize()  # so that an earlier fault is not taken for this one
    except CudaError as error:
        return NOT_LAUNCHED, error.name
    launched = False
    try:
        device.launch(kernel, 1, 1, ctypes.c_void_p(unmapped))
        launched = True
        device.synchronize()
    except CudaError as error:
        # With CUDA_LAUNCH_BLOCKING, the launch itself reports the fault.
        return FAULTED if launched or "ILLEGAL_ADDRESS" in error.name else NOT_LAUNCHED, error.name
    return NO_FAULT, None

"""For --trigger-xid: store to an unmapped address, which the driver reports as Xid 31."""

from __future__ import annotations

import contextlib
import ctypes
import time

from gpufl.device.cuda import CudaError, Device
from gpufl.device.identity import find_cuda_device
from gpufl.device.xids import XidListener
from gpufl.errors import GpuflError
from gpufl.tools.load.results import Fault

_KERNEL = "fault_on_purpose"
_RESERVED_BYTES = 1 << 30
_LISTENING_S = 3.0
# The driver compiles PTX by itself, so the fault needs no NVRTC.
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


def trigger_fault(ordinal: int) -> Fault:
    """Fault the device's context and listen for the Xid. Every later CUDA call will fail."""
    gpu = None
    with contextlib.suppress(GpuflError):  # The fault itself needs no NVML.
        gpu = find_cuda_device(ordinal)
    if gpu is None:
        return _store(ordinal)
    with contextlib.closing(XidListener([gpu])) as listener:
        fault = _store(ordinal)
        if not listener.unavailable:
            fault["heard"] = []
            deadline = time.monotonic() + (_LISTENING_S if fault["outcome"] == "faulted" else 0)
            while not fault["heard"] and time.monotonic() < deadline:
                time.sleep(0.05)
                fault["heard"] = [xid.code for xid in listener.poll() if xid.concerns(gpu)]
    return fault


def _store(ordinal: int) -> Fault:
    try:
        device = Device(ordinal)
        (kernel,) = device.load(_PTX.encode(), _KERNEL)
        # An address past the end of a buffer may lie in another one, but nothing can be allocated
        # inside a reserved range.
        unmapped = device.reserve_addresses(_RESERVED_BYTES) + _RESERVED_BYTES // 2
        device.synchronize()  # An earlier fault must not be taken for this one.
    except CudaError as error:
        return Fault(outcome="failed before launch", error=error.name, heard=None)
    launched = False
    try:
        device.launch(kernel, 1, 1, ctypes.c_void_p(unmapped))
        launched = True
        device.synchronize()
    except CudaError as error:
        # With CUDA_LAUNCH_BLOCKING, the launch itself reports the fault.
        if launched or "ILLEGAL_ADDRESS" in error.name:
            return Fault(outcome="faulted", error=error.name, heard=None)
        return Fault(outcome="failed before launch", error=error.name, heard=None)
    return Fault(outcome="no fault", error=None, heard=None)

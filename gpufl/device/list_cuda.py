"""A script that prints the UUID and PCI address of each CUDA device, in CUDA's order.

It runs apart, without gpufl, since CUDA cannot be stopped again or survive a fork.
"""

import ctypes
import sys

_NONE_VISIBLE = (100, 101)  # no device; a list that names one twice


def main() -> int:
    cuda = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return int(status not in _NONE_VISIBLE)
    for ordinal in range(count.value):
        device = ctypes.c_int()
        uuid, address = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
        # Only the second version names a MIG instance, and not its card.
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid_v2(uuid, device):
            return 1
        if hasattr(cuda, "cuDeviceGetPCIBusId"):
            cuda.cuDeviceGetPCIBusId(address, len(address), device)
        print(uuid.raw.hex(), address.value.decode())
    return 0


if __name__ == "__main__":
    sys.exit(main())

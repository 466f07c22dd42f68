"""A script that prints the UUID and PCI address of each CUDA device, in CUDA's order.

It runs in its own process, since CUDA cannot be shut down once it is initialized and does not
survive a fork. It imports nothing from gpufl, so that it starts quickly.
"""

import ctypes
import sys

# cuInit gives NO_DEVICE if none is visible, and INVALID_DEVICE if the variable names one twice.
_NONE_VISIBLE = (100, 101)


def main() -> int:
    cuda = ctypes.CDLL("libcuda.so.1")
    count = ctypes.c_int()
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return int(status not in _NONE_VISIBLE)
    for ordinal in range(count.value):
        device = ctypes.c_int()
        uuid, address = ctypes.create_string_buffer(16), ctypes.create_string_buffer(32)
        # For a MIG instance, only the _v2 call gives its own UUID and not its card's.
        if cuda.cuDeviceGet(ctypes.byref(device), ordinal) or cuda.cuDeviceGetUuid_v2(uuid, device):
            return 1
        cuda.cuDeviceGetPCIBusId(address, len(address), device)
        print(uuid.raw.hex(), address.value.decode())
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The program that `gpufl doctor` captures."""

import ctypes

from gpufl.device.cuda import Device
from gpufl.tools.doctor import SMOKE_KERNEL, SMOKE_LAUNCHES

# Every supported driver compiles this PTX by itself, so the doctor works without NVRTC.
_PTX = f"""
.version 6.3
.target sm_70
.address_size 64
.visible .entry {SMOKE_KERNEL}(.param .u64 result, .param .u32 steps) {{
  .reg .pred more;
  .reg .u32 left, value;
  .reg .u64 address;
  ld.param.u64 address, [result];
  ld.param.u32 left, [steps];
  mov.u32 value, %tid.x;
step:
  mad.lo.u32 value, value, value, left;
  sub.u32 left, left, 1;
  setp.ne.u32 more, left, 0;
  @more bra step;
  st.global.u32 [address], value;
  ret;
}}
"""


def main() -> None:
    device = Device()
    (kernel,) = device.load(_PTX.encode(), SMOKE_KERNEL)
    result = device.allocate(4)
    for _ in range(SMOKE_LAUNCHES):
        device.launch(kernel, 32, 128, result, ctypes.c_uint(100_000))
    device.synchronize()


if __name__ == "__main__":
    main()

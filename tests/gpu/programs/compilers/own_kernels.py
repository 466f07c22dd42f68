"""Launches kernels of Triton, CuPy and Numba, each from a line of its own."""

import cupy
import torch
import triton
import triton.language as tl
from numba import cuda

SIZE = 1 << 16
SOURCE = 'extern "C" __global__ void cupy_square(float* x) { x[threadIdx.x] *= x[threadIdx.x]; }'


@triton.jit
def triton_halve(pointer, BLOCK: tl.constexpr):
    at = pointer + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(at, tl.load(at) * 0.5)


@cuda.jit
def numba_double(values):
    values[cuda.threadIdx.x] *= 2


tensor, array = torch.empty(SIZE, device="cuda"), cupy.empty(SIZE, cupy.float32)
square = cupy.RawKernel(SOURCE, "cupy_square")
for _ in range(3):
    triton_halve[(SIZE // 1024,)](tensor, BLOCK=1024)  # line: triton_halve
    square((1,), (256,), (array,))  # line: cupy_square
    cupy.sin(array, out=array)  # line: cupy_sin
    numba_double[1, 256](array)  # line: numba_double
torch.cuda.synchronize()

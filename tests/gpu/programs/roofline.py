"""A large matrix product, a large copy and a tiny kernel, in ranges that declare their work."""

import torch

import gpufl

a, b, c = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(3))
source = torch.randn(1 << 28, device="cuda")
target, one = torch.empty_like(source), torch.ones(1, device="cuda")

with gpufl.count_flops() as product:
    a @ b
target.copy_(source)
one.add_(1)

for _ in range(600):  # long enough for the power limit to set the clock
    with gpufl.range("gemm", flops=product.flops, bytes=3 * a.nbytes, dtype=a.dtype):
        torch.mm(a, b, out=c)
torch.cuda.synchronize()
for _ in range(50):
    with gpufl.range("copy", bytes=2 * source.nbytes):
        target.copy_(source)
torch.cuda.synchronize()
for _ in range(50):
    with gpufl.range("tiny", flops=1, bytes=8, dtype=one.dtype):
        one.add_(1)
torch.cuda.synchronize()

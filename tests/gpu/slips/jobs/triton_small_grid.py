"""A Triton normalization between two matrix products, whose grid leaves most of the GPU empty."""

import clock
import torch
import triton
import triton.language as tl


@triton.jit
def normalize(source, target, rows, width: tl.constexpr):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        offsets = row * width + tl.arange(0, width)
        x = tl.load(source + offsets).to(tl.float32)
        tl.store(target + offsets, x * tl.rsqrt(tl.sum(x * x) / width + 1e-6))


clock.take_turn()
with torch.device("cuda"):
    batch, weight = torch.randn(32768, 4096).bfloat16(), torch.randn(4096, 4096).bfloat16()
    normalized = torch.empty_like(batch)
programs = len(batch) if clock.MENDED else 16
for _ in range(40):
    normalize[(programs,)](batch @ weight, normalized, len(batch), 4096)  # slip
    logged = (normalized @ weight)[0, 0].item()
    clock.tick()
clock.finish()

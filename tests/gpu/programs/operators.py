"""Products, convolutions and attention on a GPU, in eager mode and in a graph.

Each case runs CALLS times in a range of its name. The program prints, as JSON, the FLOPs that
PyTorch's own counter gives for one run of each.
"""

import json

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import gpufl

CALLS = 3


def tensor(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype).requires_grad_()


def with_backward(result):
    result.backward(torch.ones_like(result))


wide, single = tensor(4096, 4096), tensor(2048, 2048, dtype=torch.float32)
image, weight = tensor(32, 64, 56, 56), tensor(64, 64, 3, 3)
single_image, single_weight = (each.detach().float().requires_grad_() for each in (image, weight))
query, key, value = (tensor(4, 16, 2048, 128) for _ in range(3))
eighth, one = wide.detach().to(torch.float8_e4m3fn), torch.ones((), device="cuda")


def attention(backend, causal):
    with sdpa_kernel(backend):
        with_backward(functional.scaled_dot_product_attention(query, key, value, is_causal=causal))


def autocast():
    with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
        torch.mm(single, single)


def tf32():
    torch.set_float32_matmul_precision("high")
    single[:1024] @ single
    torch.set_float32_matmul_precision("highest")


cases = {
    "linear": lambda: with_backward(functional.linear(wide, wide, wide[0])),
    "fp32": lambda: single @ single,
    "tf32": tf32,
    "autocast": autocast,
    "fp8": lambda: torch._scaled_mm(eighth, eighth.t(), one, one, out_dtype=torch.bfloat16),
    "conv": lambda: with_backward(functional.conv2d(image, weight, weight[:, 0, 0, 0], 2, 1)),
    "conv32": lambda: with_backward(functional.conv2d(single_image, single_weight)),
    "transposed": lambda: with_backward(functional.conv_transpose2d(image, weight, stride=2)),
}
for name in ("flash", "efficient", "cudnn"):
    backend = getattr(SDPBackend, f"{name.upper()}_ATTENTION")
    cases[name] = lambda backend=backend: attention(backend, False)
    cases[f"causal_{name}"] = lambda backend=backend: attention(backend, True)

counts = {}
for name, case in cases.items():
    with gpufl.count_flops() as counted:
        case()
    counts[name] = counted.flops

graph, fixed = torch.cuda.CUDAGraph(), wide.detach()
with torch.cuda.graph(graph):
    functional.linear(fixed[:8], fixed, fixed[0]) @ fixed
cases["graph"], counts["graph"] = graph.replay, 2 * (2 * 8 * 4096 * 4096)

with torch.cuda.profiler.profile():
    for name, case in cases.items():
        for _ in range(CALLS):
            with gpufl.range(name, all_threads=True):
                case()
    torch.cuda.synchronize()
print(json.dumps(counts))

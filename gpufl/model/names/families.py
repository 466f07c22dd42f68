"""What sort of work a kernel does, as far as its name tells."""

from __future__ import annotations

import re

from gpufl.engine.work import is_communication

# The first match wins: attention and convolution are built from GEMM parts, and PyTorch's
# element-wise loop also runs its copies.
_PATTERNS = {
    "attention": r"flash_?(?:fwd|bwd|attn|fprop|bprop)|fmha|sdpa|attention_?kernel|paged_attention",
    "convolution": r"fprop|dgrad|wgrad|winograd|convolve|conv(?:_depthwise)?[123]d",
    "matmul": r"gemm|gemv|nvjet|matmul|splitKreduce|^triton_tem_",
    "optimizer": r"Fused(?:Adam|Sgd|Adagrad)|AdamFunctor",
    "foreach": r"multi_tensor_apply|^triton_for_",
    "fused": r"^triton_(?:poi|per|red|spl)_",
    "normalization": r"(?:layer|batch|group|rms)_?norm|GammaBeta",
    "softmax": r"softmax",
    "reduction": r"reduce_kernel|DeviceReduce",
    "element-wise": r"elementwise_kernel",
}
# In lower case, since ignoring case makes a search much slower.
_FAMILIES = {family: re.compile(text.lower()) for family, text in _PATTERNS.items()}
_READ = 300


def family(name: str) -> str | None:
    if is_communication(name):
        return "communication"
    start = name[:_READ].lower()
    return next((each for each, pattern in _FAMILIES.items() if pattern.search(start)), None)

"""What sort of work a kernel does, as far as its name tells."""

from __future__ import annotations

import re
from functools import lru_cache

# The pattern also matches a symbol that stayed mangled, and the kernels of AMD's RCCL.
_NCCL_KERNEL = re.compile(r"(?:void |_Z\d+)?(?:(?:n|r|ms)ccl\w{0,40}?Kernel|rccl_main_kernel)")
# The name of a row that stands for one whole replay of a graph. No symbol has a space.
_WHOLE_REPLAY = re.compile(r"CUDA graph(?: \d+)?")
# The first match wins: attention and convolution are built from GEMM parts, and PyTorch's
# element-wise loop also runs its copies.
_PATTERNS = {
    "attention": r"flash_?(?:fwd|bwd|attn|fprop|bprop)|fmha|sdpa|attention_?kernel|paged_attention",
    "convolution": r"fprop|dgrad|wgrad|winograd|convolve|conv(?:_depthwise)?[123]d"
    r"|^igemm_(?:fwd|bwd|wrw)_|^naive_conv_|^miopen\w*conv",
    "matmul": r"gemm|gemv|nvjet|matmul|splitKreduce|^triton_tem_|^(?:Custom_)?Cijk_A",
    "optimizer": r"Fused(?:Adam|Sgd|Adagrad)|AdamFunctor",
    "foreach": r"multi_tensor_apply|^triton_for_",
    "fused": r"^triton_(?:poi|per|red|spl)_",
    "normalization": r"(?:layer|batch|group|rms)_?norm|GammaBeta",
    "softmax": r"softmax",
    "reduction": r"reduce_kernel|DeviceReduce",
    "element-wise": r"elementwise_kernel",
}
# Names and patterns are compared in lower case, since re.IGNORECASE makes a search much slower.
_FAMILIES = {family: re.compile(text.lower()) for family, text in _PATTERNS.items()}
_SEARCHED_CHARACTERS = 300
# The kernels that come compiled in PyTorch and the GPU's libraries, or that XLA or Inductor write.
# CUTLASS and CUB are headers, so only the forms that those libraries ship count.
_PREBUILT = re.compile(
    r"""(?:void\ |std::enable_if<.*?>::type\ )?(?:
        (?:at|at_cuda_detail|c10d?|pytorch_flash|stream_executor|xla|jax|cudnn\w*|cublas\w*|magma\w*
            |\w+__\dx_cu(?:dnn|blas)|cusparse|cusolver\w*|internal(?=::gemv))::
      | \(anonymous\ namespace\)::(?:softmax_warp_|elementwise_kernel_with_index)
      | cutlass::Kernel2?<cutlass_\d+_ | fmha_cutlass[FB]_ | nvjet_ | cudnn | cublas | magma_
      | sm\d+_xmma_ | (?:volta|turing|ampere)_\w*(?:_\d+x\d+_|cudnn)
      | cutlass3x_ | gemv(?:2[NT]|NSP|k)_kernel
      | (?:gemmk1_kernel|splitKreduce|nchwToNhwc|nhwcToNchw|nhwcAddPadding|dot_kernel<.*cublas)
      | (?:Custom_)?Cijk_ | (?i:miopen) | igemm_(?:fwd|bwd|wrw)_ | naive_conv_ | rocprim::
      | implicit_convolve_sgemm | triton_(?:poi|per|red|spl|tem|for|mix|unk)_
      | (?:loop|input|gemm|triton_softmax|triton_gemm)_\w*?(?:fusion|dot)[\w.]*$
      | (?:fusion|triton_softmax|wrapped_[a-z_]+)(?:[_.]\d+)*$
    )""",
    re.VERBOSE,
)


@lru_cache(maxsize=1 << 14)
def is_communication(name: str) -> bool:
    """Return whether the kernel is one of NCCL's, which exchange data between ranks."""
    return _NCCL_KERNEL.match(name) is not None


def is_whole_replay(name: str) -> bool:
    """Return whether a row of `kernels` is a graph's replay, whose nodes were not recorded."""
    return _WHOLE_REPLAY.fullmatch(name) is not None


def is_prebuilt(name: str) -> bool:
    """Return whether the name shows that the kernel is not one that the user compiles."""
    return is_communication(name) or _PREBUILT.match(name[:_SEARCHED_CHARACTERS]) is not None


def family(name: str) -> str | None:
    """Return the kernel's family, such as "matmul", or None if its name fits none."""
    if is_communication(name):
        return "communication"
    if is_whole_replay(name):
        return "graph replay"
    start = name[:_SEARCHED_CHARACTERS].lower()
    return next((each for each, pattern in _FAMILIES.items() if pattern.search(start)), None)

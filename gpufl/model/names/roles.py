"""What part a kernel plays in a step, and in which precision, as far as its name tells.

The names are those of cuBLAS, CUTLASS, cuDNN, ATen, Inductor, XLA and CuPy, from Volta to
Blackwell.
"""

from __future__ import annotations

import enum
import re
from functools import lru_cache
from typing import NamedTuple

from gpufl.model.names.families import family, is_prebuilt


class Role(enum.IntEnum):
    OTHER = 0
    PRODUCT = enum.auto()
    CONVOLUTION = enum.auto()
    ATTENTION = enum.auto()  # All of an attention in one kernel.
    HELPER = enum.auto()  # It prepares or finishes the work of one of those three.
    SOFTMAX = enum.auto()
    LOG_SOFTMAX = enum.auto()
    NORMALIZATION = enum.auto()
    POINTWISE = enum.auto()  # One arithmetic operation on each element.
    REDUCTION = enum.auto()
    FOREACH = enum.auto()  # One operation on each element of many tensors.
    OPTIMIZER = enum.auto()  # A whole update in one kernel.
    FUSION = enum.auto()  # A compiler wrote it, from any number of operations.
    COPY = enum.auto()
    CAST = enum.auto()
    CONCATENATION = enum.auto()
    CHANNEL_SWAP = enum.auto()  # cuDNN converts between NCHW and NHWC.
    FILL = enum.auto()
    TRANSFER = enum.auto()  # A copy to or from the host or another device.
    COMMUNICATION = enum.auto()


class Precision(enum.IntEnum):
    UNKNOWN = 0
    OTHER = enum.auto()
    FLOAT64 = enum.auto()
    # Only products and convolutions have these three.
    PLAIN_FLOAT32 = enum.auto()  # It does not use tensor cores.
    TF32 = enum.auto()
    UNALIGNED = enum.auto()  # It loads less than 16 bytes at a time, which the fast kernels do.


class KernelKind(NamedTuple):
    role: Role
    precision: Precision


_SEARCHED_CHARACTERS = 400
# These come before the families, and the first match wins.
_SPECIAL = [
    (role, re.compile(pattern))
    for role, pattern in (
        (Role.COPY, r"^memcpy DtoD"),
        (Role.TRANSFER, r"^memcpy "),
        (Role.FILL, r"^memset|FillFunctor|^cupy_fill"),
        (Role.CHANNEL_SWAP, r"nchwToNhwc|nhwcToNchw"),
        (Role.HELPER, r"splitKreduce|ReduceSplitK|AddPadding|init_device_workspace|cublasLt::"),
        (Role.SOFTMAX, r"^triton_(?:per|red|poi)_(?!\w*log_softmax)\w*softmax|^triton_softmax"),
        (Role.CONCATENATION, r"CatArray|^cupy_concatenate|^(?:wrapped|input|loop)_concatenate"),
        (Role.CAST, r"float(?:8|16)\w*_copy_kernel|^cupy_copy__(\w+)_(?!\1$)[a-z]+\d*$"),
        (Role.CAST, r"(?:unrolled_elementwise_kernel|gpu_kernel_impl)<[\w:]*direct_copy_kernel"),
        (Role.COPY, r"direct_copy_kernel|^cupy_copy__|^wrapped_(?:copy|transpose)"),
        (Role.OTHER, r"index_elementwise|scatter_gather|^(?:input|loop)_(?:scatter|gather)"),
        (Role.FUSION, r"^(?:loop|input)_\w*fusion|^(?:fusion|wrapped_[a-z_]+)(?:[_.]\d+)*$"),
        (Role.REDUCTION, r"^cupy_(?:sum|mean|max|min|var_core|prod)(?:_with_dtype|_float\d+)?$"),
        (Role.POINTWISE, r"^cupyx?_\w+__\w+$|fused_dropout_kernel"),
        # ATen's warp kernels tell a log-softmax by their fifth template argument.
        (Role.LOG_SOFTMAX, r"LogSoftMax|softmax_warp_\w+<(?:[^,]+, ){4}(?:true|\(bool\)1)"),
        (Role.NORMALIZATION, r"cudnn::\w*(?:::)?bn_|RowwiseMoments"),
        (Role.CONVOLUTION, r"_[sh]\d*cudnn_|conv2d_|fft2d_"),
    )
]
_OF_FAMILY = {
    "attention": Role.ATTENTION,
    "convolution": Role.CONVOLUTION,
    "matmul": Role.PRODUCT,
    "optimizer": Role.OPTIMIZER,
    "foreach": Role.FOREACH,
    "fused": Role.FUSION,
    "normalization": Role.NORMALIZATION,
    "softmax": Role.SOFTMAX,
    "reduction": Role.REDUCTION,
    "element-wise": Role.POINTWISE,
    "communication": Role.COMMUNICATION,
}

# CUTLASS counts its alignment in elements. cuBLAS does the arithmetic of a 16-bit product on the
# plain cores, as `fp16_sgemm`, if it has no kernel for those sizes.
_OF_PRODUCT = [
    (precision, re.compile(pattern))
    for precision, pattern in (
        (Precision.FLOAT64, r"[_:](?:gz|[dz])\d*gemm|_f64f64_|_c?f64_|nvjet_(?:sm\d+_)?ddd"),
        (Precision.UNALIGNED, r"tensorop_\w*(?:f16|_h\d)\w*_align[124]\b|(?:fp|bf)16_sgemm"),
        (Precision.UNALIGNED, r"tensorop_\w*s1688(?:tf32)?gemm\w*_align[12]\b"),
        (Precision.TF32, r"tf32|tfloat32|tensorop_s1688gemm_\d|nvjet_(?:sm\d+_)?sss"),
        (Precision.OTHER, r"nvjet|f16|fp16|[hH]alf|[fF]loat16|_h\d+gemm"),
        (Precision.PLAIN_FLOAT32, r"[_:]sgemm|_scudnn_|simt_s[fdw]|_f32f32_f32f32_|_ffma"),
        (Precision.PLAIN_FLOAT32, r"(?:[wd]grad\w*_engine\w*|convolveNd_sgemm)<float"),
    )
]
# A scalar such as a learning rate is often a double, whatever the elements are. So only template
# arguments, the parameters of a lambda that works on elements, and pointers count.
_PARAMETERS = re.compile(r"(?<!lambda)(?<=[\w>])\((?:[^()]|\([^()]*\))*(?:\)|$)")
_ELEMENT = re.compile(r"\b(?:double2?|float[24]?|c10::Half|c10::BFloat16|__half|__nv_bfloat16)\b")
_POINTER = re.compile(r"\b(double|float|__half|__nv_bfloat16)[24]?(?: const)?\*")
_CUPY_ELEMENT = re.compile(r"(?:float|complex)\d+")


@lru_cache(maxsize=1 << 14)
def kind_of(name: str) -> KernelKind:
    """Classify a kernel, or a copy or a fill by the name that WorkNames gives it."""
    start = name[:_SEARCHED_CHARACTERS]
    role = next((each for each, pattern in _SPECIAL if pattern.search(start)), None)
    if role is None:
        role = _OF_FAMILY.get(family(name) or "", Role.OTHER)
    # A product that the user wrote can have any name, such as sgemm_naive.
    if role == Role.CONVOLUTION or (role == Role.PRODUCT and is_prebuilt(name)):
        for precision, pattern in _OF_PRODUCT:
            if pattern.search(start):
                return KernelKind(role, precision)
    return KernelKind(role, _of_elements(start))


def _of_elements(name: str) -> Precision:
    if name.startswith("cupy"):
        types = _CUPY_ELEMENT.findall(name)
        is_wide = "float64" in types or "complex128" in types
    elif element := _ELEMENT.search(_PARAMETERS.sub("", name)):
        types, is_wide = [element[0]], element[0].startswith("double")
    else:
        types = _POINTER.findall(name)
        is_wide = set(types) == {"double"}
    return Precision.FLOAT64 if is_wide else Precision.OTHER if types else Precision.UNKNOWN

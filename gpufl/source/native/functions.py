"""Shortens the names of host functions, and recognizes those that the toolkit adds to a program."""

from __future__ import annotations

import re
from collections.abc import Iterable

_TOKEN = re.compile(r"\boperator(?:\(\)|\[\]|<=>|<<?=?|>>?=?|->\*?| [\w ]+)|->|\w+|.")
_QUALIFIERS = re.compile(r"(?<=\))(?: const| volatile| &&?)+| (?=\[clone )")
# The compiler makes copies and parts of a function under such names, and Rust adds a hash.
_SUFFIX = re.compile(
    r"(?:\.(?:cold|part|isra|constprop|_omp_fn|llvm|lto_priv)[.\d]*)+$|::h[0-9a-f]{16}$"
)

_STUB = re.compile(r"(?:_ZL?\d+)?(?:__wrapper)?__device_stub_")
# These are C names, so a user's own `cudaCheck` in C++ does not match. CUDA's static runtime has
# the first ones, and its header has templates for some of its functions.
_TOOLKIT = re.compile(
    r"""libcudart_static_ | (?:_ZL\d+)?__cuda | _ZN6cudart | _ZL?\d+cuda[A-Z][a-zA-Z0-9_]*?I
    | (?:cuda|cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|nccl)[A-Z]\w*$""",
    re.VERBOSE,
)
# On the host, nvcc puts a wrapper in the place of a lambda that runs on the device.
_LAMBDA_WRAPPER = re.compile(r"__nv_h?dl_wrapper_t")


def qualified_name(demangled: str) -> str:
    """Return a function's name and scopes, without its types and template arguments."""
    kept, depth = [], 0
    text = _QUALIFIERS.sub("", demangled.replace("(anonymous namespace)::", ""))
    for token in _TOKEN.findall(text):
        if token in "<([":
            depth += 1
        elif token in ">)]":
            depth -= 1
        elif depth == 0:
            kept.append(token.replace(" ", "\0") if token.startswith("operator") else token)
    name = "".join(kept).strip().rpartition(" ")[2].replace("\0", " ")
    return _SUFFIX.sub("", name) or demangled


def is_toolkit_symbol(symbol: str) -> bool:
    return bool(_STUB.match(symbol) or _TOOLKIT.match(symbol))


class KernelFunctions:
    """Recognizes the host function that nvcc makes for a kernel, and that `<<<>>>` calls.

    It has the kernel's name, and its line is that of the kernel's definition.
    """

    def __init__(self, kernels: Iterable[str]) -> None:
        self._signatures = set(kernels)
        self._with_lambdas = {qualified_name(each) for each in self._signatures if "lambda" in each}

    def has_signature(self, demangled: str) -> bool:
        if _LAMBDA_WRAPPER.search(demangled):
            return qualified_name(demangled) in self._with_lambdas
        return demangled.partition(" [clone ")[0] in self._signatures

    @staticmethod
    def has_stub(demangled: str, callee: str) -> bool:
        """Return whether the symbol `callee` is the stub of a kernel of this name."""
        name = qualified_name(demangled).rpartition("::")[2]
        is_named = f"{len(name)}{name}" in callee or f"__wrapper__device_stub_{name}" in callee
        return bool(_STUB.match(callee)) and is_named

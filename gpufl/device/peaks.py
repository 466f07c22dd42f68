"""The peak arithmetic rate of each GPU model, in dense operations per clock per SM.

A multiply-add counts as two operations. Cards of one compute capability can differ by a factor of
two, so a row is also matched by name. docs/methods.md explains the sources.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple

UNKNOWN: Literal["unknown"] = "unknown"
UNSUPPORTED: Literal["unsupported"] = "unsupported"
Rate = int | Literal["unknown", "unsupported"]

# The matrix types are on tensor cores, with FP32 accumulation where there is a choice.
_COLUMNS = (
    *("matrix_fp16", "matrix_bf16", "matrix_tf32", "matrix_fp8", "matrix_mxfp8", "matrix_fp4"),
    *("matrix_int8", "matrix_fp64", "vector_fp32", "vector_fp64"),
)
# No tensor core takes fp32, and on most cards none takes fp64. The plain cores then do the product.
_ON_PLAIN_CORES = {"matrix_fp32": "vector_fp32", "matrix_fp64": "vector_fp64"}


class Part(NamedTuple):
    capability: str
    products: str
    pattern: str  # This regular expression matches the name that the driver gives.
    rates: dict[str, Rate]
    source: str


def _part(capability: str, products: str, pattern: str, rates: str, source: str) -> Part:
    """Parse a row, in which - marks a type that the part lacks, and ? an unconfirmed rate."""
    marks: dict[str, Rate] = {"-": UNSUPPORTED, "?": UNKNOWN}
    cells = (marks.get(cell) or int(cell) for cell in rates.split())
    return Part(capability, products, pattern, dict(zip(_COLUMNS, cells, strict=True)), source)


def _geforce(series: int) -> str:
    return rf"GeForce RTX {series}\d0(?! D\b)"  # The D models are cut down for export.


_NO_LAPTOP = "(?!.*(?:Laptop|Embedded))"  # Those models use other chips under the same name.

# fmt: off
PARTS = (
    #  fp16  bf16  tf32    fp8  mxfp8    fp4   int8  fp64  fp32  fp64
    _part("7.0", "V100", "V100S?",
     "1024     -     -      -      -      -      -     -   128    64",
     "NVIDIA's A100 comparison table"),
    _part("7.5", "T4, Quadro RTX", "T4|Quadro RTX",
     "1024     -     -      -      -      -   2048     -   128     4",
     "NVIDIA's Turing table, for the Quadro RTX 6000; the T4's listed figures"),
    _part("7.5", "GeForce RTX 20", _geforce(20),
     " 512     -     -      -      -      -   2048     -   128     4",
     "NVIDIA's Turing table, for the RTX 2080 Ti"),
    _part("8.0", "A100, A800", "A[18]00",
     "2048  2048  1024      -      -      -   4096   128   128    64",
     "NVIDIA's Hopper comparison table; the A800's listed figures"),
    _part("8.0", "A30", "A30",
     "2048  2048     ?      -      -      -      ?     ?   128    64",
     "The A30's listed figures"),
    _part("8.6", "A10, A40, RTX A4000 to A6000", f"A10|A40|RTX A[456]000{_NO_LAPTOP}",
     "1024  1024   512      -      -      -   2048     -   256     4",
     "Each one's datasheet; the GA102 whitepaper, for the RTX A6000"),
    _part("8.6", "A10G", "A10G",
     " 512   512   256      -      -      -   1024     -   256     4",
     "The datasheet that AWS publishes"),
    _part("8.6", "GeForce RTX 30", _geforce(30),
     " 512     ?   256      -      -      -   2048     -   256     4",
     "The RTX 3090's specification"),
    _part("8.9", "L4, L40S, RTX 5000 and 6000 Ada", f"L4|L40S|RTX [56]000 Ada{_NO_LAPTOP}",
     "1024  1024   512   2048      -      -   2048     -   256     4",
     "Each one's datasheet"),
    _part("8.9", "L20, L40", "L[24]0",
     " 512   512   256   1024      -      -   1024     -   256     4",
     "The L20's listed figures; the L40 datasheet, though another listing gives twice these"),
    _part("8.9", "GeForce RTX 40", _geforce(40),
     " 512   512   256   1024      -      -   2048     -   256     4",
     "The Ada whitepaper, for the RTX 4090"),
    _part("9.0", "H100, H200, GH200", "H100|G?H200",
     "4096  4096  2048   8192      -      -   8192   256   256   128",
     "The published figures of the H100 SXM and PCIe; the GH200 datasheet"),
    _part("9.0", "H800", "H800",
     "4096  4096  2048   8192      -      -   8192     ?   256     ?",
     "The H800's listed figures, which disagree on how far fp64 is cut"),
    _part("9.0", "H20", "H20",
     "1024  1024   512   2048      -      -   2048     ?     ?     ?",
     "The H20's listed figures, with the clock solved for; its fp32 figure fits no whole rate"),
    _part("10.0", "B200, GB200", "G?B200",
     "8192  8192  4096  16384  16384  32768  16384   128   256   128",
     "The Blackwell datasheet, with the clock solved for; cuDNN frontend's table"),
    _part("10.3", "B300, GB300", "G?B300",
     "8192  8192  4096  16384  16384      ?      ?     ?   256     4",
     "The B300's listed figures, with the clock solved for; cuDNN frontend's table"),
    _part("12.0", "RTX PRO 6000", "RTX PRO 6000",
     "1024  1024   512   2048   2048   4096   2048     -   256     4",
     "The RTX PRO whitepaper; cuDNN frontend's table"),
    _part("12.0", "GeForce RTX 50", _geforce(50),
     " 512   512   256      ?      ?   4096   2048     -   256     4",
     "The RTX Blackwell whitepaper, for the RTX 5090; fp8 has been measured at twice its rate"),
)
# fmt: on


def find_part(name: str, capability: str | None) -> Part | None:
    alike = (part for part in PARTS if part.capability == capability)
    return next((part for part in alike if re.search(rf"\b(?:{part.pattern})\b", name)), None)


def peak_rate(name: str, capability: str | None, kind: str) -> Rate:
    """Look up a rate, for a `capability` such as "9.0" and a `kind` such as "matrix_bf16"."""
    if not (part := find_part(name, capability)):
        return UNKNOWN
    if kind in _ON_PLAIN_CORES and part.rates.get(kind, UNSUPPORTED) == UNSUPPORTED:
        kind = _ON_PLAIN_CORES[kind]
    # fp6 has no column of its own, but it came to the hardware together with fp4.
    if kind == "matrix_fp6" and part.rates["matrix_fp4"] == UNSUPPORTED:
        return UNSUPPORTED
    return part.rates.get(kind, UNKNOWN)


def peak_tflops(rate: int, sms: int, clock_mhz: float) -> float:
    return rate * sms * clock_mhz / 1e6

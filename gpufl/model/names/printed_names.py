"""The short names of a summary's kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def short_names_in(summary: Mapping[str, Any]) -> dict[str, str]:
    """Returns each kernel's short name. A gap can end at a kernel that a filter leaves out."""
    kernels = (*summary["kernels"], *summary["filtered_out_kernels"])
    return {each["name"]: each["short_name"] for each in kernels}

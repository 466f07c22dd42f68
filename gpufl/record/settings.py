"""What one capture records, and its form as the GPUFL_* variables that the library reads."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence

from gpufl.errors import UsageError
from gpufl.record import native
from gpufl.record.options import OPTIONS, spellings

# NVTX loads the tool that this variable names.
NVTX_VARIABLE = "NVTX_INJECTION64_PATH"


class Settings:
    """`given` holds values of OPTIONS: text from a flag, or any object from a keyword."""

    def __init__(
        self, passes: tuple[str, ...] = ("kernel",), given: Mapping[str, object] | None = None
    ) -> None:
        self.passes = passes
        self.given = given or {}
        # Each value is read once, since it may be an iterator. "" asks the library for its default.
        self.encoded = {
            name: _encode(name, self.given.get(name, option.default))
            for name, option in OPTIONS.items()
            if option.variable
        }

    def variables(self, run: Sequence[str]) -> dict[str, str]:
        """Return the variables for a run of the passes in `run`.

        They include empty ones, which override what an outer launch has left in the environment.
        """
        options = {
            option.variable: self.encoded[name]
            for name, option in OPTIONS.items()
            if option.variable and (self.encoded[name] or not option.inherited)
        }
        return {
            **options,
            **cupti_search_variables(),
            "GPUFL_PASSES": ",".join(run),
            "GPUFL_RUN": "0",
            **dict.fromkeys(("GPUFL_SWITCH", "GPUFL_PROFILER_API", "GPUFL_DEADLOCKING"), ""),
        }

    def check(self, runs: Sequence[Sequence[str]]) -> None:
        """Raise UsageError for what the library would refuse in a run, or silently not use."""
        for name, option in OPTIONS.items():
            is_unused = option.passes and not set(option.passes) & set(self.passes)
            if is_unused and option.metavar and self.encoded.get(name):
                raise UsageError(
                    f"{spellings(name)} applies only to the {' or '.join(option.passes)} pass. "
                    "Add that pass, or leave the option out."
                )
        for run in runs:
            native.init_timeout_ms(self.variables(run))


def _encode(name: str, value: object) -> str:
    if not OPTIONS[name].metavar:
        return "1" if value else "0"
    return "" if value is None else str(OPTIONS[name].encode(name, value))


def cupti_search_variables() -> dict[str, str]:
    """Tell the library where this environment keeps NVIDIA's wheels, with PyTorch's CUPTI first."""
    packages = ("cuda_cupti", "cu13") if _torch_is_built_for_cuda_12() else ("cu13", "cuda_cupti")
    folders = (
        os.path.abspath(os.path.join(entry, "nvidia", package, "lib"))
        for entry in sys.path
        for package in packages
    )
    given = os.environ.get("GPUFL_CUPTI_DIRS", "")
    return {"GPUFL_CUPTI_DIRS": ":".join([given, *filter(os.path.isdir, folders)]).strip(":")}


def _torch_is_built_for_cuda_12() -> bool:
    """Read PyTorch's version file as text, since importing PyTorch takes seconds."""
    for entry in sys.path:
        with (
            contextlib.suppress(OSError),
            open(os.path.join(entry, "torch", "version.py"), "rb") as file,
        ):
            return bool(re.search(rb"(?m)^cuda\b.*= *['\"]12\.", file.read()))
    return False

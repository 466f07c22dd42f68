"""What to record, and its form as the GPUFL_* variables that the library reads and checks."""

from __future__ import annotations

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from gpufl.errors import UsageError
from gpufl.model.passes import PASSES
from gpufl.record import native

DEADLINE_VARIABLE = "GPUFL_INJECT_LAUNCH_WAIT_MS"
KILL_AFTER_S = 30.0  # what Slurm and Kubernetes give a job between SIGTERM and SIGKILL

# Setting, its variable, and the pass that it belongs to.
_PASS_OPTIONS = (
    ("sampling_period", "GPUFL_SAMPLING_PERIOD", "pcsampling"),
    ("sass_metrics", "GPUFL_SASS_METRICS", "sass"),
    ("kernel", "GPUFL_KERNEL", "sass"),
    ("skip_kernel", "GPUFL_SKIP_KERNEL", "sass"),
    ("launch_skip", "GPUFL_LAUNCH_SKIP", "sass"),
    ("launch_count", "GPUFL_LAUNCH_COUNT", "sass"),
)


def split_names(given: str | Iterable[str]) -> tuple[str, ...]:
    """The names in a comma list, or in several."""
    lists = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = (name.strip() for text in lists for name in str(text).split(","))
    return tuple(name for name in names if name)


def parse_passes(given: str | Iterable[str]) -> tuple[str, ...]:
    names = [name.lower() for name in split_names(given)]
    for name in names or [""]:
        if name not in (*PASSES, "all"):
            raise UsageError(f"Unknown pass {name!r}. Choose from {', '.join(PASSES)} and all.")
    return tuple(name for name in PASSES if name in names or "all" in names)


def _torch_is_built_for_cuda_12() -> bool:
    for entry in sys.path:
        with (
            contextlib.suppress(OSError),
            open(os.path.join(entry, "torch", "version.py"), "rb") as file,
        ):
            return bool(re.search(rb"(?m)^cuda\b.*= *['\"]12\.", file.read()))
    return False


def cupti_search_variables() -> dict[str, str]:
    """Tells the library where this environment keeps NVIDIA's wheels, which PyTorch would load."""
    packages = ("cuda_cupti", "cu13") if _torch_is_built_for_cuda_12() else ("cu13", "cuda_cupti")
    folders = (
        os.path.abspath(os.path.join(entry, "nvidia", package, "lib"))
        for entry in sys.path
        for package in packages
    )
    given = os.environ.get("GPUFL_CUPTI_DIRS", "")
    return {"GPUFL_CUPTI_DIRS": ":".join([given, *filter(os.path.isdir, folders)]).strip(":")}


def _milliseconds(seconds: object) -> str:
    most = native.bindings()[1].GPUFL_MAX_INIT_TIMEOUT_MS
    with contextlib.suppress(ValueError, OverflowError):
        if 1 <= (milliseconds := round(float(str(seconds)) * 1000)) <= most:
            return str(milliseconds)
    raise UsageError(
        f"--init-timeout (init_timeout=) must be from 0.001 to {most // 1000} seconds, "
        f"not {seconds!r}."
    )


def _spellings(setting: str) -> str:
    return f"--{setting.replace('_', '-')} ({setting}=)"


def _hang_milliseconds(seconds: object) -> str:
    if seconds is None:
        return ""
    with contextlib.suppress(ValueError, OverflowError):
        if (value := float(str(seconds))) >= 0:
            return str(math.ceil(value * 1000))
    raise UsageError(
        f"{_spellings('hang_after')} must be a number of seconds, or 0 for never, not {seconds!r}."
    )


def parse_size(setting: str, size: object) -> int:
    """As `du` reads sizes: K, KiB and so on are powers of 1,024, and KB powers of 1,000."""
    found = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]*)?) ?(?:([KMGT])(IB|I|B)?|B)?", str(size).upper())
    if not found:
        raise UsageError(
            f"{_spellings(setting)} must be a size such as 500M or 2GiB, not {size!r}."
        )
    step = 1000 if found[3] == "B" else 1024
    return int(float(found[1]) * step ** " KMGT".index(found[2] or " "))


def _bytes(setting: str, size: object) -> str:
    return "" if size is None else str(parse_size(setting, size))


class Settings(NamedTuple):
    """None leaves the choice to the library."""

    passes: tuple[str, ...] = ("kernel",)
    init_timeout: float | str | None = None
    sampling_period: int | str | None = None
    sass_metrics: tuple[str, ...] = ()
    kernel: str | None = None
    launch_skip: int | str | None = None
    launch_count: int | str | None = None
    skip_kernel: str | None = None
    hang_after: float | str | None = None
    max_size: int | str | None = None
    keep_last: bool = False
    max_memory: int | str | None = None
    host_calls: bool = True
    memory_metrics: bool = True
    exclusive: bool = False
    detach_cupti: bool = False

    @property
    def max_bytes(self) -> int | None:
        return None if self.max_size is None else parse_size("max_size", self.max_size)

    def _pass_option(self, setting: str) -> str:
        value = getattr(self, setting)
        return ",".join(value) if isinstance(value, tuple) else "" if value is None else str(value)

    def variables(self, passes: tuple[str, ...]) -> dict[str, str]:
        """For one run. An empty value overrides one that is left in the environment."""
        variables = {name: self._pass_option(setting) for setting, name, _ in _PASS_OPTIONS}
        if self.init_timeout is not None:
            variables[DEADLINE_VARIABLE] = _milliseconds(self.init_timeout)
        return {
            **variables,
            **cupti_search_variables(),
            "GPUFL_PASSES": ",".join(passes),
            "GPUFL_RUN": "0",
            "GPUFL_DETACH_CUPTI": "1" if self.detach_cupti else "0",
            "GPUFL_EXCLUSIVE": "1" if self.exclusive else "0",
            "GPUFL_HOST_CALLS": "1" if self.host_calls else "0",
            "GPUFL_MEMORY_METRICS": "1" if self.memory_metrics else "0",
            "GPUFL_HANG_AFTER_MS": _hang_milliseconds(self.hang_after),
            "GPUFL_MAX_SIZE": _bytes("max_size", self.max_size),
            "GPUFL_KEEP_LAST": "1" if self.keep_last else "0",
            "GPUFL_MAX_MEMORY": _bytes("max_memory", self.max_memory),
            **dict.fromkeys(("GPUFL_SWITCH", "GPUFL_PROFILER_API", "GPUFL_DEADLOCKING"), ""),
        }

    def check(self, run: tuple[str, ...]) -> None:
        """Raises UsageError for what the library would refuse in `run`, or silently not use."""
        for setting in ("kernel", "skip_kernel"):
            if not isinstance(getattr(self, setting), str | None):
                raise UsageError(f"{setting}= takes the text of a regular expression, as a str.")
        for setting, _, owner in _PASS_OPTIONS:
            if self._pass_option(setting) and owner not in self.passes:
                raise UsageError(
                    f"{_spellings(setting)} applies only to the {owner} pass. "
                    "Add that pass, or leave the option out."
                )
        # Loading cffi takes longer than all the rest of a plain launch.
        is_plain = self == Settings(self.passes) and DEADLINE_VARIABLE not in os.environ
        if not is_plain or ("sass" in run and len(run) > 1):
            native.init_timeout_ms(self.variables(run))

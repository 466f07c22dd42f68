"""The options that `gpufl launch` and `gpufl.capture()` share, and the syntax of their values.

An option is one entry of `Keywords`. Its flag, its keyword and its variable in the environment all
follow from that entry. The library reads the variable, and it alone judges the value's range.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Literal, NamedTuple, TypedDict, get_type_hints

from gpufl.errors import UsageError
from gpufl.model.passes import PASSES
from gpufl.record import native

# These are the sections of `gpufl launch --help`, besides one for each pass.
READINESS, TELEMETRY = "readiness", "telemetry"
WINDOWS, LIMITS = "when to record", "limits, for each process"
KERNELS = "kernels, for the counters and sass passes"

TELEMETRY_INTERVAL_S = 0.125  # NVML's GPM counters need more than 0.1 s between two samples.
LIGHT_TELEMETRY_INTERVAL_S = 1


def spellings(name: str) -> str:
    """Return an option's flag and keyword, as a message names them: `--max-size (max_size=)`."""
    return f"--{name.replace('_', '-')} ({name}=)"


def split_names(given: object) -> tuple[str, ...]:
    """Return the names in a comma list, or in several such lists."""
    lists = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = (name.strip() for text in lists for name in str(text).split(","))
    return tuple(name for name in names if name)


def parse_passes(given: str | Iterable[str]) -> tuple[str, ...]:
    """Return the passes that `given` names, each once and in the order of their runs."""
    names = [name.lower() for name in split_names(given)]
    for name in names or [""]:
        if name not in (*PASSES, "all"):
            raise UsageError(f"Unknown pass {name!r}. Choose from {', '.join(PASSES)} and all.")
    names += [required for name in names if name != "all" for required in PASSES[name].requires]
    return tuple(name for name in PASSES if name in names or "all" in names)


def with_implied_passes(
    passes: str | Iterable[str], given: Mapping[str, object]
) -> tuple[str, ...]:
    """Return the names in `passes`, and those of the passes that the `given` options ask for."""
    implied = [
        option.passes[0]
        for name, option in OPTIONS.items()
        if option.implies_pass and given.get(name) is not None
    ]
    return (*(split_names(passes) or [""]), *implied)


def parse_size(name: str, size: object) -> int:
    """Return a size in bytes. As for `du`, K and KiB mean 1,024 bytes, and KB means 1,000."""
    found = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]*)?) ?(?:([KMGT])(IB|I|B)?|B)?", str(size).upper())
    if not found:
        raise UsageError(f"{spellings(name)} must be a size such as 500M or 2GiB, not {size!r}.")
    step = 1000 if found[3] == "B" else 1024
    return int(float(found[1]) * step ** " KMGT".index(found[2] or " "))


def _unchanged(name: str, value: object) -> object:
    return value


def _comma_list(name: str, names: object) -> str:
    return ",".join(split_names(names))


def _kernel_pattern(name: str, pattern: object) -> str | None:
    from gpufl.model.names.patterns import library_pattern

    if not isinstance(pattern, str):
        raise UsageError(f"{name}= takes the text of a regular expression, as a str.")
    return library_pattern(pattern)


def _deadline_ms(name: str, seconds: object) -> int:
    most_ms = native.library().GPUFL_MAX_INIT_TIMEOUT_MS
    with contextlib.suppress(ValueError, OverflowError):
        if 1 <= (milliseconds := round(float(str(seconds)) * 1000)) <= most_ms:
            return milliseconds
    raise UsageError(
        f"{spellings(name)} must be from 0.001 to {most_ms // 1000} seconds, not {seconds!r}."
    )


def _hang_ms(name: str, seconds: object) -> int:
    with contextlib.suppress(ValueError, OverflowError):
        if (value := float(str(seconds))) >= 0:
            return math.ceil(value * 1000)
    raise UsageError(
        f"{spellings(name)} must be a number of seconds, or 0 for never, not {seconds!r}."
    )


class Option(NamedTuple):
    help: str
    # The variable that carries the value to the library, or None if Python acts on it alone.
    variable: str | None = None
    # What the help calls the value. An option without one is a switch.
    metavar: str | None = None
    # This takes the option's name and a value that was given, and returns the variable's value.
    encode: Callable[[str, object], object] = _unchanged
    # The passes that use the option. It is refused without one of them, unless it is a switch.
    passes: tuple[str, ...] = ()
    # Whether giving the option adds the first of those passes, in place of being refused.
    implies_pass: bool = False
    # The section of the help. By default, it is that of the option's first pass.
    section: str | None = None
    # None leaves the choice to the library. A switch that is on by default has a --no- flag.
    default: bool | None = None
    # Whether the flag can be given several times, and whether it can be given with no value.
    repeats: bool = False
    may_be_bare: bool = False
    # Whether a variable that the user has set stays in force when the option is not given.
    inherited: bool = False


class Keywords(TypedDict, total=False):
    """The keyword arguments of `gpufl.capture()`. The help lists the flags in this order."""

    job: Annotated[
        str | None,
        Option("let the ranks that give the same ID share the -o directory", metavar="ID"),
    ]
    telemetry: Annotated[
        bool | str | Iterable[str] | None,
        Option(
            "sample utilization, memory, power, clocks and link rates from outside the program; "
            "or, as --telemetry=default,gpm, the series named (see `gpufl monitor --help`)",
            metavar="=SERIES",
            section=TELEMETRY,
            repeats=True,
            may_be_bare=True,
        ),
    ]
    telemetry_interval: Annotated[
        float | None,
        Option(
            f"the time between samples, from 0.01 to 3600 (default: {TELEMETRY_INTERVAL_S}, "
            f"or {LIGHT_TELEMETRY_INTERVAL_S} with --light)",
            metavar="SECONDS",
            section=TELEMETRY,
        ),
    ]
    detach_cupti: Annotated[
        bool,
        Option(
            "detach CUPTI between windows, so that a job without CUDA graphs runs at full speed "
            "there; this can crash a job that uses CUDA from several threads at once",
            "GPUFL_DETACH_CUPTI",
            section=WINDOWS,
            default=False,
        ),
    ]
    max_size: Annotated[
        int | str | None,
        Option(
            "end the recording at this size on disk, such as 500M (at least 64K)",
            "GPUFL_MAX_SIZE",
            "SIZE",
            parse_size,
            section=LIMITS,
        ),
    ]
    keep_last: Annotated[
        bool,
        Option(
            "at --max-size, delete the oldest records and go on recording",
            "GPUFL_KEEP_LAST",
            section=LIMITS,
            default=False,
        ),
    ]
    max_memory: Annotated[
        int | str | None,
        Option(
            "the memory for records that are not yet on disk (default: 256M; at least 32M)",
            "GPUFL_MAX_MEMORY",
            "SIZE",
            parse_size,
            section=LIMITS,
        ),
    ]
    hang_after: Annotated[
        float | None,
        Option(
            "name GPU work that stands still this long (default: 60; 0 for never)",
            "GPUFL_HANG_AFTER_MS",
            "SECONDS",
            _hang_ms,
            section=LIMITS,
        ),
    ]
    stacks: Annotated[
        bool,
        Option(
            "do not record the stack of each launch; this costs a little less, but work then has "
            "no line",
            "GPUFL_STACKS",
            passes=("kernel",),
            default=True,
        ),
    ]
    ops: Annotated[
        bool,
        Option(
            "record PyTorch's operators too, with their shapes, dtypes and FLOPs",
            "GPUFL_OPS",
            passes=("kernel",),
            default=False,
        ),
    ]
    host_calls: Annotated[
        bool,
        Option(
            "do not record the calls that launch work or wait for it; this costs less, but ranges "
            "then own no work",
            "GPUFL_HOST_CALLS",
            passes=("kernel",),
            default=True,
        ),
    ]
    graphs: Annotated[
        Literal["nodes", "replays"] | None,
        Option(
            "record each node of a CUDA graph (the default), or only each whole replay, which "
            "costs a server almost nothing but does not see the kernels inside",
            "GPUFL_GRAPHS",
            "nodes|replays",
            passes=("kernel",),
        ),
    ]
    exclusive: Annotated[
        bool,
        Option(
            "keep other profilers out of the process, and always record calls through callbacks",
            "GPUFL_EXCLUSIVE",
            passes=("kernel",),
            default=False,
        ),
    ]
    metrics: Annotated[
        str | Iterable[str] | None,
        Option(
            "add the counters pass, and measure these too: any names that `gpufl metrics` lists, "
            "or `detailed` for Nsight Compute's speed-of-light and memory sections; repeat the "
            "option or give a comma list",
            "GPUFL_METRICS",
            "NAMES",
            _comma_list,
            passes=("counters",),
            implies_pass=True,
            repeats=True,
        ),
    ]
    sampling_period: Annotated[
        int | None,
        Option(
            "take a sample on each SM every 2^N cycles, with N from 5 to 31 (default: 14)",
            "GPUFL_SAMPLING_PERIOD",
            "N",
            passes=("pcsampling",),
        ),
    ]
    sass_metrics: Annotated[
        str | Iterable[str] | None,
        Option(
            "count these metrics too, such as sectors_mem_local; repeat the option or give a "
            "comma list",
            "GPUFL_SASS_METRICS",
            "NAMES",
            _comma_list,
            passes=("sass",),
            repeats=True,
        ),
    ]
    memory_metrics: Annotated[
        bool,
        Option(
            "do not count the sectors and wavefronts of memory accesses",
            "GPUFL_MEMORY_METRICS",
            passes=("sass",),
            default=True,
        ),
    ]
    kernel: Annotated[
        str | None,
        Option(
            "measure only the kernels whose name has a match, or the one that a report prints "
            "under this name",
            "GPUFL_KERNEL",
            "REGEX",
            _kernel_pattern,
            passes=("counters", "sass"),
            section=KERNELS,
        ),
    ]
    skip_kernel: Annotated[
        str | None,
        Option(
            "measure no kernel whose name has a match",
            "GPUFL_SKIP_KERNEL",
            "REGEX",
            _kernel_pattern,
            passes=("counters", "sass"),
            section=KERNELS,
        ),
    ]
    launch_skip: Annotated[
        int | None,
        Option(
            "skip the first N launches of each kernel", "GPUFL_LAUNCH_SKIP", "N", passes=("sass",)
        ),
    ]
    launch_count: Annotated[
        int | None,
        Option(
            "after those, count at most N launches of each kernel",
            "GPUFL_LAUNCH_COUNT",
            "N",
            passes=("sass",),
        ),
    ]


_HINTS = get_type_hints(Keywords, include_extras=True)
KEYWORD_TYPES: dict[str, object] = {name: hint.__origin__ for name, hint in _HINTS.items()}
OPTIONS: dict[str, Option] = {
    # capture() also takes this one by position, which an entry of Keywords cannot express.
    "init_timeout": Option(
        "how long the capture may take to become ready (default: 60)",
        "GPUFL_INJECT_LAUNCH_WAIT_MS",
        "SECONDS",
        _deadline_ms,
        section=READINESS,
        inherited=True,
    ),
    **{name: hint.__metadata__[0] for name, hint in _HINTS.items()},
}

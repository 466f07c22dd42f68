"""Compare captures from before and after a change, and fail on a regression."""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from gpufl.cli import filters, formats
from gpufl.errors import UsageError
from gpufl.tools.interpreter import tune_for_analysis
from gpufl.tools.output import say, writing

if TYPE_CHECKING:
    from gpufl.model.selection import Selection
    from gpufl.tools.diff import Measurement, Rules

STATUSES = {"passed": 0, "regression": 1, "incomplete": 3, "nothing_compared": 4}
STATUS_ON_OS_ERROR = 2  # the usual 1 would read as a regression
DEFAULT_TOP = 20
DEFAULT_MIN_DURATION = "10us"

_BY_LAUNCH_ONLY = (
    "How many launches --from and --to select varies from run to run, so the gate judges only the "
    "cost of a launch. To judge totals too, select with --range, or give --scope all."
)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="BEFORE", nargs="?", help="the capture from before the change")
    add("second", metavar="AFTER", nargs="?", help="the capture from after it")
    for side in ("before", "after"):
        about = f"in place of {side.upper()}: several runs, which show the run-to-run noise"
        add(f"--{side}", metavar="DIR", nargs="+", action="extend", help=about)
    about = "default: by the suffix of -o, or else text"
    add("--format", choices=("text", "json", "markdown"), type=str.lower, help=about)
    add("-o", "--output", metavar="FILE", type=formats.file_or_stdout, help="write to FILE")
    about = f"rows per table; 0 for all (default: {DEFAULT_TOP})"
    add("--top", metavar="N", type=int, default=DEFAULT_TOP, help=about)
    add("--kernel", metavar="REGEX", help="compare only the kernel printed so, or those that match")
    add(
        "--skip-kernel",
        metavar="REGEX",
        help="leave out the kernel printed so, or those that match",
    )
    about = "the least noise of any time (default: 3, or 1 with four captures or more)"
    add("--noise-floor", metavar="PERCENT", help=about)

    about = "Exits 1 on a regression, 3 on an incomplete capture, 4 with nothing to compare."
    add = parser.add_argument_group("gate", about).add_argument
    add("--fail-above", metavar="PERCENT", help="fail on a larger rise that is beyond the noise")
    about = "what may not rise (default: time)"
    add("--gate-on", choices=("time", "instructions"), type=str.lower, help=about)
    about = "judge the cost of a launch, the total of all kernels, or those and each kernel's total"
    add("--scope", choices=("launch", "total", "all"), type=str.lower, help=about)
    about = f"judge no kernel whose launches take less in all (default: {DEFAULT_MIN_DURATION})"
    add("--min-duration", metavar="TIME", default=DEFAULT_MIN_DURATION, help=about)
    filters.configure(parser)


def run(arguments: argparse.Namespace) -> int:
    tune_for_analysis()
    from gpufl.tools.diff import compare

    if arguments.top < 0:
        raise UsageError("--top must be 0 or more.")
    sides, selection = _sides(arguments), filters.selection(arguments)
    rules = _rules(arguments, selection)
    file = arguments.output
    arguments.format = arguments.format or formats.format_of("diff", file) or "text"
    output = writing(file, formats.is_gzip(file)) if file else contextlib.nullcontext(sys.stdout)
    with output as stream:
        before, after = ([_measure(path, selection) for path in side] for side in sides)
        diff = compare(before, after, rules)
        if diff["gate"] and selection.by_time and not arguments.scope:
            diff["warnings"].append(_BY_LAUNCH_ONLY)
        _write(diff, arguments, stream)
    if not (gate := diff["gate"]):
        return 0
    # A job's log should say why it failed, wherever the report went.
    if gate["result"] != "passed" and (arguments.output or arguments.format != "text"):
        say(f"the gate failed: {gate['reason']}")
    return STATUSES[gate["result"]]


def _sides(arguments: argparse.Namespace) -> list[list[str]]:
    named, flagged = [arguments.first, arguments.second], [arguments.before, arguments.after]
    if all(named) and not any(flagged):
        return [[path] for path in named]
    if not all(flagged) or any(named):
        raise UsageError(
            "Name two captures, BEFORE and AFTER, or several with --before DIR... --after DIR..."
        )
    for flag, paths in zip(("--before", "--after"), flagged, strict=True):
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise UsageError(
                f"{flag} names a capture twice, which would hide the noise. Name each once."
            )
    return flagged


def _rules(arguments: argparse.Namespace, selection: Selection) -> Rules:
    from gpufl.tools.diff import Rules

    if arguments.fail_above is None and (arguments.gate_on or arguments.scope):
        raise UsageError("--gate-on and --scope set up a gate. Add --fail-above PERCENT.")
    # A bare number would be seconds, and quietly leave most kernels out.
    if arguments.min_duration != "0" and not arguments.min_duration.strip()[-1:].isalpha():
        raise UsageError("--min-duration takes a time with its unit, such as 50us or 1ms.")
    return Rules(
        fail_above=_percent("--fail-above", arguments.fail_above),
        measure=arguments.gate_on or "time",
        scope=arguments.scope or ("launch" if selection.by_time else "all"),
        min_duration_ns=filters.parse_time("--min-duration", arguments.min_duration) or 0,
        noise_floor=_percent("--noise-floor", arguments.noise_floor),
        kernel=arguments.kernel,
        skip_kernel=arguments.skip_kernel,
    )


def _percent(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (percent := float(text.strip().removesuffix("%"))) < math.inf:
            return abs(percent)
    raise UsageError(f"{flag} takes a percentage of 0 or more, such as 5, not {text[:40]!r}.")


def _measure(path: str, selection: Selection) -> Measurement:
    from gpufl.engine.selection import select
    from gpufl.format.directory import read_directories
    from gpufl.tools.diff import measure

    stored = read_directories([Path(path)])
    try:
        return measure(path, select(stored, selection))
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None


def _write(diff: dict[str, Any], arguments: argparse.Namespace, stream: TextIO) -> None:
    if arguments.format == "json":
        from gpufl.reporters.json_report import write_json

        write_json(diff, stream)
    elif arguments.format == "markdown":
        from gpufl.tools.diff.markdown import write_diff_markdown

        write_diff_markdown(diff, stream, arguments.top)
    else:
        from gpufl.tools.diff.text import write_diff_text

        write_diff_text(diff, stream, arguments.top)

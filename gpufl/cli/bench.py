"""Measure a GPU's ceilings: memory latency and bandwidth, PCIe, launches and arithmetic."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpufl.errors import UsageError
from gpufl.tools.output import check_writable, save_results, say

if TYPE_CHECKING:
    from gpufl.tools.bench.catalog import Options

_WARMUP_MS, _REP_MS, _MOST_MS = 5.0, 30.0, 60_000
_TIMEOUT_S, _MOST_TIMEOUT_S = 120.0, 86_400
_LEAST_TABLE, _MOST_TABLE = 16 << 10, 8 << 30


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", type=Path, help="write the JSON to FILE")
    add("--device", metavar="N", type=int, default=0, help="CUDA's ordinal (default: 0)")
    for name, metavar, default, about in (
        ("--warmup", "MS", _WARMUP_MS, "milliseconds of untimed work before each trial"),
        ("--rep", "MS", _REP_MS, "milliseconds of timed work in each trial"),
        ("--timeout", "SECONDS", _TIMEOUT_S, "give up on a benchmark after this long"),
    ):
        add(
            name,
            metavar=metavar,
            type=float,
            default=default,
            help=f"{about} (default: {default:g})",
        )
    add(
        "--table-size",
        metavar="SIZE",
        help="of the pointer chase, such as 64MiB (default: 4 times L2, and at least 256MiB)",
    )
    either = parser.add_mutually_exclusive_group().add_argument
    either("--latency-only", action="store_true", help="measure only the memory latency")
    either("--skip-latency", action="store_true", help="measure all but the memory latency")
    add("--allow-busy", action="store_true", help="measure a GPU that others are using")


def _options(arguments: argparse.Namespace) -> Options:
    from gpufl.tools.bench.catalog import Options

    if arguments.device < 0:
        raise UsageError("--device must be a CUDA ordinal: 0 or more.")
    for name, least, most, unit in (
        ("warmup", 0, _MOST_MS, "milliseconds"),
        ("rep", 1, _MOST_MS, "milliseconds"),
        ("timeout", 1, _MOST_TIMEOUT_S, "seconds"),
    ):
        if not least <= getattr(arguments, name) <= most:
            raise UsageError(f"--{name} must be from {least} to {most:,} {unit}.")
    if arguments.table_size is not None and arguments.skip_latency:
        raise UsageError("--table-size is for the latency. Drop it, or drop --skip-latency.")
    table_bytes = None if arguments.table_size is None else _table_bytes(arguments.table_size)
    return Options(
        arguments.device, arguments.warmup, arguments.rep, table_bytes, arguments.timeout
    )


def _table_bytes(text: str) -> int:
    from gpufl.record.options import parse_size

    with contextlib.suppress(UsageError):
        if _LEAST_TABLE <= (count := parse_size("table_size", text)) <= _MOST_TABLE:
            return count
    raise UsageError(f"--table-size must be from 16KiB to 8GiB, such as 64MiB, not {text[:80]!r}.")


def run(arguments: argparse.Namespace) -> int:
    options = _options(arguments)
    if arguments.output:
        check_writable(arguments.output)

    from gpufl.tools.bench.arch_json import arch_json
    from gpufl.tools.bench.catalog import BENCHMARKS, LATENCY
    from gpufl.tools.bench.survey import Survey
    from gpufl.tools.bench.table import BenchTable
    from gpufl.tools.load.supervision import noting_signals
    from gpufl.tools.load.vigil import Vigil

    chosen = [
        benchmark
        for key, benchmark in BENCHMARKS.items()
        if not (arguments.skip_latency if key == LATENCY else arguments.latency_only)
    ]
    vigil = Vigil()
    survey = Survey(chosen, options, vigil)
    with noting_signals(vigil), contextlib.closing(BenchTable(sys.stderr, len(chosen))) as table:
        survey.run(arguments.allow_busy, table)
    if survey.card:
        for warning in survey.warnings:
            say(f"warning: {warning}")
    is_saved = not survey.card or _deliver(arch_json(survey, survey.card), arguments.output)
    if vigil.signal:
        return 128 + vigil.signal
    if failed := [each.benchmark.key for each in survey.outcomes if each.failed]:
        say(f"error: Could not measure {', '.join(failed)}.")
    return int(bool(failed) or not is_saved)


def _deliver(result: dict[str, Any], path: Path | None) -> bool:
    is_whole = result["gpufl"]["measurements"] and not result["gpufl"]["not_reached"]
    if path and not is_whole and os.path.isfile(path) and path.stat().st_size:
        say(f"note: {path} is left as it was. This run's partial JSON is on standard output.")
        path = None
    if (is_saved := save_results(result, path, sys.stdout)) and path:
        say(f"wrote {path}")
    return is_saved

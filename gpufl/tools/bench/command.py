"""Run `gpufl bench`: check the options, run the benchmarks, and write the arch file."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from gpufl.errors import UsageError
from gpufl.record.options import parse_size
from gpufl.tools.bench.catalog import BENCHMARKS, LATENCY, Settings
from gpufl.tools.bench.progress import Progress
from gpufl.tools.bench.results import ArchFile, make_arch_file
from gpufl.tools.bench.runner import Runner
from gpufl.tools.output import check_writable, save_results, say
from gpufl.tools.signals import catching_interrupts

_MOST_MS, _MOST_TIMEOUT_S = 60_000, 86_400
_LEAST_TABLE_BYTES, _MOST_TABLE_BYTES = 16 << 10, 8 << 30


def run_bench(
    *,
    output: Path | None,
    device: int,
    warmup_ms: float,
    rep_ms: float,
    timeout_s: float,
    table_size: str | None,
    latency_only: bool,
    skip_latency: bool,
    allow_busy: bool,
) -> int:
    """Return the exit status. Raise UsageError, before any work, if an option is invalid."""
    if device < 0:
        raise UsageError("--device must be a CUDA ordinal: 0 or more.")
    for flag, value, least, most, unit in (
        ("--warmup", warmup_ms, 0, _MOST_MS, "milliseconds"),
        ("--rep", rep_ms, 1, _MOST_MS, "milliseconds"),
        ("--timeout", timeout_s, 1, _MOST_TIMEOUT_S, "seconds"),
    ):
        if not least <= value <= most:
            raise UsageError(f"{flag} must be from {least} to {most:,} {unit}.")
    if table_size is not None and skip_latency:
        raise UsageError("--table-size is for the latency. Drop it, or drop --skip-latency.")
    table_bytes = None if table_size is None else _parse_table_size(table_size)
    if output:
        check_writable(output)

    chosen = [
        benchmark
        for key, benchmark in BENCHMARKS.items()
        if not (skip_latency if key == LATENCY else latency_only)
    ]
    runner = Runner(chosen, Settings(device, warmup_ms, rep_ms, table_bytes, timeout_s))
    progress = Progress(sys.stderr, len(chosen))
    with catching_interrupts(runner.interrupt), contextlib.closing(progress):
        runner.run(allow_busy, progress)

    is_saved = True
    if runner.results:
        for warning in runner.results.warnings:
            say(f"warning: {warning}")
        is_saved = _save(make_arch_file(runner.results), output)
    if runner.signal:
        return 128 + runner.signal
    outcomes = runner.results.outcomes if runner.results else []
    if failed := [each.benchmark.key for each in outcomes if each.failed]:
        say(f"error: Could not measure {', '.join(failed)}.")
    return int(bool(failed) or not is_saved)


def _parse_table_size(text: str) -> int:
    with contextlib.suppress(UsageError):
        if _LEAST_TABLE_BYTES <= (size := parse_size("table_size", text)) <= _MOST_TABLE_BYTES:
            return size
    raise UsageError(f"--table-size must be from 16KiB to 8GiB, such as 64MiB, not {text[:80]!r}.")


def _save(arch: ArchFile, path: Path | None) -> bool:
    """Write the JSON. A run that was cut short or measured nothing replaces no earlier file."""
    is_complete = arch["gpufl"]["measurements"] and not arch["gpufl"]["not_reached"]
    if path and not is_complete and os.path.isfile(path) and path.stat().st_size:
        say(f"note: {path} is left as it was. This run's partial JSON is on standard output.")
        path = None
    if (is_saved := save_results(arch, path, sys.stdout)) and path:
        say(f"wrote {path}")
    return is_saved

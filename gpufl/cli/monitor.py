"""Watch the GPUs: a live view, rows for scripts, or metrics for Prometheus."""

from __future__ import annotations

import argparse

from gpufl.model.series import GPM, GROUPS


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--device",
        metavar="GPU",
        action="append",
        help="the GPUs to watch: a CUDA ordinal, nvml:INDEX, a UUID or its start, or all; repeat "
        "the option or give a comma list (default: those that CUDA_VISIBLE_DEVICES leaves)",
    )
    add(
        "--series",
        metavar="NAMES",
        action="append",
        help=f"what to measure: a comma list of series, or of the groups {', '.join(GROUPS)}; "
        f"default,gpm adds {', '.join(GPM)} to the default ones",
    )
    about = "the time between ticks, at which the GPUs are read; at least 0.01 (default: 1)"
    add("--interval", metavar="SECONDS", type=float, help=about)
    add("--duration", metavar="SECONDS", type=float, help="end after this long")
    about = "print one tick and end; not with --interval, --duration or --prometheus"
    add("--once", action="store_true", help=about)
    about = "print a row for each GPU and tick in place of the live view"
    add("--format", choices=("jsonl", "csv"), type=str.lower, help=about)
    add(
        "--prometheus",
        metavar="[HOST:]PORT",
        help="serve /metrics with dcgm-exporter's names, on loopback unless HOST is given",
    )


def run(arguments: argparse.Namespace) -> int:
    from gpufl.tools.monitor.command import Options, run_monitor

    run_monitor(Options._make(getattr(arguments, name) for name in Options._fields))
    return 0

"""Check the driver, the GPUs, CUPTI and permissions, and try each pass."""

from __future__ import annotations

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the checks as JSON")


def run(arguments: argparse.Namespace) -> int:
    from gpufl.tools.doctor.command import run_doctor

    return run_doctor(arguments.json)

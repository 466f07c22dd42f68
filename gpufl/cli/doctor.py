"""Check the driver, the GPUs, CUPTI and permissions, and try each pass."""

from __future__ import annotations

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the checks as JSON")


def run(arguments: argparse.Namespace) -> int:
    from gpufl.reporters.json_report import write_json
    from gpufl.tools.doctor.checks import run_checks
    from gpufl.tools.doctor.text import write_check

    checks = []
    for check in run_checks():
        checks.append(check._asdict())
        if not arguments.json:
            write_check(checks[-1], sys.stdout)
    healthy = all(check["status"] == "ok" for check in checks)
    if arguments.json:
        write_json({"schema": 1, "ok": healthy, "checks": checks}, sys.stdout)
    return 0 if healthy else 1

"""Run `gpufl doctor`, and print its checks as text or as JSON."""

from __future__ import annotations

import sys
from typing import TypedDict

from rich.text import Text

from gpufl.model.wording import printable
from gpufl.reporters.json_report import write_json
from gpufl.reporters.text.layout import make_console
from gpufl.tools.doctor.checks import Check, run_checks

_STYLES = {"ok": "green", "failed": "bold red", "skipped": "dim"}


class Diagnosis(TypedDict):
    """The JSON of `gpufl doctor --json`."""

    schema: int
    ok: bool
    checks: list[Check]


def run_doctor(as_json: bool) -> int:
    """Return the exit status. As text, each check is printed as soon as it ends."""
    checks = []
    for check in run_checks():
        checks.append(check)
        if not as_json:
            _print_check(check)
    is_healthy = all(check["status"] == "ok" for check in checks)
    if as_json:
        write_json(Diagnosis(schema=1, ok=is_healthy, checks=checks), sys.stdout)
    return 0 if is_healthy else 1


def _print_check(check: Check) -> None:
    status = (f"{check['status']:8}", _STYLES[check["status"]])
    line = Text.assemble(status, (f"{check['name']:12}", "bold"), printable(check["detail"]))
    make_console(sys.stdout).print(line, soft_wrap=True)

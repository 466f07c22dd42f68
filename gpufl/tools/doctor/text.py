"""The doctor's checks as text."""

from __future__ import annotations

from typing import Any, TextIO

from rich.text import Text

from gpufl.model.wording import printable
from gpufl.reporters.text.layout import make_console

_STYLES = {"ok": "green", "failed": "bold red", "skipped": "dim"}


def write_check(check: dict[str, Any], stream: TextIO) -> None:
    status = (f"{check['status']:8}", _STYLES[check["status"]])
    line = Text.assemble(status, (f"{check['name']:12}", "bold"), printable(check["detail"]))
    make_console(stream).print(line, soft_wrap=True)

"""Writes a comparison as text, as JSON, or as Markdown for a comment on a pull request.

Each format imports its own renderer, since rich in particular takes long to load.
"""

from __future__ import annotations

from functools import partial
from typing import TextIO

from gpufl.model.table import Cell
from gpufl.model.wording import short_names
from gpufl.reporters.json_report import write_json
from gpufl.tools.diff.tables import SEE_ALL, DiffTables, facts, verdict, warnings
from gpufl.tools.diff.types import Diff

_FIGURES_WIDTH = 80  # The columns beside the names take this much in the widest table.
_LEAST_NAME_WIDTH, _MOST_NAME_WIDTH = 24, 80
_STYLE_OF_STATUS = {"slower": "red", "faster": "green", "same": "dim"}


def write_diff(diff: Diff, form: str, stream: TextIO, top: int) -> None:
    """Write in the form that --format names, with `top` rows of each table, or all if it is 0."""
    if form == "json":
        write_json(diff, stream)
    elif form == "markdown":
        _write_markdown(diff, stream, top)
    else:
        _write_text(diff, stream, top)


def _write_text(diff: Diff, stream: TextIO, top: int) -> None:
    from rich.text import Text

    from gpufl.reporters.text.layout import KernelLabels, make_console, table_lines

    console, lines = make_console(stream), []
    if gate := diff["gate"]:
        headline, reason = verdict(gate)
        style = "bold green" if gate["result"] == "passed" else "bold red"
        lines.append(Text.assemble((headline, style), f". {reason}"))
    lines += (Text(f"  ! {warning}", "yellow") for warning in warnings(diff, top))
    lines += (Text(f"{label:<13}{fact}") for label, fact in facts(diff))
    names = [kernel["name"] for kernel in diff["kernels"]]
    name_width = min(max(console.width - _FIGURES_WIDTH, _LEAST_NAME_WIDTH), _MOST_NAME_WIDTH)
    labels = KernelLabels(partial(short_names, names), name_width)
    ascii_only = console.options.ascii_only
    for table in DiffTables(diff, top):
        lines += table_lines(table, console.width, labels, ascii_only, SEE_ALL, _row_style)
    for line in lines:
        console.print(line, soft_wrap=True)


def _row_style(row: tuple[Cell, ...]) -> str:
    return _STYLE_OF_STATUS.get(row[1].text, "")


def _write_markdown(diff: Diff, stream: TextIO, top: int) -> None:
    from gpufl.reporters.markdown import prose, table_blocks

    def words(text: str) -> str:
        return prose(text.replace(" -> ", " → "))

    blocks = ["# gpufl diff"]
    if gate := diff["gate"]:
        headline, reason = verdict(gate)
        blocks.append(f"**{headline}.** {prose(reason)}")
    if told := warnings(diff, top):
        blocks.append("\n".join(f"> - {words(warning)}" for warning in told))
    blocks.append("\n".join(f"- {label}: {words(fact)}" for label, fact in facts(diff)))
    for table in DiffTables(diff, top):
        blocks += table_blocks(table, more=SEE_ALL)
    stream.write("\n\n".join(blocks) + "\n")

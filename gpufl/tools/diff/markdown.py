"""A comparison as GitHub's Markdown, for a comment on a pull request."""

from __future__ import annotations

from typing import TextIO

from gpufl.reporters.markdown import prose, table_blocks
from gpufl.tools.diff.outline import MORE, DiffOutline, Entry


def write_diff_markdown(diff: Entry, stream: TextIO, top: int) -> None:
    """Shows the `top` rows of each table, or all of them if it is 0."""
    outline = DiffOutline(diff, top)
    blocks = ["# gpufl diff"]
    if verdict := outline.verdict():
        blocks.append(f"**{verdict[0]}.** {prose(verdict[1])}")
    if warnings := outline.warnings():
        blocks.append("\n".join(f"> - {_words(warning)}" for warning in warnings))
    blocks.append("\n".join(f"- {label}: {_words(fact)}" for label, fact in outline.facts()))
    for table in outline.tables():
        blocks.extend(table_blocks(table, more=MORE))
    stream.write("\n\n".join(blocks) + "\n")


def _words(text: str) -> str:
    return prose(text.replace(" -> ", " → "))

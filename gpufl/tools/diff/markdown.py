"""A comparison as GitHub's Markdown, for a comment on a pull request."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TextIO

from gpufl.reporters.markdown import code, prose
from gpufl.tools.diff.outline import MORE, DiffOutline, Entry, Section


def write_diff_markdown(diff: Entry, stream: TextIO, top: int) -> None:
    """Shows the `top` rows of each table, or all of them if it is 0."""
    outline = DiffOutline(diff, top)
    blocks = ["# gpufl diff"]
    if verdict := outline.verdict():
        blocks.append(f"**{verdict[0]}.** {prose(verdict[1])}")
    if warnings := outline.warnings():
        blocks.append("\n".join(f"> - {_words(warning)}" for warning in warnings))
    blocks.append("\n".join(f"- {label}: {_words(fact)}" for label, fact in outline.facts()))
    for section in outline.sections():
        blocks.extend(_section(section))
    stream.write("\n\n".join(blocks) + "\n")


def _words(text: str) -> str:
    return prose(text.replace(" -> ", " → "))


def _section(section: Section) -> Iterator[str]:
    yield f"## {section.title}"
    rows = [
        [heading.lstrip("<") for heading in section.headings],
        ["---" if heading.startswith("<") else "--:" for heading in section.headings],
    ]
    for name, *cells in section.rows:
        shown = (
            _words(cell) if heading.startswith("<") else cell.replace("->", "→")
            for heading, cell in zip(section.headings[1:], cells, strict=True)
        )
        rows.append([cell.replace("|", r"\|") for cell in (code(name), *shown)])
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if section.left_out:
        yield f"and {section.left_out:,} more: {MORE}"

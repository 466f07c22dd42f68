"""The report as GitHub's Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from gpufl.model import table as model
from gpufl.model.wording import printable
from gpufl.reporters import job_tables, listing_remarks, roofline, telemetry, work_tables
from gpufl.reporters.old_table import Column, Table, clip, percent, place, ratio, tabulate
from gpufl.reporters.outline import Outline, leading_stall
from gpufl.reporters.phrases import verdict_in_words
from gpufl.reporters.picks import Entry, heat, source_lines

_MORE = "add `--top 0` to see all"
_GAPS_SHOWN = 5
# A backslash does not stop GitHub from making links, mentions, emoji or formulas. A code span does.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@#]|:\S|www\.|\bGH-\d", re.IGNORECASE)
_WORD = re.compile(r"(?P<command>`gpufl [a-z0-9 -]+`[.,;:]*(?= |$))|[^ ]+")
_OPENS_BLOCK = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def code(text: str) -> str:
    text = printable(text) or " "
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padded = text.strip(" ") and (text[0] in "` " or text[-1] in "` ")
    return f"{fence} {text} {fence}" if padded else f"{fence}{text}{fence}"


def prose(text: str) -> str:
    """A sentence that may quote users' text. Words that could be read as markup become code."""
    return _OPENS_BLOCK.sub(r"\1\\", _WORD.sub(_word, printable(text).strip()))


def _word(match: re.Match[str]) -> str:
    word, stem = match[0], match[0].rstrip(".,;:")
    if match["command"] or not _MARKUP.search(stem):
        return word
    return code(stem) + word[len(stem) :]


def _cell_text(column: model.Column, cell: model.Cell) -> str:
    if column.is_figure or cell is model.UNMEASURED:
        return cell.text.replace("->", "→")
    text = clip(cell.text, 400)
    is_code = column.style in ("name", "path")
    return (code(text) if is_code else prose(text.replace(" -> ", " → "))).replace("|", r"\|")


def table_blocks(table: model.Table, level: str = "##", more: str = _MORE) -> Iterator[str]:
    """Yield the table's heading, rows and notes. `more` says how to see the rows left out."""
    yield f"{level} {prose(table.title)}"
    if table.lead:
        yield prose(table.lead)
    rows = [
        [column.heading for column in table.columns],
        ["--:" if column.is_figure else "---" for column in table.columns],
        *(list(map(_cell_text, table.columns, row)) for row in table.rows),
    ]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if table.left_out:
        yield f"and {table.left_out:,} more: {more}"
    yield from map(prose, table.notes)


def write_markdown(
    summary: Entry, listings: Sequence[Entry] | None, stream: TextIO, top: int
) -> None:
    """Shows the `top` rows of each table, or all of them if it is 0."""
    outline = Outline(summary)
    blocks = [*_heading(outline, top), *_xids(outline, top), *_findings(outline)]
    graphs = (summary["graphs"] or [])[: top or None]
    for table in (
        job_tables.unfinished(outline, top),
        job_tables.time(outline, top),
        work_tables.kernels(outline, top),
        work_tables.lines(outline, top),
        work_tables.ranges(outline, top),
        roofline.table(summary, top),
        work_tables.graphs(outline, top),
        *(
            table(outline, graph, top)
            for graph in graphs
            for table in (work_tables.graph_work, work_tables.nodes)
        ),
        job_tables.gaps(outline, top and min(top, _GAPS_SHOWN)),
        job_tables.transfers(outline, top),
        job_tables.host_calls(outline, top),
        job_tables.ranks(outline, top),
        telemetry.table(summary, top),
        job_tables.uncounted(outline, top),
        job_tables.processes(outline, top),
    ):
        blocks.extend(_table(table, "##"))
    for listing in listings or ():
        blocks.extend(_listing(outline, listing, top))
    stream.write("\n\n".join(blocks) + "\n")


def _heading(outline: Outline, top: int) -> Iterator[str]:
    summary = outline.summary
    yield "# gpufl report"
    yield f"**Capture {verdict_in_words(summary)}**"
    warnings = [prose(warning) for warning in outline.warnings()[: top or None]]
    if more := len(outline.warnings()) - len(warnings):
        warnings.append(f"and {more:,} more: {_MORE}")
    if warnings:
        yield "\n".join(f"> - {warning}" for warning in warnings)
    facts = [f"- Command: {code(outline.command)}"] if outline.command else []
    yield "\n".join([*facts, *(f"- {label}: {prose(text)}" for label, text in outline.facts())])


def _xids(outline: Outline, top: int) -> Iterator[str]:
    for xid in (outline.summary["xids"] or [])[: top or None]:
        yield f"## {prose(telemetry.xid_title(xid))}"
        facts = telemetry.xid_facts(outline.summary, xid, outline.short)
        yield "\n".join(f"- {label}: {prose(text)}" for label, text in facts)


def _findings(outline: Outline) -> Iterator[str]:
    if (findings := outline.summary["findings"]) is None:
        return
    yield "## Findings"
    if not findings:
        yield "Nothing stands out in what was measured."
    for rank, finding in enumerate(findings, 1):
        title = f"{rank}. **{prose(finding['title'])}**"
        title += f" in {code(outline.short(finding['kernel']))}" if finding["kernel"] else ""
        title += f" at {code(place(finding['location']))}" if finding["location"] else ""
        title += "" if finding["share"] is None else f" ({percent(finding['share'])} at stake)"
        advice = [f"Try: {prose(finding['advice'])}"] if finding["advice"] else []
        yield "\n    - ".join([title, prose(finding["evidence"]), *advice])


def _cell(column: Column, value: Any) -> str:
    text = column.word(value)
    if value is None or column.is_figure:
        return text
    return (prose(text) if column.kind == "text" else code(text)).replace("|", r"\|")


def _table(table: Table, level: str) -> Iterator[str]:
    if not table:
        return
    yield f"{level} {prose(table.title)}"
    rows = [
        [column.heading for column in table.columns],
        ["--:" if column.is_figure else "---" for column in table.columns],
        *(list(map(_cell, table.columns, row)) for row in table.rows),
    ]
    yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
    if table.left_out:
        yield f"and {table.left_out:,} more: {_MORE}"
    yield from map(prose, table.notes)


def _listing(outline: Outline, listing: Entry, top: int) -> Iterator[str]:
    yield f"## {code(outline.short(listing['name']))}"
    if listing["note"]:
        yield prose(listing["note"])
    counts = (
        ("Samples", "number", "samples"),
        ("Share", "percent", lambda row: ratio(row["samples"], listing["samples"])),
        ("Leading stall", "text", lambda row: leading_stall(row, least=1)),
        ("Executed", "number", "inst_executed"),
        ("Threads/warp", "decimal", work_tables.threads_per_warp),
    )
    remark = ("Remarks", "text", _Remarks(listing))
    lines = source_lines(listing)
    text = ("Source", "name", lambda line: line["text"] and clip(line["text"].strip()))
    yield from _hottest("Source", lines, top, ("Line", "name", place), *counts, text, remark)
    yield from _hottest(
        "SASS",
        listing["instructions"],
        top,
        ("Offset", "name", lambda each: f"{each['offset']:04x}"),
        *counts,
        ("Instruction", "name", "sass"),
        ("Line", "name", lambda each: each["file"] and place(each)),
        remark,
    )


class _Remarks:
    """Words the remarks on a listing's line or instruction."""

    def __init__(self, listing: Entry) -> None:
        self._by_offset = {each["offset"]: each for each in listing["instructions"]}
        by_heat = sorted(listing["instructions"], key=heat)
        self._hottest = {(each["file"], each["line"]): each for each in by_heat}

    def __call__(self, row: Entry) -> str | None:
        told = list(listing_remarks.excesses(row))
        if instruction := row if "offset" in row else self._hottest.get((row["file"], row["line"])):
            told += listing_remarks.waits(listing_remarks.awaited(instruction, self._by_offset))
            told += listing_remarks.inlined_at(instruction)
        return "; ".join(told) or None


def _hottest(title: str, rows: Sequence[Entry], top: int, *columns: Any) -> Iterator[str]:
    """The `top` rows that have the most samples or executions, in their own order."""
    heats = list(map(heat, rows))
    measured = [at for at in range(len(rows)) if any(heats[at])]
    kept = sorted(sorted(measured, key=heats.__getitem__, reverse=True)[: top or None])
    table = tabulate(title, [rows[at] for at in kept], 0, *columns)
    table.left_out = len(measured) - len(kept)
    return _table(table, "###")

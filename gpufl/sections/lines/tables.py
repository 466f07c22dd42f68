"""The table of the hottest source lines of all kernels."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.summary import Core, Kernel, Line
from gpufl.model.table import NAME, NUMBER, SHARE, TEXT, Column, LineLink, Table
from gpufl.model.wording import file_and_line, ratio
from gpufl.sections.kernels.stalls import FEW_SAMPLES, own_share
from gpufl.sections.report import Report


def tables(report: Report[Core]) -> Iterator[Table]:
    kernels = report.summary["kernels"]
    samples = sum(kernel["samples"] or 0 for kernel in kernels)

    def count(measured: Kernel | Line) -> int:
        return (measured["samples"] if samples else measured["inst_executed"]) or 0

    def weight(kernel: Kernel, measured: Kernel | Line) -> float:
        # A kernel is also sampled while it waits for the one before it, but executes nothing then.
        return count(measured) * (own_share(kernel) if samples else 1)

    whole = sum(weight(kernel, kernel) for kernel in kernels)
    every = [(kernel, line) for kernel in kernels for line in kernel["lines"] or () if count(line)]
    shown, left_out = report.first(sorted(every, key=lambda pair: -weight(*pair)))
    lines = [line for _, line in shown]
    links = (LineLink(kernel["name"], line["file"], line["line"]) for kernel, line in shown)
    columns = [
        Column("Line", NAME, (file_and_line(e["file"], e["line"]) for e in lines), links=links),
        Column("Share", SHARE, (ratio(weight(*pair), whole) for pair in shown)),
        Column("Samples", NUMBER, (line["samples"] for line in lines), repeated=True),
        Column("Leading stall", TEXT, (line["stall"] for line in lines), elastic=True),
        Column("Source", NAME, (" ".join((line["text"] or "").split()) or None for line in lines)),
        report.name_column("Kernel", [k["name"] for k, _ in shown], elastic=True, optional=True),
    ]
    notes = ["`gpufl report --kernel REGEX` shows a kernel's source and SASS."]
    if 0 < samples < FEW_SAMPLES:
        notes.insert(0, "There are too few samples to trust this order.")
    title = f"Hot lines, by {'PC samples' if samples else 'instructions executed'}"
    yield Table(title, columns, left_out, notes=notes)

"""The tables of SASS instruction counts, of memory accesses, and of kernels without counts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpufl.model.summary import Kernel
from gpufl.model.table import DECIMAL, NUMBER, TEXT, Cell, Column, Kind, Place, Table
from gpufl.model.wording import number, printable, ratio
from gpufl.sections.report import Report
from gpufl.sections.sass.types import Keys

# The headings of the metrics that have a twin ending in _ideal: the least that the accesses need.
MEMORY_METRICS = {
    "sectors_mem_global": "Global sectors",
    "l1tex_pipe_lsu_wavefronts_mem_shared": "Shared wavefronts",
}


def tables(report: Report[Keys]) -> Iterator[Table]:
    counted = (kernel for kernel in report.summary["kernels"] if kernel["inst_executed"])
    kernels = sorted(counted, key=lambda kernel: -(kernel["inst_executed"] or 0))
    metrics = list(kernels[0]["metrics"] or ()) if kernels else []
    paired = [name for name in MEMORY_METRICS if {name, f"{name}_ideal"} <= set(metrics)]
    yield _instructions(report, kernels)
    yield _memory_accesses(report, kernels, paired)
    for metric in metrics:
        if metric.removesuffix("_ideal") not in paired:
            yield _other_metric(report, kernels, metric)
    yield _uncounted(report)


def _count(kernel: Kernel, metric: str) -> int:
    return (kernel["metrics"] or {}).get(metric, 0)


def _launches_cell(kernel: Kernel) -> Cell:
    launches = kernel["sass_launches"]
    return Cell("unknown") if launches is None else NUMBER.cell(launches)


def _instructions(report: Report[Keys], kernels: Sequence[Kernel]) -> Table:
    shown, left_out = report.first(kernels)
    threads = (ratio(each["thread_inst_executed"], each["inst_executed"]) for each in shown)
    columns = [
        report.name_column("Kernel", [each["name"] for each in shown]),
        Column("Launches", Kind("figure", _launches_cell), shown, optional=True),
        Column("Warp instructions", NUMBER, (each["inst_executed"] for each in shown)),
        Column("Threads/warp", DECIMAL, threads),
    ]
    return Table("SASS instructions executed", columns, left_out, place=Place.DETAILS)


def _against_ideal_cell(counts: tuple[int, int]) -> Cell:
    count, ideal = counts
    if ideal:
        return Cell(f"{count:,} ({count / ideal:.1f}x)", count)
    return Cell(number(count or None), count or None)


def _memory_accesses(report: Report[Keys], kernels: Sequence[Kernel], metrics: list[str]) -> Table:
    """Rank the kernels by the accesses that they make beyond the ideal."""

    def against_ideal(kernel: Kernel, metric: str) -> tuple[int, int]:
        return _count(kernel, metric), _count(kernel, f"{metric}_ideal")

    def excess_and_total(kernel: Kernel) -> tuple[int, int]:
        pairs = [against_ideal(kernel, metric) for metric in metrics]
        return sum(count - ideal for count, ideal in pairs), sum(count for count, _ in pairs)

    accessing = (kernel for kernel in kernels if excess_and_total(kernel)[1])
    shown, left_out = report.first(sorted(accessing, key=excess_and_total, reverse=True))
    columns = [report.name_column("Kernel", [each["name"] for each in shown], elastic=True)]
    for metric in metrics:
        counts = (against_ideal(each, metric) for each in shown)
        columns.append(Column(MEMORY_METRICS[metric], Kind("figure", _against_ideal_cell), counts))
    title = "Memory accesses, and how many times the ideal"
    return Table(title, columns, left_out, place=Place.DETAILS)


def _other_metric(report: Report[Keys], kernels: Sequence[Kernel], metric: str) -> Table:
    shown, left_out = report.first(sorted(kernels, key=lambda each: -_count(each, metric)))
    columns = [
        report.name_column("Kernel", [each["name"] for each in shown]),
        Column("Count", NUMBER, (_count(each, metric) for each in shown)),
    ]
    return Table(f"SASS metric {printable(metric)}", columns, left_out, place=Place.DETAILS)


def _uncounted(report: Report[Keys]) -> Table:
    """List the kernels that lack counts. Those that the user left out come last."""
    every = report.summary["sass_uncounted"] or ()
    shown, left_out = report.first(sorted(every, key=lambda each: each["reason"] == "not_selected"))
    columns = [
        report.name_column("Kernel", [each["name"] for each in shown]),
        Column("Launches", NUMBER, (each["launches"] for each in shown)),
        Column("Why", TEXT, (each["reason"].replace("_", " ") for each in shown)),
    ]
    return Table("Ran without full SASS counts", columns, left_out, place=Place.DETAILS)

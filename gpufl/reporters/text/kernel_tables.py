"""The tables that have a row per kernel or per source line."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.model.verdict import counted
from gpufl.model.wording import duration, number, printable, share
from gpufl.reporters.job_tables import doubt
from gpufl.reporters.listing_remarks import location
from gpufl.reporters.phrases import waiting_in_words
from gpufl.reporters.picks import own_share, time_by_family
from gpufl.reporters.table_notes import kernel_notes
from gpufl.reporters.text.table import Column, Entry, Report, Table
from gpufl.sections.samples.totals import FEW_SAMPLES

_KERNEL = Column("Kernel", text=True)
_LIMITERS = {"registers": "regs", "shared_memory": "smem"}
# Each has a twin that ends in _ideal.
_MEMORY_METRICS = {
    "sectors_mem_global": "Global sectors",
    "l1tex_pipe_lsu_wavefronts_mem_shared": "Shared wavefronts",
}
_FAMILIES_SHOWN = 5


def _ranked(report: Report, present: str, weight: str) -> list[Entry]:
    kernels = (kernel for kernel in report.summary["kernels"] if kernel[present])
    return sorted(kernels, key=lambda kernel: -(kernel[weight] or 0))


def unfinished(report: Report) -> Iterator[Table]:
    shown, more = report.first(report.summary["unfinished"] or [])
    places = ("rank", "pid", "device", "stream")
    rows = [
        (
            report.name(each["name"]) + (f" ({note})" if (note := doubt(each)) else ""),
            *("-" if each[key] is None else str(each[key]) for key in places),
            number(each["queued_behind"]),
        )
        for each in shown
    ]
    columns = map(Column, ("Rank", "Process", "Device", "Stream", "Queued behind"))
    kernel = Column("Kernel", text=True, elastic=True)
    yield Table("Launched and not finished", (kernel, *columns), rows, more)


def _occupancy(kernel: Entry) -> str:
    if not (found := kernel["occupancy"]):
        return "-"
    limiter = "" if found["theoretical"] == 1 else found["limiter"]
    return f"{found['theoretical']:4.0%} {_LIMITERS.get(limiter, limiter)}"


def _families(kernels: list[Entry], whole: int, width: int) -> str | None:
    """A model spreads one cost over many kernels. Worth a line if the names place most of it."""
    times = time_by_family(kernels)
    if len(kernels) <= _FAMILIES_SHOWN or not 0 < whole < 2 * times.total():
        return None
    parts = [f"{name} {time / whole:.0%}" for name, time in times.most_common(_FAMILIES_SHOWN)]
    return _listed([f"By name: {parts[0]}", *parts[1:]], width)


def _listed(parts: list[str], room: int) -> str:
    """As many of the first as fit."""
    while len(parts) > 1 and len(", ".join(parts)) > room:
        parts = parts[:-1]
    return ", ".join(parts)


def times(report: Report) -> Iterator[Table]:
    kernels = _ranked(report, "launches", "own_ns")
    whole = sum(kernel["own_ns"] or 0 for kernel in kernels)
    launches = sum(kernel["launches"] for kernel in kernels)
    shown, more = report.first(kernels)
    rows = [
        (
            report.name(kernel["name"]),
            number(kernel["launches"]),
            duration(kernel["own_ns"]),
            share(kernel["own_ns"], whole),
            duration(kernel["own_median_ns"]),
            duration(kernel["own_p95_ns"]),
            _occupancy(kernel),
        )
        for kernel in shown
    ]
    columns = (
        _KERNEL,
        *map(Column, ("Launches", "Time", "Share")),
        *(Column(heading, optional=True) for heading in ("Median", "p95")),
        Column("Occupancy", text=True, optional=True),
    )
    title = f"Kernel time: {duration(whole)} in {counted(launches, 'launch')}"
    lead = _families(kernels, whole, report.width)
    yield Table(title, columns, rows, more, lead, kernel_notes(report.summary))


def hot_lines(report: Report) -> Iterator[Table]:
    kernels = report.summary["kernels"]
    samples = sum(kernel["samples"] or 0 for kernel in kernels)
    weight = "samples" if samples else "inst_executed"

    def weighed(kernel: Entry, counts: Entry) -> float:
        # Samples go on while a kernel waits for the one before it, and instructions do not.
        return float((counts[weight] or 0) * (own_share(kernel) if samples else 1))

    whole = sum(weighed(kernel, kernel) for kernel in kernels)
    lines = [(each, line) for each in kernels for line in each["lines"] or () if line[weight]]
    shown, more = report.first(sorted(lines, key=lambda each: -weighed(*each)))
    rows = [
        (
            location(line),
            share(weighed(kernel, line), whole),
            printable(line["stall"] or "-"),
            printable(" ".join((line["text"] or "").split())),
            report.name(kernel["name"]),
        )
        for kernel, line in shown
    ]
    columns = (
        Column("Line", text=True, elastic=True),
        Column("Share"),
        Column("Leading stall", text=True, elastic=True),
        Column("Source", text=True, elastic=True),
        Column("Kernel", text=True, elastic=True, optional=True),
    )
    title = f"Hot lines, by {'PC samples' if weight == 'samples' else 'instructions executed'}"
    notes = ["`gpufl report --kernel REGEX` shows a kernel's source and SASS."] if rows else []
    if rows and weight == "samples" and samples < FEW_SAMPLES:
        notes.insert(0, "There are too few samples to trust this order.")
    yield Table(title, columns, rows, more, notes=notes)


def _leading_stalls(kernel: Entry, room: int) -> str:
    if kernel["samples"] < FEW_SAMPLES:
        return "too few samples"
    if waiting := waiting_in_words(kernel):
        return waiting
    shares = [(stall, count / kernel["samples"]) for stall, count in kernel["stalls"].items()]
    leading = [shares[0], *(each for each in shares[1:3] if each[1] >= 0.1)]
    return _listed([f"{printable(stall)} {part:.0%}" for stall, part in leading], room)


def stalls(report: Report) -> Iterator[Table]:
    if not (sampling := report.summary["sampling"]):
        return
    shown, more = report.first(_ranked(report, "samples", "samples"))
    known = [(report.name(kernel["name"]), number(kernel["samples"])) for kernel in shown]
    room = report.width - 4 - sum(max(7, *map(len, cells)) for cells in zip(*known, strict=True))
    rows = [
        (*cells, _leading_stalls(kernel, room)) for cells, kernel in zip(known, shown, strict=True)
    ]
    title = (
        f"PC samples: {sampling['total']:,} ({sampling['dropped'] + sampling['lost']:,} lost, "
        f"{sampling['non_user']:,} outside user code)"
    )
    columns = (_KERNEL, Column("Samples"), Column("Warp states", text=True, elastic=True))
    yield Table(title, columns, rows, more)


def instructions(report: Report) -> Iterator[Table]:
    kernels = _ranked(report, "inst_executed", "inst_executed")
    shown, more = report.first(kernels)
    rows = [
        (
            report.name(kernel["name"]),
            "unknown" if kernel["sass_launches"] is None else number(kernel["sass_launches"]),
            number(kernel["inst_executed"]),
            f"{kernel['thread_inst_executed'] / kernel['inst_executed']:.1f}",
        )
        for kernel in shown
    ]
    columns = (
        _KERNEL,
        Column("Launches", optional=True),
        *map(Column, ("Warp instructions", "Threads/warp")),
    )
    yield Table("SASS instructions executed", columns, rows, more)
    metrics = list(kernels[0]["metrics"]) if kernels else []
    paired = [name for name in _MEMORY_METRICS if {name, f"{name}_ideal"} <= set(metrics)]
    yield _memory(report, kernels, paired)
    for metric in metrics:
        if metric.removesuffix("_ideal") not in paired:
            shown, more = report.first(sorted(kernels, key=lambda each: -each["metrics"][metric]))
            counts = [
                (report.name(each["name"]), number(each["metrics"][metric])) for each in shown
            ]
            yield Table(
                f"SASS metric {printable(metric)}", (_KERNEL, Column("Count")), counts, more
            )


def _memory(report: Report, kernels: list[Entry], metrics: list[str]) -> Table:
    def pairs(kernel: Entry) -> list[tuple[int, int]]:
        return [(kernel["metrics"][name], kernel["metrics"][f"{name}_ideal"]) for name in metrics]

    def cell(count: int, ideal: int) -> str:
        return f"{count:,} ({count / ideal:.1f}x)" if ideal else number(count or None)

    def waste(kernel: Entry) -> tuple[int, int]:
        counts = pairs(kernel)
        return sum(count - ideal for count, ideal in counts), sum(count for count, _ in counts)

    used = [kernel for kernel in kernels if waste(kernel)[1]]
    shown, more = report.first(sorted(used, key=waste, reverse=True))
    rows = [(report.name(each["name"]), *(cell(*pair) for pair in pairs(each))) for each in shown]
    columns = (
        Column("Kernel", text=True, elastic=True),
        *(Column(_MEMORY_METRICS[name]) for name in metrics),
    )
    return Table("Memory accesses, and how many times the ideal", columns, rows, more)


def uncounted(report: Report) -> Iterator[Table]:
    # Those that the user left out come last.
    kernels = report.summary["sass_uncounted"] or ()
    shown, more = report.first(sorted(kernels, key=lambda each: each["reason"] == "not_selected"))
    rows = [
        (report.name(each["name"]), number(each["launches"]), each["reason"].replace("_", " "))
        for each in shown
    ]
    columns = (_KERNEL, Column("Launches"), Column("Why", text=True))
    yield Table("Ran without full SASS counts", columns, rows, more)

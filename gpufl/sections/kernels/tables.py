"""The table of the kernels' times."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gpufl.model.names.short_names import cut
from gpufl.model.summary import Core, Kernel, Occupancy
from gpufl.model.table import (
    COMPACT,
    DECIMAL,
    DURATION,
    NUMBER,
    SHARE,
    TEXT,
    Cell,
    Column,
    Kind,
    Place,
    Table,
)
from gpufl.model.verdict import counted
from gpufl.model.wording import duration, ratio
from gpufl.sections.kernels.stalls import leading_stalls
from gpufl.sections.report import Report

# Waits below this share of the kernels' own time go unmentioned, because neighbours in any stream
# can overlap by a tick of the timer.
NOTICEABLE_WAIT = 0.01
WAITING = "waiting for an earlier kernel of the same stream (dependent launch)"

_FAMILIES_SHOWN = 5
_SHORT_LIMITERS = {"registers": "regs", "shared_memory": "smem"}


def tables(report: Report[Core]) -> Iterator[Table]:
    launched = [kernel for kernel in report.summary["kernels"] if kernel["launches"]]
    yield kernel_table(report, *report.first(launched))


def kernel_table(report: Report[Core], shown: Sequence[Kernel], left_out: int) -> Table:
    kernels = report.summary["kernels"]
    whole, families = kernel_ns(kernels), by_family(kernels)
    threads = (ratio(k["thread_inst_executed"], k["inst_executed"]) for k in shown)
    columns = [
        report.name_column("Kernel", [k["name"] for k in shown]),
        Column("Launches", NUMBER, (k["launches"] for k in shown)),
        Column("Time", DURATION, (k["own_ns"] for k in shown)),
        Column("Share", SHARE, (ratio(k["own_ns"], whole) for k in shown)),
        Column("Median", DURATION, (k["own_median_ns"] for k in shown), optional=True),
        Column("p95", DURATION, (k["own_p95_ns"] for k in shown), optional=True),
        Column("Occupancy", _OCCUPANCY, (k["occupancy"] for k in shown), optional=True),
        Column("Samples", NUMBER, (k["samples"] for k in shown), repeated=True),
        Column("Leading stall", TEXT, (leading_stalls(k, most=1) for k in shown), repeated=True),
        Column("Instructions", COMPACT, (k["inst_executed"] for k in shown), repeated=True),
        Column("Threads/warp", DECIMAL, threads, repeated=True),
    ]
    total = time_in_words(kernels)
    return Table(
        f"Kernel time: {total}" if total else "Kernels",
        columns,
        left_out,
        lead=families and f"By name: {families}",
        notes=list(_waits(kernels)),
        place=Place.FIRST_SCREEN,
        brief=True,
    )


def kernel_ns(kernels: Sequence[Kernel]) -> int:
    return sum(kernel["own_ns"] or 0 for kernel in kernels)


def time_in_words(kernels: Sequence[Kernel]) -> str | None:
    launches = sum(kernel["launches"] or 0 for kernel in kernels)
    return f"{duration(kernel_ns(kernels))} in {counted(launches, 'launch')}" if launches else None


def by_family(kernels: Sequence[Kernel]) -> str | None:
    """Return the largest families' shares of the time, if the names place most of it.

    A model spreads one cost, such as its matrix products, over many kernels.
    """
    times: Counter[str] = Counter()
    for kernel in kernels:
        if kernel["family"] and kernel["own_ns"]:
            times[kernel["family"]] += kernel["own_ns"]
    whole, launched = kernel_ns(kernels), sum(bool(kernel["launches"]) for kernel in kernels)
    if launched <= _FAMILIES_SHOWN or not 0 < whole < 2 * times.total():
        return None
    return ", ".join(f"{name} {ns / whole:.0%}" for name, ns in times.most_common(_FAMILIES_SHOWN))


def _occupancy_cell(occupancy: Occupancy) -> Cell:
    share = f"{occupancy['theoretical']:4.0%}"  # padded, so that the column's figures line up
    if occupancy["theoretical"] == 1:
        return Cell(share)
    limiter = occupancy["limiter"]
    short = _SHORT_LIMITERS.get(limiter, limiter)
    return Cell(f"{share} {limiter.replace('_', ' ')}", short=f"{share} {short}")


_OCCUPANCY = Kind("text", _occupancy_cell)


def _waits(kernels: Sequence[Kernel]) -> Iterator[str]:
    """Say why the kernels' times are less than their durations, if the difference shows."""
    waits = {k["short_name"]: k["total_ns"] - (k["own_ns"] or 0) for k in kernels if k["total_ns"]}
    if (waited_ns := sum(waits.values())) > max(NOTICEABLE_WAIT * kernel_ns(kernels), 0):
        most = cut(max(waits, key=waits.__getitem__), 60)
        yield f"Times leave out {duration(waited_ns)} of {WAITING}, most in {most}."

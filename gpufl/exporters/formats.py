"""The formats that `gpufl export` writes.

A format is a function that turns an Export into a Plan, and one entry in FORMATS.
The command line reads this module when it starts, so it imports none of the writers.
"""

from __future__ import annotations

from typing import NamedTuple

TABLES = (
    "kernels",
    "memcpys",
    "memsets",
    "host_calls",
    "ranges",
    "frames",
    "pc_samples",
    "sass",
    "processes",
)
# A capture that has nothing for these gets no such files.
NVTX_TABLES, TELEMETRY_TABLES = ("marks", "payloads"), ("telemetry", "xids")
OPTIONAL_TABLES = (
    *NVTX_TABLES,
    "host_samples",
    "collectives",
    "counters",
    "unmeasured",
    "pauses",
    "allocations",
)
ALL_TABLES = (*TABLES, *OPTIONAL_TABLES, *TELEMETRY_TABLES)


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]  # Any of them chooses the format. Messages name the first.
    planner: str  # The function that plans its files, as pkgutil.resolve_name() takes it.
    by_table: bool = False  # It has a file for each table, and takes --table.
    by_rank: bool = False  # It takes --per-rank.
    binary: bool = False  # It must not be written to a terminal.
    compressed: bool = False  # It compresses its own contents, and so takes no --gzip.
    is_trace: bool = False  # Its planner needs the outlines of the processes.


FORMATS = {
    each.name: each
    for each in (
        Format(
            "perfetto",
            (".pftrace", ".perfetto-trace", ".perfetto"),
            "gpufl.exporters.traces.perfetto:plan",
            is_trace=True,
            binary=True,
        ),
        Format(
            "chrome", (".json",), "gpufl.exporters.traces.chrome:plan", by_rank=True, is_trace=True
        ),
        Format(
            "parquet",
            (".parquet", ".pq"),
            "gpufl.exporters.table_files:plan_parquet",
            by_table=True,
            binary=True,
            compressed=True,
        ),
        Format("csv", (".csv",), "gpufl.exporters.table_files:plan_csv", by_table=True),
        Format("collapsed", (".folded", ".collapsed"), "gpufl.exporters.collapsed:plan"),
    )
}

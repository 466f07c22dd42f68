"""The files of each format: their names, their writers, and what is to be said about them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO

from gpufl.engine.launches import WORK_TABLES, recorded
from gpufl.engine.selection import SelectedCapture
from gpufl.exporters import tables
from gpufl.exporters.chrome import ChromeWriter
from gpufl.exporters.perfetto import write_perfetto
from gpufl.exporters.provenance import Provenance
from gpufl.exporters.trace import Trace
from gpufl.exporters.whole_rows import WholeRows
from gpufl.model.selection import spell_ranks
from gpufl.model.verdict import counted, some_names

Files = dict[str, Callable[[BinaryIO], None]]  # writers, by file name
_PASS_OF_TABLE = {"pc_samples": "pcsampling", "sass": "sass"}


def perfetto_files(view: SelectedCapture, about: Provenance) -> Files:
    return {"trace.pftrace": partial(write_perfetto, _trace(view, about), about)}


def chrome_files(view: SelectedCapture, about: Provenance, per_rank: bool) -> Files:
    trace = _trace(view, about)
    writer = ChromeWriter(trace, about)
    if per_rank:
        # Holistic Trace Analysis fails on a file that has only telemetry.
        shown = sorted({track.process for track in trace.tracks})
        return {
            f"rank-{rank}.json": partial(writer.write, processes, rank)
            for rank, processes in _by_rank(shown, view, about).items()
        }
    ranks = {about.processes[index]["rank"] for index in trace.processes}
    rank = (ranks.pop() or 0) if len(ranks) == 1 else None
    return {"trace.json": partial(writer.write, trace.processes, rank)}


def telemetry_tables(view: SelectedCapture) -> list[str]:
    """Those worth a file. Every launch listens for Xids, and nearly none hears one."""
    tracks = view.whole.tracks
    if any(len(track.time_ns) for track in tracks):
        return ["telemetry", "xids"]
    return ["xids"] if any(track.xids for track in tracks) else []


def table_files(
    view: SelectedCapture, about: Provenance, names: Sequence[str], suffix: str
) -> Files:
    if unmeasured := [name for name in names if not _was_measured(name, view, about)]:
        about.notes.append(f"Not recorded, and so empty: {', '.join(unmeasured)}.")
    write_table = tables.write_csv if suffix == "csv" else tables.write_parquet
    rows = WholeRows(view)

    def write(name: str, stream: BinaryIO) -> None:
        write_table(tables.table_named(name, rows, about), about, stream)

    return {f"{name}.{suffix}": partial(write, name) for name in names}


def _was_measured(table: str, view: SelectedCapture, about: Provenance) -> bool:
    if table in ("host_calls", "ranges"):
        return bool(recorded(view, table).any() or view.table(table).num_rows)
    if table == "telemetry":
        return table in telemetry_tables(view)
    if table == "xids":
        return any(track.gpu.hears_xids for track in view.whole.tracks)
    return table == "processes" or _PASS_OF_TABLE.get(table, "kernel") in about.measured


def _trace(view: SelectedCapture, about: Provenance) -> Trace:
    # A range around the whole program would make the selected period a speck.
    trace = Trace(WholeRows(view, clipped=["ranges"]))
    if "kernel" not in about.measured:
        about.warnings.append(
            "The trace is empty: only the kernel pass has times, and this capture has nothing of "
            "it. Capture with --pass kernel or --pass all."
        )
    elif not trace.processes:
        about.warnings.append("The trace is empty.")
    elif not _was_measured("host_calls", view, about):
        about.notes.append("The capture has no host calls, so the trace has no arrows.")
    if untimed := sum(view.table(name)["end_ns"].null_count for name in WORK_TABLES):
        about.notes.append(
            f'Work without times is marked on the tracks named "unfinished" ({untimed:,} in all).'
        )
    return trace


def _by_rank(shown: list[int], view: SelectedCapture, about: Provenance) -> dict[int, list[int]]:
    """A process without a rank gets a number that no rank has, since readers need one."""
    members: dict[int, list[int]] = {}
    unranked: list[int] = []
    for index in shown:
        rank = about.processes[index]["rank"]
        (unranked if rank is None else members.setdefault(rank, [])).append(index)
    known = [process["rank"] for process in about.processes]
    selected = {rank for rank, kept in zip(known, view.processes, strict=False) if kept}
    if idle := selected - {None, *members}:
        about.warnings.append(f"No file for rank {spell_ranks(idle)}: it has nothing to show.")
    if shared := [rank for rank, processes in members.items() if len(processes) > 1]:
        about.warnings.append(
            f"Several processes share the file of rank {spell_ranks(shared)}. Their correlation "
            "ids repeat, so tools that join by them can confuse launches."
        )
    first = max((rank + 1 for rank in known if rank is not None), default=0)
    numbered = dict(enumerate(unranked, first))
    if len(shown) > 1 and numbered:
        told = (f"pid {about.processes[index]['pid']} as {at}" for at, index in numbered.items())
        about.notes.append(
            f"Numbered {counted(len(numbered), 'process')} without a rank: {some_names(told)}."
        )
    members |= {number: [index] for number, index in numbered.items()}
    return dict(sorted(members.items())) or {min(selected - {None}, default=0): []}

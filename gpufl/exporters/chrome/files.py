"""Plans a Chrome trace as one file, or as a file for each rank."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import partial
from itertools import compress
from pathlib import Path

from gpufl.exporters.chrome.writer import ChromeWriter
from gpufl.exporters.export import Export, Plan, Writer, first_line, plain_files
from gpufl.exporters.trace.layout import lay_out_trace
from gpufl.model.selection import spell_ranks
from gpufl.model.verdict import counted, some_names

_RANK_NAME = re.compile(r"rank-\d+\.json(?:\.gz)?")
_RANK_HEAD = re.compile(
    rb'\{"schemaVersion": 1,"distributedInfo": \{.*,"baseTimeNanoseconds": (\d+),\n'
)


def plan(export: Export) -> Plan:
    trace, about = lay_out_trace(export), export.about
    writer = ChromeWriter(trace, about)
    if not export.per_rank:
        ranks = {about.processes[index]["rank"] for index in trace.processes}
        rank = (ranks.pop() or 0) if len(ranks) == 1 else None
        return Plan({"trace.json": partial(writer.write, trace.processes, rank)})
    # Holistic Trace Analysis fails on a file that has only telemetry.
    shown = sorted({track.process for track in trace.tracks})
    files: dict[str, Writer] = {
        f"rank-{rank}.json": partial(writer.write, processes, rank)
        for rank, processes in _by_rank(shown, export).items()
    }
    return Plan(files, partial(_outdated_ranks, about.origin_ns))


def _by_rank(shown: list[int], export: Export) -> dict[int, list[int]]:
    """Return each file's processes. Readers need a rank, so a process without one gets a spare."""
    view, about = export.view, export.about
    members: dict[int, list[int]] = {}
    unranked: list[int] = []
    for index in shown:
        rank = about.processes[index]["rank"]
        (unranked if rank is None else members.setdefault(rank, [])).append(index)
    known = [process["rank"] for process in about.processes]
    selected = {rank for rank in compress(known, view.processes) if rank is not None}
    if idle := selected - members.keys():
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
    return dict(sorted(members.items())) or {min(selected, default=0): []}


def _outdated_ranks(origin_ns: int, folder: Path, written: Collection[str]) -> list[Path]:
    """Return the other files of each earlier export in which the `written` names replace a rank.

    A job can be exported a few ranks at a time, so the other ranks of this capture stay, and so
    does a capture that has no rank in common with it. A capture is known by its time 0.
    """
    paths = plain_files(path for path in folder.glob("rank-*") if _RANK_NAME.fullmatch(path.name))
    heads = {path: _RANK_HEAD.fullmatch(first_line(path)) for path in paths}
    origins = {path: int(head[1]) for path, head in heads.items() if head}
    ranks = {name.removesuffix(".gz") for name in written}
    replaced = {path for path in origins if path.name.removesuffix(".gz") in ranks}
    earlier = {origins[path] for path in replaced} - {origin_ns}
    return [
        path
        for path, origin in origins.items()
        if path.name not in written and (path in replaced or origin in earlier)
    ]

"""The totals of each rank of a distributed job, and which rank the others wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpufl.engine.process_view import ProcessView
from gpufl.model.finding import Finding
from gpufl.model.summary import Process
from gpufl.sections.ranks import tables
from gpufl.sections.ranks.collectives import (
    Member,
    find_collectives,
    match_collectives,
    straggler_finding,
)
from gpufl.sections.ranks.types import Keys as Keys
from gpufl.sections.ranks.types import Rank
from gpufl.sections.section import Context, Section


class Ranks(Section[Keys]):
    needs_pass, detailed = None, False
    position = 10
    tables = staticmethod(tables.tables)

    def __init__(self) -> None:
        self._members: list[Member] = []

    def add_process(self, context: Context, process: ProcessView) -> None:
        rank = context.rank(process)
        if context.details and context.several_ranks and rank is not None:
            self._members += filter(None, [find_collectives(process, rank)])

    def summarize(self, context: Context, summary: Keys) -> None:
        by_rank = defaultdict(list)
        for index, process in enumerate(summary["processes"]):
            if process["rank"] is not None and context.selects(process):
                by_rank[process["rank"]].append(index)
        summary["ranks"] = [
            _sum(rank, indices, summary["processes"]) for rank, indices in sorted(by_rank.items())
        ]
        summary["collectives"] = match_collectives(self._members)

    def findings(self, context: Context, summary: Keys) -> Iterable[Finding]:
        return filter(None, [straggler_finding(summary["collectives"], context.working_ns)])


def _sum(rank: int, indices: list[int], every_process: Sequence[Process]) -> Rank:
    processes = [every_process[index] for index in indices]

    def total(amounts: Iterable[int | None]) -> int | None:
        known = [amount for amount in amounts if amount is not None]
        return sum(known) if known else None

    return {
        "rank": rank,
        "processes": indices,
        "hosts": sorted({each["host"] for each in processes if each["host"]}),
        "launches": total(each["launches"] for each in processes),
        "total_ns": total(each["total_ns"] for each in processes),
        "own_ns": total(each["own_ns"] for each in processes),
        "samples": total(each["samples"] for each in processes),
        "dropped": total(each["dropped"] for each in processes),
        "stopped_early": any(each["stopped_early"] for each in processes),
        "end": "clean" if all(each["end"] == "clean" for each in processes) else "unfinished",
    }

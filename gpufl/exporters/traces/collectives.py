"""The arguments that PyTorch's profiler gives the events of NCCL's operations."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gpufl.engine.collectives.communicators import Communicators
from gpufl.engine.collectives.operations import NO_KERNEL, Kind, Operations, find_operations
from gpufl.engine.process_view import ProcessView
from gpufl.exporters.traces.labels import Arguments, Value
from gpufl.model.arrays import Array, expand_ranges, search_sorted, split
from gpufl.model.blocks import looked_up, rows_where

GROUP_NAME = "Process Group Name"
# PyTorch's names for one operation, and for several in one kernel. Others have gpufl's name.
_TORCH_NAMES = {
    "all_reduce": ("allreduce", "allreduce_coalesced"),
    "all_gather": ("_allgather_base", "allgather_into_tensor_coalesced"),
    "reduce_scatter": ("_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
}
# A kernel's name gives these types exactly. It does not tell signed integers from unsigned ones.
_TYPE_IN_NAME = re.compile(r"_(f16|bf16|f32|f64)_")
_TYPES = {"f16": ("Half", 2), "bf16": ("BFloat16", 2), "f32": ("Float", 4), "f64": ("Double", 8)}
_MOST_LISTED_RANKS = 30  # PyTorch cuts the list here too.


def groups_of(communicators: Communicators, processes: Sequence[int]) -> dict[str, object]:
    """Return what `distributedInfo` says about the communicators of those processes."""
    groups = [
        {"pg_name": name, "pg_size": each.ranks, "ranks": communicators.members(name)}
        for name, each in list(communicators.by_id.items())
        if any(process in each.places for process in processes)
    ]
    return {"backend": "nccl", "pg_count": len(groups), "pg_config": groups} if groups else {}


class CollectiveArguments:
    """The arguments of one process's kernels. An operation without one gives them to its range."""

    def __init__(self, process: ProcessView, communicators: Communicators) -> None:
        self._process, self._communicators = process, communicators
        self._operations = found = find_operations(process)
        # For each table, the operations in order of their rows in it, and those rows.
        self._by_row: dict[str, tuple[Array, Array]] = {}
        if found:
            for table, row in (("kernels", found.kernel), ("ranges", _ranges(process, found))):
                order = np.flatnonzero(row >= 0)
                order = order[np.argsort(row[order], kind="stable")]
                self._by_row[table] = order, row[order]
            self._symbols = found.symbols(process)

    def of(self, table: str, rows: Array) -> tuple[Array, list[Arguments], Array]:
        """Return which of these rows have arguments, the distinct ones, and each's among those."""
        if table not in self._by_row or not (found := self._operations):
            return rows[:0], [], rows[:0]
        order, known = self._by_row[table]
        first, stop = search_sorted(known, rows), search_sorted(known, rows, "right")
        some = np.flatnonzero(first < stop)
        own = order[expand_ranges(first[some], stop[some])]
        pairs = list(zip(found.kind[own].tolist(), found.bytes[own].tolist(), strict=True))
        edges = pairwise([0, *np.cumsum((stop - first)[some]).tolist()])
        numbers: dict[tuple[int, tuple[tuple[int, int], ...]], int] = {}
        index = [
            numbers.setdefault((symbol, tuple(pairs[begin:end])), len(numbers))
            for symbol, (begin, end) in zip(
                self._symbols[order[first[some]]].tolist(), edges, strict=True
            )
        ]
        distinct = [
            self._arguments(
                [(found.kinds[kind], size) for kind, size in operations],
                self._process.whole.names[symbol] if symbol >= 0 else "",
            )
            for symbol, operations in numbers
        ]
        return some, distinct, np.array(index, np.intp)

    def _arguments(self, own: list[tuple[Kind, int]], kernel: str) -> Arguments:
        kind, is_mixed = own[0][0], len({each.operation for each, _ in own}) > 1
        name = _TORCH_NAMES.get(kind.operation, [kind.operation] * 2)[len(own) > 1]
        if kind.operation == "all_to_allv" and kind.peer:
            name = "all_to_all"
        if any(size < 0 for _, size in own):
            return {"Collective name": name} if kind.operation in _TORCH_NAMES else {}
        ranks = self._communicators.size(kind.communicator, self._process.index)
        members = self._communicators.members(kind.communicator)
        found: dict[str, Value | None] = {
            "Collective name": "coalesced" if is_mixed else name,
            "Group size": ranks,
            GROUP_NAME: kind.communicator or None,
            "Process Group Ranks": _listed(members) if members else None,
        }
        if len(own) == 1 and kind.operation in ("send", "recv"):
            found["Dst Rank" if kind.operation == "send" else "Src Rank"] = kind.peer
        buffers = [_buffers(each, size, ranks) for each, size in own]
        if None in buffers:
            return found
        sent, received = map(sum, zip(*filter(None, buffers), strict=True))
        # NCCL's ranges give no type, and it moves all that it does not reduce as bytes.
        typed = _TYPE_IN_NAME.search(kernel) if len(own) == 1 else None
        dtype, width = _TYPES[typed[1]] if typed else ("Byte", 1)
        counts = {"In msg nelems": sent // width, "Out msg nelems": received // width}
        return {**found, **counts, "dtype": dtype, "In split size": "[]", "Out split size": "[]"}


def _buffers(kind: Kind, size: int, ranks: int | None) -> tuple[int, int] | None:
    """Return the bytes of an operation's input and of its output, if both are known."""
    if kind.operation == "all_to_allv" and not kind.peer:
        return None  # The parts differ in size, and what was received is not recorded.
    if (parts := kind.parts(ranks)) is None:
        return None
    whole = parts * size
    return (
        0 if kind.operation == "recv" else size if "gather" in kind.operation else whole,
        0 if kind.operation == "send" else size if "scatter" in kind.operation else whole,
    )


def _listed(ranks: list[int]) -> str:
    if len(ranks) <= _MOST_LISTED_RANKS:
        return str(ranks)
    return f"{str(ranks[: _MOST_LISTED_RANKS - 1])[:-1]}, ..., {ranks[-1]}]"


def _ranges(process: ProcessView, operations: Operations) -> Array:
    """Return the range in which NCCL took up each operation that has no kernel, or else -1."""
    ranges, calls = process.ranges, process.rows["collectives"]
    found = np.full(len(operations), -1)
    idle = np.flatnonzero(operations.kernel == NO_KERNEL)
    is_nccl = process.templates_where("ranges", "domain", "NCCL".__eq__)
    for thread, own in split(calls.values("thread", operations.call[idle])):
        is_own = looked_up(is_nccl & (ranges.shared("thread") == thread), ranges.template)
        rows = np.asarray(rows_where(is_own.__getitem__, len(ranges)))
        rows = rows[np.argsort(ranges.start[rows], kind="stable")]
        # The library notes the operations just before it opens that range.
        following = np.searchsorted(ranges.start[rows], calls.start[operations.call[idle[own]]])
        found[idle[own]] = np.append(rows, -1)[following]
    return found

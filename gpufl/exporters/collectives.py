"""NCCL's operations as a table, and as the arguments that PyTorch's profiler gives their events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from gpufl.engine.collectives.communicators import Communicators
from gpufl.engine.collectives.operations import NO_KERNEL, Kind, Operations, find_operations
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture
from gpufl.engine.steps.types import NO_STEP
from gpufl.engine.timeline.events import Events
from gpufl.format.arrow_tables import TEXT
from gpufl.model.arrays import Array, run_starts, split

_TABLE = pa.schema(
    {
        **dict.fromkeys(("operation", "communicator"), TEXT),
        **dict.fromkeys(("ranks", "rank", "peer", "sequence", "bytes"), pa.int64()),
        **dict.fromkeys(("called_ns", "start_ns", "end_ns", "correlation_id"), pa.int64()),
        "step": pa.int32(),
        **dict.fromkeys(("file", "function"), TEXT),
        **dict.fromkeys(("line", "pid", "process"), pa.int32()),
    }
)
_WITH_PEER = ("send", "recv", "broadcast", "reduce", "gather", "scatter")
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

_Arguments = dict[str, str | int | None]
_ARGUMENTS = pa.schema(
    {
        **dict.fromkeys(("Collective name", "dtype"), pa.string()),
        **dict.fromkeys(("In msg nelems", "Out msg nelems", "Group size"), pa.int64()),
        **dict.fromkeys(("In split size", "Out split size"), pa.string()),
        **dict.fromkeys(("Process Group Name", "Process Group Ranks"), pa.string()),
        **dict.fromkeys(("Src Rank", "Dst Rank", "External id"), pa.int64()),
    }
)


def collectives_table(processes: Iterable[ProcessView], communicators: Communicators) -> pa.Table:
    """Return a row for each selected operation, with the times of its kernel."""
    parts = [_TABLE.empty_table()]
    for process in processes:
        if operations := find_operations(process):
            parts.append(_table_of(process, operations, communicators))
    return pa.concat_tables(parts)


def _table_of(process: ProcessView, found: Operations, communicators: Communicators) -> pa.Table:
    kernels, calls, stacks = process.rows["kernels"], process.rows["collectives"], process.stacks
    launched, called = found.kernel != NO_KERNEL, found.call >= 0
    at, call = found.kernel[launched], found.call[called]
    start, end, launch, called_ns, step = np.zeros((5, len(found)), np.int64)
    start[launched], end[launched] = kernels.times(at)
    launch[launched], called_ns[called] = kernels.values("correlation_id", at), calls.start[call]
    step[called] = process.steps_of("collectives", call)
    step[launched] = process.steps_of("kernels", at)
    line = stacks.user_line[found.frames(process)]

    def of_kinds(values: Sequence[str | int | None]) -> pa.Array:
        return pa.array(values).take(found.kind)

    def nullable(values: Array, null: int = 0) -> pa.Array:
        return pa.array(values, mask=values == null)

    kinds = found.kinds
    sizes = [communicators.size(each.communicator, process.index) for each in kinds]
    parts = np.array([each.parts(size) or 0 for each, size in zip(kinds, sizes, strict=True)])
    used = (communicators.by_id[each.communicator] for each in kinds)
    places = [None if each.is_inferred else each.places.get(process.index) for each in used]
    columns = [
        of_kinds([each.name for each in kinds]),
        of_kinds([each.communicator or None for each in kinds]),
        of_kinds(sizes),
        of_kinds(places),
        of_kinds([each.peer if each.operation in _WITH_PEER else None for each in kinds]),
        nullable(found.sequence),
        pa.array(
            found.bytes * parts[found.kind], mask=(found.bytes < 0) | (parts[found.kind] == 0)
        ),
        *map(nullable, (called_ns, start, end, launch)),
        nullable(step, NO_STEP),
        *(pa.array(stacks.texts).take(nullable(each[line])) for each in (stacks.file, stacks.name)),
        nullable(stacks.line[line]),
        np.full(len(found), process.file.metadata.pid, np.int32),
        np.full(len(found), process.index, np.int32),
    ]
    typed = (
        pa.array(column).cast(pa.string()).dictionary_encode()
        if field.type == TEXT
        else pa.array(column).cast(field.type)
        for column, field in zip(columns, _TABLE, strict=True)
    )
    return pa.table(list(typed), schema=_TABLE).filter(found.selected(process))


class CollectiveArguments:
    """The arguments of NCCL's kernels. An operation without a kernel gives them to its range."""

    def __init__(self, view: SelectedCapture) -> None:
        self.communicators = Communicators(view.whole)
        self._distinct: list[_Arguments] = []
        # For each table, its events that have arguments, and each one's index into those above.
        found: dict[str, list[Array]] = {"kernels": [], "ranges": []}
        earlier = dict.fromkeys(found, 0)
        for process in view.each_process():
            operations = find_operations(process)
            for table, parts in found.items():
                selected = process.selected_mask(table)
                if operations:
                    row = operations.kernel if table == "kernels" else _ranges(process, operations)
                    at = np.flatnonzero(np.append(selected, False)[row])
                    first, index = self._describe(process, operations, at, row[at])
                    event = earlier[table] + np.cumsum(selected)[row[at[first]]] - 1
                    parts.append(np.array([event, index])[:, np.argsort(event)])
                earlier[table] += int(np.count_nonzero(selected))
        none = np.empty((2, 0), np.int64)
        self._events = {name: np.concatenate([none, *parts], 1) for name, parts in found.items()}
        self._table = pa.Table.from_pylist(self._distinct, _ARGUMENTS)

    def of(self, events: Events, chosen: Array) -> dict[str, pa.Array]:
        if events.table not in self._events or not self._events[events.table].size:
            return {}
        known, index = self._events[events.table]
        at = np.searchsorted(known, chosen).clip(max=len(known) - 1)
        taken = self._table.take(pa.array(index[at], mask=known[at] != chosen))
        columns = {name: taken[name].combine_chunks() for name in taken.column_names}
        if events.table == "kernels":
            # TraceLens passes over a kernel that has no such id.
            is_bare = columns["Process Group Name"].is_null().to_numpy(zero_copy_only=False)
            ids = events.values("correlation_id", chosen).astype(np.int64)
            columns["External id"] = pa.array(ids, mask=is_bare)
        return {name: each for name, each in columns.items() if each.null_count < len(each)}

    def groups(self, processes: Sequence[int]) -> dict[str, object]:
        """Return what `distributedInfo` says about the communicators of those processes."""
        found = self.communicators
        groups = [
            {"pg_name": name, "pg_size": each.ranks, "ranks": found.members(name)}
            for name, each in list(found.by_id.items())
            if any(process in each.places for process in processes)
        ]
        return {"backend": "nccl", "pg_count": len(groups), "pg_config": groups} if groups else {}

    def _describe(
        self, process: ProcessView, operations: Operations, at: Array, row: Array
    ) -> tuple[Array, Array]:
        """Return where each event's operations begin in `at`, and the index of its arguments."""
        first, symbol = run_starts(row), operations.symbols(process)[at].tolist()
        known: dict[object, int] = {}
        pairs = list(zip(operations.kind[at].tolist(), operations.bytes[at].tolist(), strict=True))
        index = []
        for start, stop in zip(first.tolist(), [*first[1:].tolist(), len(at)], strict=False):
            code = symbol[start]
            if (key := (code, *pairs[start:stop])) not in known:
                known[key] = len(self._distinct)
                own = [(operations.kinds[kind], size) for kind, size in pairs[start:stop]]
                name = process.whole.names[code] if code >= 0 else ""
                self._distinct.append(self._arguments(process.index, own, name))
            index.append(known[key])
        return first, np.array(index, np.int64)

    def _arguments(self, process: int, own: list[tuple[Kind, int]], kernel: str) -> _Arguments:
        kind, is_mixed = own[0][0], len({each.operation for each, _ in own}) > 1
        name = _TORCH_NAMES.get(kind.operation, [kind.operation] * 2)[len(own) > 1]
        if kind.operation == "all_to_allv" and kind.peer:
            name = "all_to_all"
        if any(size < 0 for _, size in own):
            return {"Collective name": name} if kind.operation in _TORCH_NAMES else {}
        ranks = self.communicators.size(kind.communicator, process)
        members = self.communicators.members(kind.communicator)
        found: _Arguments = {
            "Collective name": "coalesced" if is_mixed else name,
            "Group size": ranks,
            "Process Group Name": kind.communicator or None,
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
    is_nccl = process.templates_where("ranges", "domain", "NCCL".__eq__)[ranges.template]
    for thread, own in split(calls.values("thread", operations.call[idle])):
        rows = np.flatnonzero(is_nccl & (ranges.values("thread") == thread))
        rows = rows[np.argsort(ranges.start[rows], kind="stable")]
        # The library notes the operations just before it opens that range.
        following = np.searchsorted(ranges.start[rows], calls.start[operations.call[idle[own]]])
        found[idle[own]] = np.append(rows, -1)[following]
    return found

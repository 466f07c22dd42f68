"""NCCL's operations as a table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from gpufl.engine.collectives.communicators import Communicators
from gpufl.engine.collectives.operations import NO_KERNEL, Operations, find_operations
from gpufl.engine.process_view import ProcessView
from gpufl.engine.steps.types import NO_STEP
from gpufl.format.arrow_tables import TEXT
from gpufl.model.arrays import Array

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

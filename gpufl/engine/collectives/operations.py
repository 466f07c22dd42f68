"""Joins one process's NCCL operations to the kernels that carried them out."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_rows import ProcessRows
from gpufl.engine.process_view import ProcessView
from gpufl.engine.stacks.frames import Kind as FrameKind
from gpufl.engine.windows import window_numbers
from gpufl.model.arrays import Array, expand_ranges, run_starts, split
from gpufl.model.blocks import rows_where
from gpufl.model.names.families import is_communication

NO_KERNEL = UNKNOWN = -1
# These are made of sends and receives, which NCCL launches after a group's collectives.
POINT_TO_POINT = ("send", "recv", "all_to_allv")
# NCCL gives one rank's part of these, where nccl-tests counts the whole buffer.
GIVEN_BY_RANK = ("all_gather", "reduce_scatter", "all_to_all", "gather", "scatter")
_MOST_BYTES = 1 << 44  # More than this comes only from a damaged file.
# Reduce comes last, since another name begins with it.
_NAMED = {
    "AllReduce": "all_reduce",
    "AllGather": "all_gather",
    "ReduceScatter": "reduce_scatter",
    "Broadcast": "broadcast",
    "SendRecv": "send_recv",
    "Reduce": "reduce",
}
# The `detail` of a `collective` frame is its group's id, and then this for each operation.
_GROUP = re.compile(r"\d{1,18}(?=;)", re.ASCII)
_CAPTURED = re.compile(r";(\w{1,32}),(\w{0,32}),(\d{1,18}),(\d{1,9}),(\d{1,18})", re.ASCII)


class Kind(NamedTuple):
    """What many operations have in common."""

    operation: str
    communicator: str = ""  # It is empty if NCCL gave no id.
    peer: int = 0
    captured: int = 0  # For an operation of a graph, the `sequence` that it had when captured.

    @property
    def name(self) -> str:
        """The report's name for it."""
        return "all_to_all" if self.operation == "all_to_allv" else self.operation

    def parts(self, ranks: int | None) -> int | None:
        """Return how many times its size, as nccl-tests counts it, is what NCCL gives."""
        return ranks if self.operation in GIVEN_BY_RANK else 1


@dataclass
class Operations:
    """Each array has an entry for each operation, and those of one kernel are next to each other.

    A kernel that no recorded operation accounts for counts as one, of which only its name tells.
    """

    kinds: list[Kind]
    kind: Array
    kernel: Array  # Its row of `kernels`, or NO_KERNEL.
    call: Array  # Its row of `collectives`, or UNKNOWN, which is also what a replay has.
    sequence: Array
    bytes: Array  # As NCCL gives it, or UNKNOWN.

    def __len__(self) -> int:
        return len(self.kind)

    def frames(self, process: ProcessRows) -> Array:
        """Return each one's innermost frame. A call knows it even if another thread launches."""
        frames = np.zeros(len(self), np.int32)
        for table, rows in (("kernels", self.kernel), ("collectives", self.call)):
            frames[rows >= 0] = process.frames_of(table, rows[rows >= 0])
        return frames

    def selected(self, process: ProcessView) -> Array:
        """Return a mask of those whose kernel is selected, or else whose call is."""
        mask = np.zeros(len(self), np.bool_)
        for table, rows in (("collectives", self.call), ("kernels", self.kernel)):
            mask[rows >= 0] = process.selected_mask(table)[rows[rows >= 0]]
        return mask

    def symbols(self, process: ProcessRows) -> Array:
        """Return the code of each one's kernel among the capture's names, or NO_KERNEL."""
        codes, launched = np.full(len(self), NO_KERNEL), self.kernel >= 0
        templates = process.rows["kernels"].template[self.kernel[launched]]
        codes[launched] = process.codes("kernels", "symbol")[templates]
        return codes


def operation_in_name(kernel: str) -> str:
    return next((ours for theirs, ours in _NAMED.items() if f"_{theirs}" in kernel), "unknown")


def find_operations(process: ProcessRows) -> Operations | None:
    """Return the operations in the order of launch, or None if the process has none."""
    kernels, calls = process.rows["kernels"], process.rows["collectives"]
    is_nccl = process.templates_where("kernels", "symbol", is_communication)
    if not len(calls) and not is_nccl.any():
        return None
    rows = rows_where(lambda at: is_nccl.take(kernels.template[at]), len(kernels))
    ids = (kernels.values(each, rows) for each in ("graph_node_id", "correlation_id"))
    rows = rows[np.lexsort((kernels.start[rows], *ids))]
    in_graph = kernels.values("graph_id", rows) != 0

    texts = process.whole.texts
    named = (process.codes("collectives", each).tolist() for each in ("operation", "communicator"))
    kinds = [
        Kind(texts[operation], texts[communicator], peer)
        for operation, communicator, peer in zip(*named, calls.shared("peer").tolist(), strict=True)
    ]
    replayed = _replayed(process, rows, np.flatnonzero(in_graph), kinds)
    own = np.flatnonzero(~np.isin(calls.values("group_id"), _captured_groups(process)))
    eager = np.flatnonzero(~in_graph)
    place = np.append(eager, NO_KERNEL)[_kernels_of_calls(process, own, rows[eager], kinds)]
    fields = (calls.values(each, own) for each in ("sequence", "bytes"))
    called = np.array([calls.template[own], place, own, *fields], np.int64)

    is_left = np.ones(len(rows) + 1, np.bool_)
    is_left[place] = is_left[replayed[1]] = False
    by_name = _by_name(process, rows, np.flatnonzero(is_left[:-1]), kinds)
    # An operation without a kernel stands after the kernel that was launched before it.
    order = np.concatenate([np.maximum.accumulate(place), replayed[1], by_name[1]])
    columns = np.concatenate([called, replayed, by_name], axis=1)
    kind, place, call, sequence, size = columns[:, np.lexsort((columns[1] < 0, order))]
    size[(size < 0) | (size > _MOST_BYTES)] = UNKNOWN
    return Operations(kinds, kind, np.append(rows, NO_KERNEL)[place], call, sequence, size)


def _without_calls(kind: Array, place: Array, size: Array | int) -> Array:
    return np.array(np.broadcast_arrays(kind, place, UNKNOWN, 0, size), np.int64)


def _by_name(process: ProcessRows, rows: Array, places: Array, kinds: list[Kind]) -> Array:
    codes = process.codes("kernels", "symbol")[process.rows["kernels"].template[rows[places]]]
    used, kind = np.unique(codes, return_inverse=True)
    first = len(kinds)
    kinds += (Kind(operation_in_name(process.whole.names[code])) for code in used.tolist())
    return _without_calls(first + kind, places, UNKNOWN)


def _captured_groups(process: ProcessRows) -> list[int]:
    """Return the groups that went into graphs, whether or not their kernels have records."""
    stacks = process.stacks
    frames = np.flatnonzero(stacks.kind == FrameKind.COLLECTIVE).tolist()
    return [int(found[0]) for at in frames if (found := _GROUP.match(stacks[at].detail))]


def _replayed(process: ProcessRows, rows: Array, places: Array, kinds: list[Kind]) -> Array:
    """Return the operations of the kernels of graphs."""
    if not len(places):
        return np.empty((5, 0), np.int64)
    stacks, frames = process.stacks, process.frames_of("kernels", rows[places])
    known = stacks.kind[frames] == FrameKind.COLLECTIVE
    places, (used, frame) = places[known], np.unique(frames[known], return_inverse=True)
    edges, sizes = [len(kinds)], [0] * len(kinds)
    for detail in (stacks[at].detail for at in used.tolist()):
        for operation, communicator, size, peer, sequence in _CAPTURED.findall(detail):
            kinds.append(Kind(operation, communicator, int(peer), int(sequence)))
            sizes.append(int(size))
        edges.append(len(kinds))
    # The kernels of one group are neighbours in one replay, and they have the same frame.
    replay = process.rows["kernels"].values("correlation_id", rows[places]).astype(np.int64)
    first = run_starts(replay * len(used) + frame)
    begin, stop = np.take(edges, frame[first]), np.take(edges, frame[first] + 1)
    kind = expand_ranges(begin, stop)
    offset = _deal_out(kinds, kind, stop - begin, np.diff(first, append=len(frame)))
    place = places[np.repeat(first, stop - begin) + offset]
    return _without_calls(kind, place, np.take(sizes, kind))


def _kernels_of_calls(
    process: ProcessRows, calls: Array, kernels: Array, kinds: list[Kind]
) -> Array:
    """Return the index into `kernels` for each of those rows of `collectives`, or NO_KERNEL."""
    table = process.rows["collectives"]
    if not len(calls) or not len(kernels):
        return np.full(len(calls), NO_KERNEL)
    first = run_starts(table.values("group_id", calls))
    group = _launching_groups(process, calls[first], kernels)
    in_order = np.argsort(group, kind="stable")
    edges = np.searchsorted(group[in_order], np.arange(len(first) + 1))
    operations, launched = np.diff(first, append=len(calls)), np.diff(edges)
    offset = _deal_out(kinds, table.template[calls], operations, launched)
    found = in_order.take(np.repeat(edges[:-1], operations) + offset, mode="clip")
    return np.where(np.repeat(launched, operations) > 0, found, NO_KERNEL)


def _launching_groups(process: ProcessRows, groups: Array, kernels: Array) -> Array:
    """Return, for each kernel, the last of the groups that its thread had handed over, or -1.

    A communicator that does not block launches from a thread that makes no call to NCCL itself.
    """
    if not process.recorded_calls:
        return np.arange(len(kernels)) if len(kernels) == len(groups) else np.full(len(kernels), -1)
    launch = process.call_of["kernels"][kernels]
    if not len(process.calls):
        return np.full(len(kernels), -1)
    table = process.rows["collectives"]
    time, thread = process.calls.start[launch], process.calls.values("thread", launch)
    handed_over = table.start[groups]
    found = np.searchsorted(handed_over, time, "right") - 1
    for number, own in split(table.values("thread", groups)):
        at = np.flatnonzero(thread == number)
        found[at] = np.append(own, -1)[np.searchsorted(handed_over[own], time[at], "right") - 1]
    windows = window_numbers(process.file, np.array([time, handed_over[found]]))
    return np.where((launch >= 0) & (windows[0] == windows[1]), found, -1)


def _deal_out(kinds: list[Kind], kind: Array, operations: Array, kernels: Array) -> Array:
    """Return which of its group's kernels does each operation, given the counts for each group.

    A group has a kernel for each communicator, and often another for its sends and receives. Any
    other number of kernels, as when one thread drives several GPUs, share the operations evenly.
    """
    if (kernels <= 1).all():
        return np.zeros(len(kind), np.int64)
    parts: dict[tuple[str, bool], int] = {}
    keys = ((each.communicator, each.operation in POINT_TO_POINT) for each in kinds)
    part_of_kind = np.array([parts.setdefault(key, len(parts)) for key in keys])
    group = np.repeat(np.arange(len(operations)), operations)
    stop = np.cumsum(operations)[group]
    first = stop - operations[group]
    part = np.cumsum(np.diff(part_of_kind[kind], prepend=0) != 0)
    has_one_each = part[stop - 1] - part[first] + 1 == kernels[group]
    evenly = (np.arange(len(kind)) - first) * kernels[group] // operations[group]
    offsets: Array = np.where(has_one_each, part - part[first], evenly)
    return offsets

"""Writes a trace as Perfetto's TrackEvents, with every name written once."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.engine.timeline.outline import HOST
from gpufl.engine.timeline.steps import StepMarks
from gpufl.engine.timeline.telemetry import TelemetrySteps
from gpufl.exporters.byte_columns import BINARY, Bytes, as_column, column_of, end_to_end, join
from gpufl.exporters.export import Export, Plan
from gpufl.exporters.frame_labels import frame_name, from_root, has_line
from gpufl.exporters.traces.counters import (
    XID_CATEGORY,
    XID_TRACK,
    Counter,
    counters_of,
    memory_counters,
    xids_of,
)
from gpufl.exporters.traces.describing import Describer, Spelling
from gpufl.exporters.traces.labels import STEP_CATEGORY, STEP_TRACK, Label, Value, named_steps
from gpufl.exporters.traces.perfetto_fields import (
    BEGIN,
    BOOTTIME,
    BY_RANK,
    CLOCK,
    COUNTER,
    END,
    INSTANT,
    NEEDS_STATE,
    PACKET,
    REALTIME,
    STATE_CLEARED,
    UNIT_NAME,
    Argument,
    Descriptor,
    Entry,
    Event,
    Interned,
    Owner,
    Packet,
    StackFrame,
)
from gpufl.exporters.traces.pieces import Batch, Choice, Content, Part, only, write_contents
from gpufl.exporters.traces.protobuf import (
    fixed64,
    fixed64_parts,
    integer,
    integer_parts,
    message,
    message_parts,
    text,
)
from gpufl.exporters.traces.slices import ProcessSlices, Track, Window, count_in
from gpufl.exporters.traces.trace import Trace, keep_apart, outline_trace
from gpufl.model.arrays import Array, expand_ranges
from gpufl.model.disk_arrays import long_zeros


def _packet(*fields: Bytes) -> Bytes:
    return message(PACKET, integer(Packet.SEQUENCE, 1), *fields)


def _track_packet(uuid: int, *fields: Bytes) -> Bytes:
    return _packet(message(Packet.TRACK, integer(Descriptor.UUID, uuid), *fields))


def _event_parts(time_ns: Array, fields: Sequence[Part], *more: bytes) -> list[Part]:
    """Return a packet with an event for each time. `more` are further fields of the packet."""
    rows, sequence = len(time_ns), integer(Packet.SEQUENCE, 1)
    time, event = (
        integer_parts(Packet.TIMESTAMP, time_ns),
        message_parts(Packet.EVENT, rows, fields),
    )
    return message_parts(PACKET, rows, [sequence, *time, *more, *event])


def plan(export: Export) -> Plan:
    return Plan({"trace.pftrace": partial(_write, outline_trace(export), export)})


def _write(trace: Trace, export: Export, stream: BinaryIO) -> None:
    write_contents(stream, _PerfettoFile(trace, export).contents())


def _clocks(origin_ns: int) -> Bytes:
    """Return the clock snapshot, which lets the viewer show the time of day."""
    clocks = ((BOOTTIME, 0), (REALTIME, origin_ns))
    readings = (
        message(CLOCK, integer(Entry.ID, clock), integer(Entry.VALUE, now)) for clock, now in clocks
    )
    return _packet(message(Packet.CLOCKS, *readings))


class _PerfettoFile:
    def __init__(self, trace: Trace, export: Export) -> None:
        self._trace, self._export, self._spelling = trace, export, _Interning()
        self._uuids, self._next_flow = itertools.count(1), 1
        self._pids = keep_apart({at: export.processes[at]["pid"] or None for at in trace.processes})

    def contents(self) -> Iterator[Content]:
        trace, export = self._trace, self._export
        yield _packet(integer(Packet.FLAGS, STATE_CLEARED)) + _clocks(trace.origin_ns)
        if export.notices:
            yield _track_packet(uuid := next(self._uuids), text(Descriptor.NAME, export.headline))
            for notice in export.notices:
                label = text(Event.CATEGORY, "gpufl"), text(Event.NAME, notice)
                yield _event(INSTANT, uuid, trace.first_ns, *label)
        for index in trace.processes:
            yield from self._process(index)

    def _process(self, index: int) -> Iterator[Content]:
        trace, uuids = self._trace, self._uuids
        name = text(Owner.PROCESS_NAME, self._export.process_name(index))
        owner = message(Descriptor.PROCESS, integer(Owner.PID, self._pids[index]), name)
        yield _track_packet(uuid := next(uuids), owner)
        parent = integer(Descriptor.PARENT, uuid)
        if index in trace.outlines:
            yield from self._slices(trace.slices(index), parent)
            yield from _step_packets(trace.steps(index), next(uuids), parent)
        for levels in trace.memory(index):
            for counter in memory_counters(levels):
                yield from _counter_packets(counter, next(uuids), parent)
        for steps in trace.telemetry.get(index, ()):
            yield from _telemetry_packets(steps, uuid, uuids)

    def _describe(self, process: int, track: Track) -> bytes:
        if track.is_thread and track.own_id:
            pid, is_main = (
                self._pids[process],
                track.number == self._export.processes[process]["pid"],
            )
            ids = integer(Owner.PID, pid), integer(Owner.TID, pid if is_main else track.number)
            return message(Descriptor.THREAD, *ids, text(Owner.THREAD_NAME, track.name))
        # The viewer stacks tracks of one name, so a stream's lanes show as one.
        device = "" if track.device == HOST else f"GPU {track.device} "
        return text(Descriptor.NAME, device + track.name)

    def _slices(self, slices: ProcessSlices, parent: bytes) -> Iterator[Content]:
        """Yield each slice's begin packet followed by its end packet.

        They need not be in order of time, since the viewer sorts them and keeps the order of ties.
        """
        describer = Describer(self._trace, slices, self._spelling)
        arrows = _Arrows(slices, self._next_flow)
        self._next_flow = arrows.next_id
        uuids: list[int] = []
        for window in slices.windows():
            for new in slices.tracks[len(uuids) :]:
                uuids.append(next(self._uuids))
                yield _track_packet(uuids[-1], parent, self._describe(slices.process.index, new))
            instant, track = (
                window.instant,
                integer_parts(Event.TRACK, np.take(uuids, window.track)),
            )
            begin = [
                *integer_parts(Event.TYPE, np.where(instant, INSTANT, BEGIN)),
                *track,
                *arrows.parts(window),
                describer.label(window),
                *describer.arguments(window, describer.ids(window, "correlation_id")),
                *self._spelling.stack(window.frame),
            ]
            parts = _event_parts(window.start_ns, begin, integer(Packet.FLAGS, NEEDS_STATE))
            end = partial(_event_parts, window.end_ns, [integer(Event.TYPE, END), *track])
            yield self._spelling.new_entries()
            yield Batch(len(window), [*parts, *only(~instant, end)])


class _Interning(Spelling):
    """Gives each name a number, which must be written before the first slice that uses it."""

    def __init__(self) -> None:
        super().__init__()
        self._iids: dict[Interned, dict[str | bytes, int]] = defaultdict(dict)
        self._written: dict[Interned, int] = defaultdict(int)  # How many of each kind.
        self._frames: list[bytes] = []  # What a callstack has for each of `stacks.frames`.

    def _intern(self, kind: Interned, entry: str | bytes) -> int:
        """An entry is a name, or else the fields that follow its id."""
        iids = self._iids[kind]
        return iids.setdefault(entry, len(iids) + 1)

    def new_entries(self) -> bytes:
        """Return the packets that define what was interned since the last call."""
        packets = []
        for kind in Interned:
            iids, written = self._iids[kind], self._written[kind]
            if new := list(itertools.islice(reversed(iids), len(iids) - written)):
                fields, self._written[kind] = pa.array(new, BINARY), len(iids)
                fields = text(Entry.VALUE, fields) if isinstance(new[0], str) else fields
                own = integer(Entry.ID, np.arange(len(iids), written, -1))
                entries = end_to_end(message(kind, own, fields)).tobytes()
                flags = integer(Packet.FLAGS, NEEDS_STATE)
                packets.append(_packet(flags, message(Packet.INTERNED, entries)))
        return b"".join(packets)

    def labels(self, labels: Sequence[Label]) -> pa.Array:
        categories, names = zip(*labels, strict=True)
        known = {each: self._intern(Interned.CATEGORY, each) for each in dict.fromkeys(categories)}
        category = np.array(list(map(known.__getitem__, categories)))
        iids = self._iids[Interned.NAME]  # There can be so many that a call for each would show.
        name = np.array([iids.setdefault(each, len(iids) + 1) for each in names])
        fields = join(integer(Event.CATEGORY_IID, category), integer(Event.NAME_IID, name))
        return as_column(fields, len(labels))

    def _name(self, name: str) -> bytes:
        return integer(Argument.NAME_IID, self._intern(Interned.ARGUMENT_NAME, name))

    def argument(self, name: str, value: Value) -> bytes:
        if isinstance(value, tuple):
            fields = [message(Argument.ITEM, integer(Argument.INTEGER, item)) for item in value]
        elif isinstance(value, str):
            fields = [integer(Argument.TEXT_IID, self._intern(Interned.ARGUMENT_TEXT, value))]
        else:
            fields = [integer(Argument.INTEGER, value)]
        return message(Event.ARGUMENT, self._name(name), *fields)

    def column(self, name: str, values: pa.Array) -> pa.Array:
        if pa.types.is_integer(values.type):
            field = integer(Argument.INTEGER, values)
        elif pa.types.is_floating(values.type):
            field = fixed64(Argument.DOUBLE, values)
        else:
            field = text(Argument.TEXT, values)
        found = message(Event.ARGUMENT, self._name(name), field, whole=True)
        return as_column(found, len(values))

    def integers(self, name: str, values: Array) -> Sequence[Part]:
        fields = [self._name(name), *integer_parts(Argument.INTEGER, values)]
        return message_parts(Event.ARGUMENT, len(values), fields)

    def refer_to_stacks(self, numbers: Array) -> pa.Array:
        stacks, frames = self.stacks, self._frames
        frames += [b""] * (len(stacks.frames) - len(frames))

        def reference(number: int) -> bytes:
            own = [stacks.frame[at] for at in from_root(stacks.parent, number)]
            entries = b"".join([frames[at] or self._frame(at) for at in own])
            return integer(Event.CALLSTACK_IID, self._intern(Interned.CALLSTACK, entries))

        return column_of(reference(number) if number else b"" for number in numbers.tolist())

    def _frame(self, at: int) -> bytes:
        frame, _ = self.stacks.frames[at]
        name = self._intern(Interned.FUNCTION_NAME, frame_name(frame))
        fields = integer(StackFrame.FUNCTION_NAME_IID, name)
        if has_line(frame):
            path = self._intern(Interned.SOURCE_PATH, frame.file)
            fields += integer(StackFrame.SOURCE_PATH_IID, path)
            fields += integer(StackFrame.LINE, max(frame.line, 0))
        self._frames[at] = integer(Entry.VALUE, self._intern(Interned.FRAME, fields))
        return self._frames[at]


class _Arrows:
    """The fields that start and end one process's arrows.

    Each call has a run of ids, which its work takes in turn. If a graph's nodes shared an id, the
    viewer would chain them to each other.
    """

    def __init__(self, slices: ProcessSlices, first_id: int) -> None:
        self._slices, self._first_id = slices, first_id
        self._ids_of_call = int(slices.launched.max(initial=0))
        self._taken = long_zeros(len(slices.launched), np.int32)
        self.next_id = first_id + len(slices.launched) * self._ids_of_call

    def _first_ids(self, calls: Array) -> Array:
        return calls.astype(np.int64) * self._ids_of_call + self._first_id

    def parts(self, window: Window) -> Sequence[Part]:
        if (counts := window.launched).max() == 1:
            return only(counts > 0, lambda: fixed64_parts(Event.FLOW, self._first_ids(window.row)))
        if counts.any():
            first = self._first_ids(window.row)
            flows = fixed64(Event.FLOW, expand_ranges(first, first + counts))
            by_call = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(counts)), flows)
            return [Choice.each(pc.binary_join(by_call, pa.scalar(b"", BINARY)))]
        if not (has_call := window.call >= 0).any():
            return ()
        ids = self._first_ids(window.call)
        ids[has_call] += count_in(self._taken, window.call[has_call])
        # Work can seem to begin before its call. The viewer drops an end that has no start yet.
        is_early = window.start_ns < self._slices.call_times(window)[0]
        return [
            *only(has_call & ~is_early, lambda: fixed64_parts(Event.FLOW_END, ids)),
            *only(has_call & is_early, lambda: fixed64_parts(Event.FLOW, ids)),
        ]


def _step_packets(steps: Iterator[StepMarks], uuid: int, parent: bytes) -> Iterator[Content]:
    track, category = integer(Event.TRACK, uuid), text(Event.CATEGORY, STEP_CATEGORY)
    for at, (marks, name) in enumerate(named_steps(steps)):
        if not at:
            yield _track_packet(uuid, parent, text(Descriptor.NAME, f"GPU {STEP_TRACK}"))
        label = category, *message_parts(Event.NAME, len(marks.number), name)
        begin = _event_parts(marks.start_ns, [integer(Event.TYPE, BEGIN), track, *label])
        end = _event_parts(marks.end_ns, [integer(Event.TYPE, END), track])
        yield Batch(len(marks.number), [*begin, *end])


def _telemetry_packets(
    steps: TelemetrySteps, process_uuid: int, uuids: Iterator[int]
) -> Iterator[Bytes]:
    """Yield a GPU's packets. Its counters form a folded group, so they do not bury the streams."""
    gpu, process = f"GPU {steps.track.device}", integer(Descriptor.PARENT, process_uuid)
    group = next(uuids)
    for rank, counter in enumerate(counters_of(steps)):
        if not rank:
            name = text(Descriptor.NAME, f"{gpu} telemetry")
            yield _track_packet(group, process, name, integer(Descriptor.CHILD_ORDER, BY_RANK))
        place = integer(Descriptor.PARENT, group), integer(Descriptor.RANK, rank)
        yield from _counter_packets(counter, next(uuids), *place)
    if steps.xids:
        uuid = next(uuids)
        yield _track_packet(uuid, process, text(Descriptor.NAME, f"{gpu} {XID_TRACK}"))
        for xid in xids_of(steps):
            label = text(Event.CATEGORY, XID_CATEGORY), text(Event.NAME, xid.name)
            arguments = (_argument(*each) for each in xid.arguments.items())
            yield _event(INSTANT, uuid, xid.time_ns, *label, *arguments)


def _counter_packets(counter: Counter, uuid: int, *place: Bytes) -> Iterator[Bytes]:
    unit = message(Descriptor.COUNTER, text(UNIT_NAME, counter.unit))
    yield _track_packet(uuid, *place, text(Descriptor.NAME, counter.name), unit)
    for time_ns, values in counter.batches():
        yield end_to_end(_event(COUNTER, uuid, time_ns, fixed64(Event.COUNTER_VALUE, values)))


def _event(kind: int, uuid: int, time_ns: int | Array, *fields: Bytes) -> Bytes:
    event = message(Packet.EVENT, integer(Event.TYPE, kind), integer(Event.TRACK, uuid), *fields)
    return _packet(integer(Packet.TIMESTAMP, time_ns), event)


def _argument(name: str, value: int | str) -> Bytes:
    own = text(Argument.TEXT, value) if isinstance(value, str) else integer(Argument.INTEGER, value)
    return message(Event.ARGUMENT, text(Argument.NAME, name), own)

"""Writes a Perfetto trace as TrackEvents, with every name written once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.exporters.byte_columns import BINARY, Bytes, column_of, join, only_where
from gpufl.exporters.export import Export, Plan
from gpufl.exporters.perfetto.fields import (
    BEGIN,
    BOOTTIME,
    CLOCK,
    END,
    INSTANT,
    NEEDS_STATE,
    REALTIME,
    STATE_CLEARED,
    Argument,
    Descriptor,
    Entry,
    Event,
    Interned,
    Owner,
    Packet,
    packet,
    track_packet,
)
from gpufl.exporters.perfetto.protobuf import fixed64, integer, message, text
from gpufl.exporters.perfetto.telemetry import telemetry_packets
from gpufl.exporters.provenance import Provenance
from gpufl.exporters.trace.ids import keep_apart
from gpufl.exporters.trace.layout import HOST, Batch, Trace, lay_out_trace
from gpufl.model.arrays import Array


def plan(export: Export) -> Plan:
    return Plan({"trace.pftrace": partial(_write, lay_out_trace(export), export.about)})


def _write(trace: Trace, about: Provenance, stream: BinaryIO) -> None:
    stream.write(packet(integer(Packet.FLAGS, STATE_CLEARED)))
    stream.write(_clocks(trace.origin_ns))
    stream.writelines(_tracks(trace, about))
    stream.writelines(trace.encoded(_SliceEncoder(trace, stream).encode))


def _clocks(origin_ns: int) -> Bytes:
    """Return the clock snapshot, which lets the viewer show the time of day."""
    clocks = ((BOOTTIME, 0), (REALTIME, origin_ns))
    readings = (
        message(CLOCK, integer(Entry.ID, clock), integer(Entry.VALUE, now)) for clock, now in clocks
    )
    return packet(message(Packet.CLOCKS, *readings))


def _tracks(trace: Trace, about: Provenance) -> Iterator[bytes]:
    """Describe the tracks, and yield the notices and the telemetry with theirs.

    A track's uuid is its index plus one. The uuids of processes, notices and telemetry follow.
    """
    shown = trace.processes
    pids = keep_apart({index: about.processes[index]["pid"] or None for index in shown})
    uuids = {index: uuid for uuid, index in enumerate(shown, len(trace.tracks) + 1)}
    for index in shown:
        name = text(Owner.PROCESS_NAME, about.process_name(index))
        process = message(Descriptor.PROCESS, integer(Owner.PID, pids[index]), name)
        yield track_packet(uuids[index], process)
    for uuid, track in enumerate(trace.tracks, 1):
        pid, parent = pids[track.process], integer(Descriptor.PARENT, uuids[track.process])
        if track.is_thread and track.own_id:
            is_main = track.number == about.processes[track.process]["pid"]
            ids = integer(Owner.PID, pid), integer(Owner.TID, pid if is_main else track.number)
            name = text(Owner.THREAD_NAME, track.name)
            yield track_packet(uuid, parent, message(Descriptor.THREAD, *ids, name))
        else:
            # The viewer stacks tracks of one name, so a stream's lanes show as one.
            device = "" if track.device == HOST else f"GPU {track.device} "
            yield track_packet(uuid, parent, text(Descriptor.NAME, device + track.name))
    spare = itertools.count(len(trace.tracks) + len(shown) + 1)
    yield from _notes(about, next(spare), trace.first_ns)
    for steps in trace.telemetry:
        yield from telemetry_packets(steps, uuids[steps.track.process], spare)


def _notes(about: Provenance, uuid: int, at_ns: int) -> Iterator[bytes]:
    if not about.notices:
        return
    yield track_packet(uuid, text(Descriptor.NAME, about.headline))
    for notice in about.notices:
        event = integer(Event.TYPE, INSTANT), integer(Event.TRACK, uuid)
        label = text(Event.CATEGORY, "gpufl"), text(Event.NAME, notice)
        yield packet(integer(Packet.TIMESTAMP, at_ns), message(Packet.EVENT, *event, *label))


class _SliceEncoder:
    """Encodes slices, and writes each name to the stream before the first slice that uses it."""

    def __init__(self, trace: Trace, stream: BinaryIO) -> None:
        self._trace, self._stream = trace, stream
        self._iids: dict[int, dict[str, int]] = {kind: {} for kind in Interned}
        self._labels = column_of(
            integer(Event.CATEGORY_IID, self._intern(Interned.CATEGORY, label.category))
            + integer(Event.NAME_IID, self._intern(Interned.NAME, label.name))
            for label in trace.labels
        )
        launched = np.flatnonzero(trace.call >= 0)
        self._launched = launched[np.argsort(trace.call[launched], kind="stable")]
        self._launchers = trace.call[self._launched]

    def _intern(self, kind: int, name: str) -> int:
        iids = self._iids[kind]
        if name not in iids:
            iids[name] = len(iids) + 1
            entry = message(kind, integer(Entry.ID, iids[name]), text(Entry.VALUE, name))
            flags = integer(Packet.FLAGS, NEEDS_STATE)
            self._stream.write(packet(flags, message(Packet.INTERNED, entry)))
        return iids[name]

    def encode(self, batch: Batch) -> pa.Array:
        """Return each slice's begin packet followed by its end packet.

        They need not be in order of time, since the viewer sorts them and keeps the order of ties.
        """
        trace, slices = self._trace, batch.slices
        untimed, track = trace.untimed[slices], integer(Event.TRACK, trace.track[slices] + 1)
        begin = message(
            Packet.EVENT,
            integer(Event.TYPE, np.where(untimed, INSTANT, BEGIN)),
            track,
            self._labels.take(trace.label[slices]),
            *(self._argument(name, value) for name, value in batch.arguments.items()),
            *self._arrows(slices),
        )
        end = message(Packet.EVENT, integer(Event.TYPE, END), track)
        flags = integer(Packet.FLAGS, NEEDS_STATE)
        return join(
            packet(integer(Packet.TIMESTAMP, trace.start_ns[slices]), flags, begin),
            only_where(~untimed, packet(integer(Packet.TIMESTAMP, trace.end_ns[slices]), end)),
            skip_nulls=True,
        )

    def _argument(self, name: str, value: pa.Array | tuple[pa.Array, ...]) -> Bytes:
        if isinstance(value, tuple):
            items = (integer(Argument.INTEGER, item) for item in value)
            fields = [message(Argument.ITEM, item, whole=True) for item in items]
        elif pa.types.is_integer(value.type):
            fields = [integer(Argument.INTEGER, value)]
        elif pa.types.is_floating(value.type):
            fields = [fixed64(Argument.DOUBLE, value)]
        else:
            fields = [text(Argument.TEXT, value)]
        iid = integer(Argument.NAME_IID, self._intern(Interned.ARGUMENT_NAME, name))
        return message(Event.ARGUMENT, iid, *fields, whole=True)

    def _arrows(self, slices: Array) -> Iterator[pa.Array]:
        """Yield the fields that start and end arrows.

        An arrow's id is the launched slice's index plus one. If a graph's nodes shared an id, the
        viewer would chain them to each other.
        """
        call = self._trace.call[slices]
        # Work can seem to begin before its call. The viewer drops an end that has no start yet.
        ends = (call >= 0) & (call < slices)
        for field, chosen in ((Event.FLOW_END, ends), (Event.FLOW, call > slices)):
            if chosen.any():
                yield only_where(chosen, fixed64(field, slices + 1))
        first, last = (np.searchsorted(self._launchers, slices, side) for side in ("left", "right"))
        if (last > first).any():
            # Only calls launch, and a batch has every call between its first and its last.
            flows = fixed64(Event.FLOW, self._launched[first[0] : last[-1]] + 1)
            by_call = pa.LargeListArray.from_arrays(np.append(first, last[-1]) - first[0], flows)
            yield pc.binary_join(by_call, pa.scalar(b"", BINARY))

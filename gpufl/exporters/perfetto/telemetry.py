"""A GPU's counters and Xids in Perfetto's format."""

from __future__ import annotations

from collections.abc import Iterator

from gpufl.engine.timeline.telemetry import TelemetrySteps
from gpufl.exporters.byte_columns import Bytes, end_to_end
from gpufl.exporters.perfetto.fields import (
    BY_RANK,
    COUNTER,
    INSTANT,
    UNIT_NAME,
    Argument,
    Descriptor,
    Event,
    Packet,
    packet,
    track_packet,
)
from gpufl.exporters.perfetto.protobuf import fixed64, integer, message, text
from gpufl.exporters.trace.counters import XID_CATEGORY, XID_TRACK, counters_of, xids_of
from gpufl.model.arrays import Array


def telemetry_packets(
    steps: TelemetrySteps, process_uuid: int, uuids: Iterator[int]
) -> Iterator[Bytes]:
    """Yield a GPU's packets. Its counters form a folded group, so they do not bury the streams."""
    gpu, process = f"GPU {steps.track.device}", integer(Descriptor.PARENT, process_uuid)
    group = next(uuids)
    for rank, counter in enumerate(counters_of(steps)):
        if not rank:
            name = text(Descriptor.NAME, f"{gpu} telemetry")
            yield track_packet(group, process, name, integer(Descriptor.CHILD_ORDER, BY_RANK))
        yield track_packet(
            uuid := next(uuids),
            integer(Descriptor.PARENT, group),
            integer(Descriptor.RANK, rank),
            text(Descriptor.NAME, counter.name),
            message(Descriptor.COUNTER, text(UNIT_NAME, counter.unit)),
        )
        for time_ns, values in counter.batches():
            yield end_to_end(_event(COUNTER, uuid, time_ns, fixed64(Event.COUNTER_VALUE, values)))
    if steps.xids:
        yield track_packet(
            uuid := next(uuids), process, text(Descriptor.NAME, f"{gpu} {XID_TRACK}")
        )
        for xid in xids_of(steps):
            label = text(Event.CATEGORY, XID_CATEGORY), text(Event.NAME, xid.name)
            arguments = (_argument(*each) for each in xid.arguments.items())
            yield _event(INSTANT, uuid, xid.time_ns, *label, *arguments)


def _event(kind: int, uuid: int, time_ns: int | Array, *fields: Bytes) -> Bytes:
    event = message(Packet.EVENT, integer(Event.TYPE, kind), integer(Event.TRACK, uuid), *fields)
    return packet(integer(Packet.TIMESTAMP, time_ns), event)


def _argument(name: str, value: int | str) -> Bytes:
    own = text(Argument.TEXT, value) if isinstance(value, str) else integer(Argument.INTEGER, value)
    return message(Event.ARGUMENT, text(Argument.NAME, name), own)

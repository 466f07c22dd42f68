"""The field numbers and values of perfetto_trace.proto that the export uses, and its packets."""

from __future__ import annotations

from enum import IntEnum

from gpufl.exporters.byte_columns import Bytes
from gpufl.exporters.perfetto.protobuf import integer, message

PACKET = 1  # in a Trace
CLOCK = 1  # in a ClockSnapshot
UNIT_NAME = 6  # in a CounterDescriptor
BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4  # TrackEvent.Type
BY_RANK = 3  # TrackDescriptor.ChildTracksOrdering
STATE_CLEARED, NEEDS_STATE = 1, 2  # TracePacket.SequenceFlags
REALTIME, BOOTTIME = 1, 6  # BuiltinClock; the second is the trace's own


class Packet(IntEnum):
    CLOCKS = 6
    TIMESTAMP = 8
    SEQUENCE = 10
    EVENT = 11
    INTERNED = 12
    FLAGS = 13
    TRACK = 60


class Event(IntEnum):
    CATEGORY_IID = 3
    ARGUMENT = 4
    TYPE = 9
    NAME_IID = 10
    TRACK = 11
    CATEGORY = 22
    NAME = 23
    COUNTER_VALUE = 44
    FLOW = 47
    FLOW_END = 48


class Argument(IntEnum):
    NAME_IID = 1
    INTEGER = 4
    DOUBLE = 5
    TEXT = 6
    NAME = 10
    ITEM = 12


class Descriptor(IntEnum):
    UUID = 1
    NAME = 2
    PROCESS = 3
    THREAD = 4
    PARENT = 5
    COUNTER = 8
    CHILD_ORDER = 11
    RANK = 12


class Owner(IntEnum):
    PID = 1
    TID = 2
    THREAD_NAME = 5
    PROCESS_NAME = 6


class Interned(IntEnum):
    CATEGORY = 1
    NAME = 2
    ARGUMENT_NAME = 3


class Entry(IntEnum):
    """An interned name, or a clock's reading."""

    ID = 1
    VALUE = 2


def packet(*fields: Bytes) -> Bytes:
    return message(PACKET, integer(Packet.SEQUENCE, 1), *fields)


def track_packet(uuid: int, *fields: Bytes) -> Bytes:
    return packet(message(Packet.TRACK, integer(Descriptor.UUID, uuid), *fields))

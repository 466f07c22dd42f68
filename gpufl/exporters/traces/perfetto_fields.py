"""The field numbers and values of perfetto_trace.proto that the export uses."""

from enum import IntEnum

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
    CALLSTACK_IID = 56


class Argument(IntEnum):
    NAME_IID = 1
    INTEGER = 4
    DOUBLE = 5
    TEXT = 6
    NAME = 10
    ITEM = 12
    TEXT_IID = 17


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
    """Each kind comes after those that it refers to."""

    CATEGORY = 1
    NAME = 2
    ARGUMENT_NAME = 3
    ARGUMENT_TEXT = 29
    FUNCTION_NAME = 5
    SOURCE_PATH = 18
    FRAME = 6
    CALLSTACK = 7


class StackFrame(IntEnum):
    FUNCTION_NAME_IID = 2
    SOURCE_PATH_IID = 5
    LINE = 6


class Entry(IntEnum):
    """An interned name, a callstack with a value for each frame, or a clock's reading."""

    ID = 1
    VALUE = 2

"""The packets that every part of a Perfetto trace is made of."""

from __future__ import annotations

from gpufl.exporters.byte_columns import Bytes
from gpufl.exporters.perfetto_fields import PACKET, Descriptor, Packet
from gpufl.exporters.protobuf import integer, message


def packet(*fields: Bytes) -> Bytes:
    return message(PACKET, integer(Packet.SEQUENCE, 1), *fields)


def track_packet(uuid: int, *fields: Bytes) -> Bytes:
    return packet(message(Packet.TRACK, integer(Descriptor.UUID, uuid), *fields))

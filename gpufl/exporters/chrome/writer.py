"""Writes the JSON of a Chrome trace."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.engine.timeline.telemetry import TelemetrySteps
from gpufl.exporters.byte_columns import (
    BINARY,
    Bytes,
    column_of,
    end_to_end,
    join,
    only_where,
)
from gpufl.exporters.chrome.flows import Flow, Flows
from gpufl.exporters.provenance import Provenance
from gpufl.exporters.trace.counters import XID_CATEGORY, XID_TRACK, counters_of, xids_of
from gpufl.exporters.trace.ids import keep_apart
from gpufl.exporters.trace.layout import HOST, Batch, Trace
from gpufl.model.arrays import Array
from gpufl.model.process import Device

_FRACTIONS = column_of(b".%03d" % nanoseconds for nanoseconds in range(1000))
_XIDS = -1  # This stands in for the index of a GPU's track of Xids.
_DEVICE_KEYS = {
    "device": "id",
    "name": "name",
    "sms": "numSms",
    "max_threads_per_sm": "maxThreadsPerMultiprocessor",
    "registers_per_sm": "regsPerMultiprocessor",
    "shared_bytes_per_sm": "sharedMemPerMultiprocessor",
}


class ChromeWriter:
    """Writes a file for any of a trace's processes."""

    def __init__(self, trace: Trace, about: Provenance) -> None:
        self._trace, self._about = trace, about
        self._labels = column_of(
            b',"cat":%b,"name":%b' % (_json(label.category), _json(label.name))
            for label in trace.labels
        )
        self._telemetry: dict[int, dict[int, TelemetrySteps]] = {}  # by process and device
        for steps in trace.telemetry:
            self._telemetry.setdefault(steps.track.process, {})[steps.track.device] = steps

    def write(self, processes: Sequence[int], rank: int | None, stream: BinaryIO) -> None:
        trace, about = self._trace, self._about
        # Holistic Trace Analysis takes the first text of the form `"rank": 0` for the file's rank.
        head: dict[str, object] = {"schemaVersion": 1}
        if rank is not None:
            size = {} if about.world_size is None else {"world_size": about.world_size}
            head["distributedInfo"] = {"rank": rank, **size}
        devices = {at: device for each in processes for at, device in about.devices[each].items()}
        head["deviceProperties"] = [_device_properties(devices[at]) for at in sorted(devices)]
        # Some versions of Perfetto would take "ns" for the unit of the times themselves.
        head |= {"displayTimeUnit": "ms", "baseTimeNanoseconds": trace.origin_ns}
        stream.write(_json(head, colon=": ")[:-1] + b',\n"traceEvents": [')

        track_ids, described, sampled = self._track_ids(processes)
        stream.write(b",".join(b"\n" + _json(event) for event in described))
        spans = _merged([trace.slices_of(process) for process in processes])
        encode = partial(self._encode, track_ids, Flows(trace, spans))
        for slices in spans:
            stream.writelines(trace.encoded(encode, slices))
        for steps, pid, tid in sampled:
            stream.writelines(_telemetry_events(steps, pid, tid))
        other = {**about.metadata(), "processes": [about.processes[each] for each in processes]}
        stream.write(b'\n],\n"otherData":%b}\n' % _json({"gpufl": other}))

    def _track_ids(
        self, processes: Sequence[int]
    ) -> tuple[_TrackIds, list[dict[str, object]], list[tuple[TelemetrySteps, int, int]]]:
        """Choose a pid for each process and each of its GPUs, and a tid for each track.

        Return those, the events that name them, and each GPU's telemetry with its pid and tid.
        """
        trace, about = self._trace, self._about
        groups: dict[tuple[int, int], list[int]] = {}
        for process in processes:
            for index in trace.tracks_of(process):
                groups.setdefault(trace.tracks[index][:2], []).append(index)
            for device in self._telemetry.get(process, ()):
                groups.setdefault((process, device), [])
        hosts = {key: about.processes[key[0]]["pid"] for key in groups if key[1] == HOST}
        gpus = {key: key[1] for key in groups if key[1] != HOST}
        notes = (-1, HOST)
        pids = keep_apart({**hosts, **gpus, notes: None})
        described = list(self._notes(pids[notes]))
        track_ids, sampled = {}, []
        for order, ((process, device), tracks) in enumerate(groups.items(), 1):
            pid, name = pids[process, device], about.process_name(process)
            if device != HOST:
                name = f"{name} {about.device_name(process, device)}"
            described += _naming("process", pid, 0, name, order)
            wanted = {index: trace.tracks[index].own_id or None for index in tracks}
            tids = keep_apart({**wanted, _XIDS: None})
            xids_tid = tids.pop(_XIDS)
            if steps := self._telemetry.get(process, {}).get(device):
                sampled.append((steps, pid, xids_tid))
                if steps.xids:
                    described += _naming("thread", pid, xids_tid, XID_TRACK, len(trace.tracks))
            for index, tid in tids.items():
                track = trace.tracks[index]
                lane = f" (overlap {track.lane})" if track.lane else ""
                described += _naming("thread", pid, tid, track.name + lane, index)
                track_ids[index] = b',"pid":%d,"tid":%d,"ts":' % (pid, tid)
        return _TrackIds(track_ids), described, sampled

    def _notes(self, pid: int) -> Iterator[dict[str, object]]:
        if self._about.notices:
            yield from _naming("process", pid, 0, self._about.headline, 0)
        place = {"pid": pid, "tid": pid, "ts": self._trace.first_ns / 1000}
        for notice in self._about.notices:
            yield {"ph": "i", "s": "t", "cat": "gpufl", "name": notice, **place}

    def _encode(self, track_ids: _TrackIds, flows: Flows, batch: Batch) -> pa.Array:
        trace, slices = self._trace, batch.slices
        start_ns, end_ns = trace.start_ns[slices], trace.end_ns[slices]
        untimed, place = trace.untimed[slices], track_ids.of(trace.track[slices])
        duration = join(b',\n{"ph":"X","dur":', _microseconds(end_ns - start_ns))
        arguments = (
            join(b",%b:" % _json(key), _value(each)) for key, each in batch.arguments.items()
        )
        listed = join(*arguments, skip_nulls=True)
        parts = [
            pc.if_else(untimed, pa.scalar(b',\n{"ph":"i","s":"t"', BINARY), duration),
            self._labels.take(trace.label[slices]),
            place,
            _microseconds(start_ns),
            b',"args":{',
            listed if isinstance(listed, bytes) else pc.binary_replace_slice(listed, 0, 1, b""),
            b"}}",
        ]
        if (launched := trace.call[slices] >= 0).any():
            parts.append(only_where(launched, _arrows(flows.of(slices), trace, track_ids)))
        return join(*parts, skip_nulls=True)


class _TrackIds:
    """The pid and tid of each track in a file, as text."""

    def __init__(self, by_track: dict[int, bytes]) -> None:
        self._tracks = np.array(sorted(by_track), np.int32)
        self._texts = column_of(by_track[track] for track in self._tracks)

    def of(self, tracks: Array) -> pa.Array:
        return self._texts.take(np.searchsorted(self._tracks, tracks))


def _arrows(flow: Flow, trace: Trace, track_ids: _TrackIds) -> Bytes:
    label = join(b',"cat":"ac2g","name":"ac2g","id":', _value(pa.array(flow.id)))
    tail = label, track_ids.of(trace.track[flow.tail]), _microseconds(flow.tail_ns)
    head = label, track_ids.of(trace.track[flow.head]), _microseconds(flow.head_ns)
    return join(b',\n{"ph":"s"', *tail, b'},\n{"ph":"f","bp":"e"', *head, b"}")


def _telemetry_events(steps: TelemetrySteps, pid: int, tid: int) -> Iterator[Bytes]:
    """Yield a GPU's counters and Xids. They lack `dur`, so Holistic Trace Analysis skips them."""
    place = b',"pid":%d,"tid":%d,"ts":' % (pid, tid)
    for counter in counters_of(steps):
        head = b',\n{"ph":"C","cat":"telemetry","name":%b%b' % (_json(counter.name), place)
        unit = b',"args":{%b:' % _json(counter.unit)
        for time_ns, values in counter.batches():
            value = _value(pa.array(values))
            yield end_to_end(join(head, _microseconds(time_ns), unit, value, b"}}"))
    for xid in xids_of(steps):
        label = b',\n{"ph":"i","s":"t","cat":%b,"name":%b' % (_json(XID_CATEGORY), _json(xid.name))
        time = b"%d.%03d" % divmod(xid.time_ns, 1000)
        yield b'%b%b%b,"args":%b}' % (label, place, time, _json(xid.arguments))


def _merged(spans: Sequence[slice]) -> list[slice]:
    """Join neighbouring spans, so that a thousand small ranks make a few large batches."""
    merged: list[slice] = []
    for span in spans:
        touches = merged and merged[-1].stop == span.start
        merged.append(slice(merged.pop().start, span.stop) if touches else span)
    return merged


def _naming(what: str, pid: int, tid: int, name: str, order: int) -> list[dict[str, object]]:
    event = {"ph": "M", "pid": pid, "tid": tid, "ts": 0}
    return [
        {**event, "name": f"{what}_name", "args": {"name": name}},
        {**event, "name": f"{what}_sort_index", "args": {"sort_index": order}},
    ]


def _device_properties(device: Device) -> dict[str, object]:
    known = dict(device)
    properties = {theirs: known[ours] for ours, theirs in _DEVICE_KEYS.items() if ours in known}
    if version := re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})", device.get("compute_capability", "")):
        properties |= {"computeMajor": int(version[1]), "computeMinor": int(version[2])}
    return properties


def _json(value: object, colon: str = ":") -> bytes:
    # Perfetto 52 refuses a trace in which any string ends in a backslash that is spelled plainly.
    return json.dumps(value, separators=(",", colon)).encode().replace(rb"\\", rb"\u005c")


def _microseconds(nanoseconds: Array) -> pa.Array:
    """Return each time as decimal text. It is exact, since no float is involved."""
    whole, fraction = np.divmod(nanoseconds, 1000)
    return join(_value(pa.array(whole)), _FRACTIONS.take(fraction))


def _value(column: pa.Array | tuple[pa.Array, ...]) -> pa.Array:
    """Return each value as JSON."""
    if isinstance(column, tuple):
        x, y, z = map(_value, column)
        return join(b"[", x, b",", y, b",", z, b"]")
    if pa.types.is_string(column.type):
        texts = column.dictionary_encode()
        return column_of(map(_json, texts.dictionary.to_pylist())).take(texts.indices)
    return column.cast(pa.large_string()).view(BINARY)

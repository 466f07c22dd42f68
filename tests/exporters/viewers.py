"""Reads both kinds of trace by their viewers' rules, and fails on what a viewer would lose."""

import gzip
import json
from collections import defaultdict
from dataclasses import dataclass, field
from decimal import Decimal

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


@dataclass(eq=False)
class Slice:
    name: str
    category: str
    start_ns: int
    end_ns: int | None  # None for an instant
    args: dict
    track: object
    row: str  # the names of its process and its track
    inside: "Slice | None" = None
    stack: list = field(default_factory=list)  # from the outside in, as `name (file:line)`

    @property
    def times(self):
        return self.start_ns, self.end_ns


@dataclass
class Counter:
    unit: str
    points: list = field(default_factory=list)  # (time_ns, value), each until the next


@dataclass
class Timeline:
    origin_ns: int
    slices: list = field(default_factory=list)
    arrows: list = field(default_factory=list)  # (from, to)
    notices: list = field(default_factory=list)
    steps: list = field(default_factory=list)
    counters: dict = field(default_factory=dict)  # by row and name

    def add(self, each):
        if each.category == "gpufl":
            self.notices.append(each.name)
        elif each.category == "step":
            self.steps.append(each)
        else:
            self.slices.append(each)

    def __getitem__(self, name):
        (found,) = (each for each in self.slices if each.name == name)
        return found

    def counter(self, name):
        (found,) = (each for row, each in self.counters.items() if row.endswith(f" {name}"))
        return found

    def of(self, category):
        return [each for each in self.slices if each.category == category]

    @property
    def named_arrows(self):
        return sorted((tail.name, head.name) for tail, head in self.arrows)


def read_bytes(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read_perfetto(path):
    trace = Trace.FromString(read_bytes(path))
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field that Perfetto does not know"
    assert trace.packet[0].sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    assert {packet.trusted_packet_sequence_id for packet in trace.packet} == {1}

    rows, pids, interned, events = {0: ""}, {}, defaultdict(dict), []
    counters = {}
    for packet in trace.packet:
        for kind, entries in packet.interned_data.ListFields():
            for entry in entries:
                assert entry.iid not in interned[kind.name]
                interned[kind.name][entry.iid] = _interned(kind.name, entry, interned)
        if packet.HasField("clock_snapshot"):
            clocks = {clock.clock_id: clock.timestamp for clock in packet.clock_snapshot.clocks}
            timeline = Timeline(clocks[1] - clocks[6])
        elif packet.HasField("track_descriptor"):
            _describe(track := packet.track_descriptor, rows, pids)
            if track.HasField("counter"):
                counters[track.uuid] = Counter(track.counter.unit_name)
                timeline.counters[rows[track.uuid]] = counters[track.uuid]
        elif packet.track_event.type == TrackEvent.TYPE_COUNTER:
            assert packet.timestamp < 2**63, "a negative time"
            event = packet.track_event
            counters[event.track_uuid].points.append((packet.timestamp, event.double_counter_value))
        elif packet.HasField("track_event"):
            events.append((packet, _begun(packet, rows, interned)))

    stacks, flows = defaultdict(list), {}
    for packet, begun in sorted(events, key=lambda pair: pair[0].timestamp):
        event = packet.track_event
        stack = stacks[event.track_uuid]
        if event.type == TrackEvent.TYPE_SLICE_END:
            stack.pop().end_ns = packet.timestamp
            continue
        begun.inside = stack[-1] if stack else None
        timeline.add(begun)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append(begun)
        for flow in event.flow_ids:
            if flow in flows:
                timeline.arrows.append((flows[flow], begun))
            flows[flow] = begun
        timeline.arrows += [(flows.pop(flow), begun) for flow in event.terminating_flow_ids]
    assert not any(stacks.values())
    return timeline


def _interned(kind, entry, interned):
    if kind == "callstacks":
        return [interned["frames"][iid] for iid in entry.frame_ids]
    if kind != "frames":
        return entry.name if hasattr(entry, "name") else entry.str.decode()
    name = interned["function_names"][entry.function_name_id]
    if not entry.HasField("source_path_iid"):
        return name
    return f"{name} ({interned['source_paths'][entry.source_path_iid]}:{entry.line_number})"


def _describe(track, rows, pids):
    assert track.uuid not in rows
    if track.HasField("process"):
        assert track.process.pid not in pids.values()
        pids[track.uuid] = track.process.pid
    if track.HasField("thread"):
        assert track.thread.pid == pids[track.parent_uuid]
    name = track.name or track.process.process_name or track.thread.thread_name
    rows[track.uuid] = f"{rows[track.parent_uuid]} {name}".strip()


def _begun(packet, rows, interned):
    event = packet.track_event
    if event.type == TrackEvent.TYPE_SLICE_END:
        return None
    if event.name_iid:
        assert packet.sequence_flags & TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
    name = interned["event_names"][event.name_iid] if event.name_iid else event.name
    (category,) = [interned["event_categories"][i] for i in event.category_iids] or event.categories
    names = interned["debug_annotation_names"]
    texts = interned["debug_annotation_string_values"]
    args = {
        each.name or names[each.name_iid]: _value(each, texts) for each in event.debug_annotations
    }
    stack = interned["callstacks"][event.callstack_iid] if event.HasField("callstack_iid") else []
    track = event.track_uuid
    return Slice(name, category, packet.timestamp, None, args, track, rows[track], stack=stack)


def _value(annotation, texts):
    if annotation.HasField("string_value_iid"):
        return texts[annotation.string_value_iid]
    if kind := annotation.WhichOneof("value"):
        return getattr(annotation, kind)
    return [_value(item, texts) for item in annotation.array_values]


def _nanoseconds(microseconds):
    assert microseconds >= 0
    assert microseconds * 1000 % 1 == 0
    return int(microseconds * 1000)


def read_chrome(path):
    text = read_bytes(path)
    assert rb'\\"' not in text, "Perfetto takes the quote after an escaped backslash for text"
    trace = json.loads(text, parse_float=Decimal)
    timeline, names = Timeline(trace["baseTimeNanoseconds"]), {}
    stacks, flows, unended = defaultdict(list), {}, {}
    for event in trace["traceEvents"]:
        if event["ph"] == "M" and event["name"].endswith("_name"):
            key = event["pid"] if event["name"] == "process_name" else (event["pid"], event["tid"])
            assert key not in names
            names[key] = event["args"]["name"]
    for event in sorted(trace["traceEvents"], key=lambda event: event["ts"]):
        if event["ph"] == "M":
            continue
        track, now = (event["pid"], event["tid"]), _nanoseconds(event["ts"])
        if event["ph"] == "C":
            ((unit, value),) = event["args"].items()
            row = f"{names[event['pid']]} {event['name']}"
            timeline.counters.setdefault(row, Counter(unit)).points.append((now, float(value)))
            continue
        stack = stacks[track]
        if event["ph"] == "E":
            assert unended[track].name == event["name"]
            unended.pop(track).end_ns = now
            continue
        if event["ph"] in "sf":
            assert stack[-1].start_ns <= now <= stack[-1].end_ns, "an arrow on no slice"
            key = event["cat"], event["name"], event["id"]
            if event["ph"] == "s":
                assert key not in flows
                flows[key] = stack[-1]
            else:
                assert event["bp"] == "e"
                timeline.arrows.append((flows.pop(key), stack[-1]))
            continue
        end = now + _nanoseconds(event["dur"]) if event["ph"] == "X" else None
        args = {
            k: float(v) if isinstance(v, Decimal) else v for k, v in event.get("args", {}).items()
        }
        row = f"{names[event['pid']]} {names.get(track, '')}"
        begun = Slice(event["name"], event["cat"], now, end, args, track, row)
        if event["ph"] == "B":
            assert unended.setdefault(track, begun) is begun
        frame = event.get("sf")
        while frame is not None:
            entry = trace["stackFrames"][str(frame)]
            begun.stack.insert(0, entry["name"])
            frame = entry.get("parent")
        timeline.add(begun)
        if end is not None:
            while stack and stack[-1].end_ns <= now:
                stack.pop()
            begun.inside = stack[-1] if stack else None
            assert not stack or end <= stack[-1].end_ns, "slices overlap without nesting"
            stack.append(begun)
    assert not flows
    return timeline


READERS = {"perfetto": read_perfetto, "chrome": read_chrome}

"""Writes a trace in Chrome's JSON as PyTorch's profiler does, in one file or one for each rank."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from gpufl.engine.timeline.outline import HOST
from gpufl.engine.timeline.steps import StepMarks
from gpufl.engine.timeline.telemetry import TelemetrySteps
from gpufl.exporters.byte_columns import column_of
from gpufl.exporters.export import Export, Plan, Writer, first_line, plain_files
from gpufl.exporters.traces.chrome_slices import Arrows, JsonSpelling, slice_event
from gpufl.exporters.traces.collectives import groups_of
from gpufl.exporters.traces.counters import (
    XID_CATEGORY,
    XID_TRACK,
    Counter,
    counters_of,
    memory_counters,
    xids_of,
)
from gpufl.exporters.traces.describing import Describer
from gpufl.exporters.traces.json_text import as_json, json_column, microseconds
from gpufl.exporters.traces.labels import STEP_CATEGORY, STEP_TRACK, named_steps
from gpufl.exporters.traces.pieces import Batch, Choice, Content, write_contents
from gpufl.exporters.traces.slices import ProcessSlices
from gpufl.exporters.traces.trace import USABLE_IDS, Trace, keep_apart, outline_trace, spare_ids
from gpufl.model.process import Device
from gpufl.model.selection import spell_ranks
from gpufl.model.verdict import counted, some_names

_RANK_NAME = re.compile(r"rank-\d+\.json(?:\.gz)?")
_RANK_HEAD = re.compile(
    rb'\{"schemaVersion": 1,"distributedInfo": \{.*,"baseTimeNanoseconds": (\d+),\n'
)
_PLACE = b',"pid":%d,"tid":%d,"ts":'
_LAST_TRACK = 1 << 30  # With this sort index, a track comes after all others.
_NOTES = (-1, HOST)  # This stands in for the process and the device of the notices.
_DEVICE_KEYS = {
    "device": "id",
    "name": "name",
    "sms": "numSms",
    "max_threads_per_sm": "maxThreadsPerMultiprocessor",
    "registers_per_sm": "regsPerMultiprocessor",
    "shared_bytes_per_sm": "sharedMemPerMultiprocessor",
}


def plan(export: Export) -> Plan:
    trace = outline_trace(export)
    write, job_ranks = partial(_write, trace, export), trace.communicators.job_ranks
    if not export.per_rank:
        ranks = {job_ranks[index] for index in trace.processes}
        rank = (ranks.pop() or 0) if len(ranks) == 1 else None
        return Plan({"trace.json": partial(write, trace.processes, rank)})
    # Holistic Trace Analysis fails on a file that has only telemetry.
    files: dict[str, Writer] = {
        f"rank-{rank}.json": partial(write, processes, rank)
        for rank, processes in _by_rank(list(trace.outlines), job_ranks, export).items()
    }
    return Plan(files, partial(_outdated_ranks, export.origin_ns))


def _by_rank(shown: list[int], known: list[int | None], export: Export) -> dict[int, list[int]]:
    """Return each file's processes. Readers need a rank, so a process without one gets a spare."""
    members: dict[int, list[int]] = {}
    unranked: list[int] = []
    for index in shown:
        rank = known[index]
        (unranked if rank is None else members.setdefault(rank, [])).append(index)
    selected = {rank for rank in compress(known, export.view.processes) if rank is not None}
    if idle := selected - members.keys():
        export.warnings.append(f"No file for rank {spell_ranks(idle)}: it has nothing to show.")
    if shared := [rank for rank, processes in members.items() if len(processes) > 1]:
        export.warnings.append(
            f"Several processes share the file of rank {spell_ranks(shared)}. Their correlation "
            "ids repeat, so tools that join by them can confuse launches."
        )
    first = max((rank + 1 for rank in known if rank is not None), default=0)
    numbered = dict(enumerate(unranked, first))
    if len(shown) > 1 and numbered:
        told = (f"pid {export.processes[index]['pid']} as {at}" for at, index in numbered.items())
        export.notes.append(
            f"Numbered {counted(len(numbered), 'process')} without a rank: {some_names(told)}."
        )
    members |= {number: [index] for number, index in numbered.items()}
    return dict(sorted(members.items())) or {min(selected, default=0): []}


def _outdated_ranks(origin_ns: int, folder: Path, written: Collection[str]) -> list[Path]:
    """Return the other files of each earlier export in which the `written` names replace a rank.

    A job can be exported a few ranks at a time, so the other ranks of this capture stay, and so
    does a capture that has no rank in common with it. A capture is known by its time 0.
    """
    paths = plain_files(path for path in folder.glob("rank-*") if _RANK_NAME.fullmatch(path.name))
    heads = {path: _RANK_HEAD.fullmatch(first_line(path)) for path in paths}
    origins = {path: int(head[1]) for path, head in heads.items() if head}
    ranks = {name.removesuffix(".gz") for name in written}
    replaced = {path for path in origins if path.name.removesuffix(".gz") in ranks}
    earlier = {origins[path] for path in replaced} - {origin_ns}
    return [
        path
        for path, origin in origins.items()
        if path.name not in written and (path in replaced or origin in earlier)
    ]


def _write(
    trace: Trace, export: Export, processes: Sequence[int], rank: int | None, stream: BinaryIO
) -> None:
    write_contents(stream, _ChromeFile(trace, export, processes).contents(rank))


class _ChromeFile:
    """Some of a trace's processes. Each has a pid for its host, and one for each of its GPUs."""

    def __init__(self, trace: Trace, export: Export, processes: Sequence[int]) -> None:
        self._trace, self._export, self._processes = trace, export, processes
        self._groups = [(at, device) for at in processes for device in trace.devices(at)]
        hosts = {key: export.processes[key[0]]["pid"] for key in self._groups if key[1] == HOST}
        gpus = {key: key[1] for key in self._groups if key[1] != HOST}
        self._pids = keep_apart({**hosts, **gpus, _NOTES: None})
        self._spelling = JsonSpelling()
        self._arrows = Arrows([trace.outlines[at] for at in processes if at in trace.outlines])

    def contents(self, rank: int | None) -> Iterator[Content]:
        trace, export, processes = self._trace, self._export, self._processes
        # Holistic Trace Analysis takes the first text of the form `"rank": 0` for the file's rank.
        head: dict[str, object] = {"schemaVersion": 1}
        if rank is not None:
            size = {} if export.world_size is None else {"world_size": export.world_size}
            groups = groups_of(trace.communicators, processes)
            head["distributedInfo"] = {"rank": rank, **size, **groups}
        devices = {at: device for each in processes for at, device in export.devices[each].items()}
        head["deviceProperties"] = [_device_properties(devices[at]) for at in sorted(devices)]
        # Some versions of Perfetto would take "ns" for the unit of the times themselves.
        head |= {"displayTimeUnit": "ms", "baseTimeNanoseconds": trace.origin_ns}
        yield as_json(head, colon=": ")[:-1] + b',\n"traceEvents": ['

        # Each event begins with a comma, which the first of all must lose.
        yield b"".join(self._name_processes())[1:]
        for index in processes:
            yield from self._process(index)
        yield b"\n],\n"
        yield from self._spelling.stack_frames()
        other = {**export.metadata(), "processes": [export.processes[each] for each in processes]}
        yield b'"otherData":%b}\n' % as_json({"gpufl": other})

    def _name_processes(self) -> Iterator[bytes]:
        export, pid = self._export, self._pids[_NOTES]
        if export.notices:
            yield _naming("process", pid, 0, export.headline, 0)
        place = {"pid": pid, "tid": pid, "ts": self._trace.first_ns / 1000}
        for notice in export.notices:
            yield b",\n" + as_json({"ph": "i", "s": "t", "cat": "gpufl", "name": notice, **place})
        for order, (process, device) in enumerate(self._groups, 1):
            name = export.process_name(process)
            if device != HOST:
                name = f"{name} {export.device_name(process, device)}"
            yield _naming("process", self._pids[process, device], 0, name, order)

    def _process(self, index: int) -> Iterator[Content]:
        trace, pids = self._trace, self._pids
        slices = trace.slices(index) if index in trace.outlines else None
        spare = spare_ids({place.own_id for place in slices.places} if slices else ())
        counters_tid, steps_tid = next(spare), next(spare)
        if slices:
            yield from self._slices(slices, spare)
            gpus = (device for device in trace.devices(index) if device != HOST)
            for device in itertools.islice(gpus, 1):
                yield from _step_events(trace.steps(index), pids[index, device], steps_tid)
        for steps in trace.telemetry.get(index, ()):
            yield from _telemetry_events(steps, pids[index, steps.track.device], counters_tid)
        for levels in trace.memory(index):
            pid = pids[index, levels.pool.device]
            yield from _counter_events(memory_counters(levels), "memory", pid, counters_tid)

    def _slices(self, slices: ProcessSlices, spare: Iterator[int]) -> Iterator[Content]:
        """Yield the slices, and then the names of their tracks, whose order is known only then."""
        describer = Describer(self._trace, slices, self._spelling)
        ids: list[tuple[int, int]] = []
        places = column_of([])
        for window in slices.windows():
            if new := slices.tracks[len(ids) :]:
                for track in new:
                    tid = (
                        track.own_id if track.own_id and track.own_id in USABLE_IDS else next(spare)
                    )
                    ids.append((self._pids[slices.process.index, track.device], tid))
                places = column_of(_PLACE % each for each in ids)
            correlation = describer.ids(window, "correlation_id")
            event = slice_event(
                window,
                [describer.label(window), Choice(places, window.track)],
                self._spelling.stack(window.frame),
                describer.arguments(window, correlation),
            )
            arrow = self._arrows.events(slices, window, correlation[0], places)
            yield Batch(len(window), [*event, *arrow])
        for order, (track, both) in enumerate(sorted(zip(slices.tracks, ids, strict=True))):
            lane = f" (overlap {track.lane})" if track.lane else ""
            yield _naming("thread", *both, track.name + lane, order)


def _step_events(steps: Iterator[StepMarks], pid: int, tid: int) -> Iterator[Content]:
    """Yield a begin and an end for each step. With `dur`, analysis tools would take it for work."""
    place = b'","cat":%b%b' % (as_json(STEP_CATEGORY), _PLACE % (pid, tid))
    for at, (marks, name) in enumerate(named_steps(steps)):
        if not at:
            yield _naming("thread", pid, tid, STEP_TRACK, -1)
        begin = b',\n{"ph":"B","name":"', *name, place, microseconds(marks.start_ns), b"}"
        end = b',\n{"ph":"E","name":"', *name, place, microseconds(marks.end_ns), b"}"
        yield Batch(len(marks.number), [*begin, *end])


def _counter_events(
    counters: Iterator[Counter], category: str, pid: int, tid: int
) -> Iterator[Content]:
    for counter in counters:
        head = b',\n{"ph":"C","cat":%b,"name":%b' % (as_json(category), as_json(counter.name))
        unit = b',"args":{%b:' % as_json(counter.unit)
        for time_ns, values in counter.batches():
            value = Choice.each(json_column(pa.array(values)))
            parts = head, _PLACE % (pid, tid), microseconds(time_ns), unit, value, b"}}"
            yield Batch(len(values), parts)


def _telemetry_events(steps: TelemetrySteps, pid: int, tid: int) -> Iterator[Content]:
    """Yield a GPU's counters and Xids. They lack `dur`, so Holistic Trace Analysis skips them."""
    yield from _counter_events(counters_of(steps), "telemetry", pid, tid)
    if steps.xids:
        yield _naming("thread", pid, tid, XID_TRACK, _LAST_TRACK)
    for xid in xids_of(steps):
        label = b',\n{"ph":"i","s":"t","cat":%b,"name":%b' % (
            as_json(XID_CATEGORY),
            as_json(xid.name),
        )
        time = b"%d.%03d" % divmod(xid.time_ns, 1000)
        yield b'%b%b%b,"args":%b}' % (label, _PLACE % (pid, tid), time, as_json(xid.arguments))


def _naming(what: str, pid: int, tid: int, name: str, order: int) -> bytes:
    event = {"ph": "M", "pid": pid, "tid": tid, "ts": 0}
    events = (
        {**event, "name": f"{what}_name", "args": {"name": name}},
        {**event, "name": f"{what}_sort_index", "args": {"sort_index": order}},
    )
    return b"".join(b",\n" + as_json(each) for each in events)


def _device_properties(device: Device) -> dict[str, object]:
    known = dict(device)
    properties = {theirs: known[ours] for ours, theirs in _DEVICE_KEYS.items() if ours in known}
    if version := re.fullmatch(r"([0-9]{1,3})\.([0-9]{1,3})", device.get("compute_capability", "")):
        properties |= {"computeMajor": int(version[1]), "computeMinor": int(version[2])}
    return properties

"""Lays a capture's work, host calls and ranges out in rows of a bounded number of slices.

The events of a process are taken in order of time, a block at a time, and are merged at once.
"""

from __future__ import annotations

import mmap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture, origin_ns
from gpufl.engine.sorting import sorted_blocks
from gpufl.engine.timeline.lanes import TrackLanes
from gpufl.engine.timeline.slices import Names, Row, SliceMerger, Slices
from gpufl.engine.timeline.tracks import (
    TABLES_OF_LAYER,
    Source,
    Track,
    assign_tracks,
    count_events,
    shown_rows,
    sources_of,
)
from gpufl.model.arrays import Array, group, run_starts, split
from gpufl.model.blocks import blocks
from gpufl.model.workers import in_processes

FARTHEST_NS = 2**60  # Times are cut to this, so that a damaged one cannot overflow a difference.
_MOST_ROWS, _MOST_ROWS_OF_TRACK = 16384, 24  # The first limit holds for each layer.
# The layers divide the slices in this ratio.
_SHARES = {"ranges": 1, "calls": 1, "pauses": 1, "work": 4}
_TABLES = [table for tables in TABLES_OF_LAYER.values() for table in tables]
_NAMED_BY = {
    "ranges": "name",
    "marks": "name",
    "host_calls": "name",
    "kernels": "symbol",
    "memcpys": "kind",
}
# An event is a row of a table, and a name is the code of a text. Above either is the table's index.
_TABLE_BIT = 40


def table_of(number: int) -> tuple[str, int]:
    """Return the table of an event or a name, and its row or its code."""
    return _TABLES[number >> _TABLE_BIT], number & (1 << _TABLE_BIT) - 1


def by_table(events: Array) -> Iterator[tuple[str, Array, Array]]:
    """Yield each table that these events are of, with their indices and their rows."""
    for number, at in split(events >> _TABLE_BIT):
        yield _TABLES[number], at, events[at] - (number << _TABLE_BIT)


def template_names(process: ProcessView, table: str) -> Array:
    """Return the name of each template. Fills and pauses have only that of their table."""
    names = np.full(process.rows[table].template_count, _TABLES.index(table) << _TABLE_BIT)
    return names + process.codes(table, _NAMED_BY[table]) if table in _NAMED_BY else names


@dataclass
class Layer:
    """The ranges, calls, pauses or work, by row and time. Overlapping events get different rows."""

    tracks: list[Track]
    events: int  # How many have a track.
    left_out: int  # How many events belong to devices or processes past MOST_TRACKS.
    crowded: int = 0  # How many events overlap too many others to get a row of their own.
    merger: SliceMerger = field(init=False)

    def slices(self, most: int) -> tuple[Slices, int]:
        """Return `most` slices or fewer, or one in each row, and the resolution that gives them."""
        slices, _, least_ns = self.merger.finish()
        resolution_ns = slices.finest_for(most, least_ns)
        return slices.merged(slices.apart_at(resolution_ns)), resolution_ns

    @property
    def names(self) -> Names:
        return self.merger.finish()[1]

    def processes(self, slices: Slices) -> Array:
        """Return the process of each slice. They ascend."""
        of_track = np.array([track.process for track in self.tracks], np.int32)
        return of_track.take(slices.row // _MOST_ROWS_OF_TRACK)


def budgets(layers: Mapping[str, Layer], slices: int) -> dict[str, int]:
    """Divide the slices among the layers. What one layer does not need goes to the others."""
    found, shares = {}, dict(_SHARES)
    for name in sorted(_SHARES, key=lambda name: layers[name].events / shares[name]):
        found[name] = min(slices * shares[name] // sum(shares.values()), layers[name].events)
        slices -= found[name]
        del shares[name]
    return found


def lay_out(view: SelectedCapture, most_slices: int) -> dict[str, Layer]:
    """Return the layers, with times that count from the origin. Unfinished work is left out."""
    processes, workers = np.flatnonzero(view.processes).tolist(), view.whole.workers
    counts = {name: Counter[Source]() for name in TABLES_OF_LAYER}
    for found in in_processes(lambda at: count_events(view.process(at)), processes, workers):
        for name, own in found.items():
            counts[name].update(own)
    layers, track_of = {}, {}
    for name, own in counts.items():
        tracks, track_of[name] = assign_tracks(own, on_device=name == "work")
        placed = sum(map(own.__getitem__, track_of[name]))
        layers[name] = Layer(tracks, placed, own.total() - placed)
    most, origin = budgets(layers, most_slices), origin_ns(view.whole)
    # Forked workers see here which resolutions are ruled out by now, and so send less.
    least_ns = dict(
        zip(layers, np.ndarray((len(layers), 1), np.int64, mmap.mmap(-1, 1024)), strict=True)
    )

    def of_process(index: int) -> dict[str, tuple[Slices, Names, int, int]]:
        found, process = {}, view.process(index)
        for name, layer in layers.items():
            if any(map(process.file.has_rows, TABLES_OF_LAYER[name])) and layer.tracks:
                merger = SliceMerger(most[name], int(least_ns[name][0]))
                rows = _Rows(min(_MOST_ROWS_OF_TRACK, _MOST_ROWS // len(layer.tracks)))
                for events in _in_order(process, name, track_of[name], origin):
                    for part in rows.extend(events):
                        merger.add(*part)
                found[name] = (*merger.finish(), rows.crowded)
        return found

    for name, layer in layers.items():
        layer.merger = SliceMerger(most[name])
    for parts in in_processes(of_process, processes, workers):
        for name, (slices, names, thinned_ns, crowded) in parts.items():
            layer = layers[name]
            for row in slices.row[run_starts(slices.row)].tolist():
                layer.tracks[row // _MOST_ROWS_OF_TRACK].rows = row % _MOST_ROWS_OF_TRACK + 1
            layer.crowded += crowded
            layer.merger.add(slices, names, thinned_ns)
            least_ns[name][0] = layer.merger.least_ns
    return layers


class _Events(NamedTuple):
    start: Array
    end: Array
    track: Array
    name: Array
    event: Array

    def take(self, at: Array) -> _Events:
        return _Events(*(column.take(at) for column in self))


def _in_order(
    process: ProcessView, layer: str, track_of: Mapping[Source, int], origin: int
) -> Iterator[_Events]:
    """Yield the events that have a track in order of start, about a block at a time."""
    tracks, names = {}, {}  # These are by table and template.
    for table in filter(process.file.has_rows, TABLES_OF_LAYER[layer]):
        sources, index = sources_of(process, table)
        tracks[table] = np.array([track_of.get(each, -1) for each in sources], np.int16).take(index)
        names[table] = template_names(process, table)

    def from_origin(times: Array) -> Array:
        near: Array = np.clip(times - origin, -FARTHEST_NS, FARTHEST_NS)
        return near

    def starts(item: tuple[str, slice]) -> tuple[Array, Array]:
        table, block = item
        is_shown, start = shown_rows(process, table, block)
        if tracks[table].min() < 0:
            is_shown &= tracks[table].take(process.rows[table].template[block]) >= 0
        at = np.flatnonzero(is_shown)
        return from_origin(start[at]), at + (block.start + (_TABLES.index(table) << _TABLE_BIT))

    items = [(table, block) for table in tracks for block in blocks(len(process.rows[table]))]
    count = sum(len(process.rows[table]) for table in tracks)
    for start, own in sorted_blocks(starts, items, count):
        end, name = np.empty((2, len(own)), np.int64)
        track = np.empty(len(own), np.int16)
        for table, at, rows in by_table(own):
            template = process.rows[table].template[rows]
            end[at] = process.clipped(process.rows[table].times(rows)[1])
            track[at], name[at] = tracks[table].take(template), names[table].take(template)
        events = _Events(start, from_origin(end), track, name, own)
        # Of ranges that begin together, the outer comes first, and so is drawn above the others.
        yield events.take(np.lexsort((-events.end, events.start))) if layer == "ranges" else events


class _Rows:
    """The rows of one process's tracks in a layer, which are given their events in order."""

    def __init__(self, most_rows: int) -> None:
        self._most_rows, self.crowded = most_rows, 0
        self._lanes = defaultdict[int, TrackLanes](TrackLanes)
        self._rows: dict[int, Row] = {}

    def extend(self, events: _Events) -> Iterator[tuple[Slices, Names]]:
        for track, at in split(events.track):
            own = events if len(at) == len(events.track) else events.take(at)
            lanes = self._lanes[track].assign(own.start, own.end)
            self.crowded += int(np.count_nonzero(lanes >= self._most_rows))
            for lane, at in split(np.minimum(lanes, self._most_rows - 1)):
                start, end, _, name, event = own if len(at) == len(lanes) else own.take(at)
                number = track * _MOST_ROWS_OF_TRACK + lane
                slices = self._rows.setdefault(number, Row(number)).extend(start, end, event)
                first = group(name)[1]
                yield slices, Names(name[first], slices.place[first])

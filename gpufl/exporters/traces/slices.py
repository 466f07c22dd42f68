"""One process's events as slices on tracks, in windows of a bounded size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.job import row_frames
from gpufl.engine.sorting import sorted_blocks
from gpufl.engine.timeline.lanes import Lanes, NestedLanes
from gpufl.engine.timeline.outline import HOST, HOST_TABLES, SLICE_TABLES, Outline, slice_times
from gpufl.exporters.byte_columns import batches
from gpufl.model.arrays import Array, group, run_starts, split
from gpufl.model.blocks import blocks
from gpufl.model.disk_arrays import long_zeros

_ALL_THREADS, _THREAD, _PAUSES, _STREAM, _UNFINISHED = range(5)  # The kinds of track, from the top.
_RANGES, _MARKS, _CALLS = map(SLICE_TABLES.index, ("ranges", "marks", "host_calls"))
_WINDOW_SLICES = 1 << 15
_WINDOW_ARROWS = 1 << 18  # A graph's launch has an arrow to each of its nodes.
_WIDEST_SPAN = 1 << 20  # Counts that lie within so many are read and written in one piece.
_ROW_BITS = 40  # An event's number has its table above these bits, and its row within them.


class Track(NamedTuple):
    device: int
    kind: int
    number: int  # The id of the thread or the stream.
    lane: int = 0  # A slice that would overlap others without nesting gets a lane above 0.

    @property
    def is_thread(self) -> bool:
        return self.kind == _THREAD

    @property
    def own_id(self) -> int | None:
        """The id of the thread or the stream, which only its first lane may use."""
        return self.number if self.kind in (_THREAD, _STREAM) and not self.lane else None

    @property
    def name(self) -> str:
        names = ("ranges of all threads", "thread {}", "gpufl's pauses", "stream {}", "unfinished")
        return names[self.kind].format(self.number)


@dataclass
class Window:
    """Each array has an entry for each slice, in order of start. Times count from the origin.

    A mark is an instant. So is an event without times, on a track of its own, where its launch call
    ended, or else where its process was last seen.
    """

    table: Array  # An index into SLICE_TABLES.
    row: Array
    template: Array  # The templates of SLICE_TABLES are numbered end to end.
    start_ns: Array
    end_ns: Array
    untimed: Array
    track: Array  # An index into the process's tracks.
    frame: Array  # The innermost frame in the process's stacks, or 0.
    call: Array  # The row of the call from which an arrow leads here, or -1.
    launched: Array  # How many arrows leave here.

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, some: Array | slice) -> Window:
        return Window(*(getattr(self, each.name)[some] for each in fields(self)))

    @property
    def instant(self) -> Array:
        mask: Array = self.untimed | (self.table == _MARKS)
        return mask

    def some_calls(self) -> Array:
        """Return `call`, with a call of a near row in place of each -1."""
        return np.where(self.call < 0, self.call.max(), self.call)

    @cached_property
    def by_table(self) -> list[tuple[str, Array, Array]]:
        """Each table that has slices here, with their positions and their rows."""
        return [(SLICE_TABLES[table], at, self.row.take(at)) for table, at in split(self.table)]


class ProcessSlices:
    """Lays out the host's slices and then the GPUs', so that a call comes before its work."""

    def __init__(self, process: ProcessView, outline: Outline, origin_ns: int) -> None:
        self.process, self.origin_ns = process, origin_ns
        self._last_ns = max(outline.last_ns, origin_ns)
        counts = [process.rows[table].template_count for table in SLICE_TABLES]
        self.first_templates = np.cumsum([0, *counts])
        # A place is a track's first lane. A template has one, and another for events without times.
        columns = np.concatenate([self._places_of(table) for table in SLICE_TABLES], axis=1)
        unfinished = columns * [[1], [0], [0]] + [[0], [_UNFINISHED], [0]]
        columns = np.concatenate([columns, unfinished], axis=1)
        self._place_of, examples = group(*columns)
        self._kind_of = columns[1, examples]
        self.places = [Track(*each) for each in columns[:, examples].T.tolist()]
        self.tracks: list[Track] = []  # Each window adds those that it is the first to use.
        self._track_numbers: dict[Track, int] = {}
        self._lanes, self._nested_lanes = Lanes(), NestedLanes()

        self._call_frames = row_frames(process, "host_calls")
        self._call_tracks = long_zeros(len(process.calls), np.int32)
        self.launched = long_zeros(len(process.calls), np.int32)  # The arrows of each call.
        for table in WORK_TABLES:
            for block in blocks(len(process.rows[table])):
                rows = process.selected_rows(table, block)
                calls = self._calls(table, rows)
                count_in(
                    self.launched, calls[(calls >= 0) & (process.rows[table].start[rows] != 0)]
                )

    def _places_of(self, table: str) -> Array:
        """Return each template's device, kind of track, and thread or stream."""
        rows = self.process.rows[table]
        if table not in HOST_TABLES:
            place = np.broadcast_arrays(rows.shared("device"), _STREAM, rows.shared("stream"))
        else:
            own = (rows.shared("all_threads") == 0) & (table != "pauses")
            kind = np.where(own, _THREAD, _PAUSES if table == "pauses" else _ALL_THREADS)
            place = np.broadcast_arrays(HOST, kind, rows.shared("thread") * own)
        return np.array(place, np.int64)

    def _calls(self, table: str, rows: Array | slice) -> Array:
        """Return the row of each piece of work's launch call, or -1 if that is not selected."""
        calls: Array = self.process.call_of[table][rows]
        if self.process.is_filtered and len(self.process.calls):
            return np.where(self.process.selected_mask("host_calls")[calls.clip(0)], calls, -1)
        return calls

    def _times(self, table: str, rows: Array | slice) -> tuple[Array, Array, Array]:
        """Return the starts and ends of these rows' slices, and a mask of those without times."""
        start, end, untimed = slice_times(self.process, table, rows)
        if untimed.any():
            end[untimed] = self._last_ns
            if table in WORK_TABLES:
                at = np.flatnonzero(untimed & ((calls := self._calls(table, rows)) >= 0))
                end[at] = slice_times(self.process, "host_calls", calls[at])[1]
            start[untimed] = end[untimed]
        return start - self.origin_ns, end - self.origin_ns, untimed

    def call_times(self, window: Window) -> tuple[Array, Array]:
        """Return the start and end of each slice's call, or of another call if it has none."""
        return self._times("host_calls", window.some_calls())[:2]

    def call_tracks(self, window: Window) -> Array:
        tracks: Array = self._call_tracks[window.some_calls()]
        return tracks

    def windows(self) -> Iterator[Window]:
        for starts, events in chain(self._in_order(on_host=True), self._in_order(on_host=False)):
            done = 0
            while len(near := starts[done : done + 2 * _WINDOW_SLICES]):
                # Events that start together are ordered among themselves, so they stay together.
                count = int(np.searchsorted(near, near[:_WINDOW_SLICES][-1], "right"))
                window = self._window(events[done : done + count])
                parts = list(batches(window.launched, count, _WINDOW_ARROWS))
                yield from (window[at] for at in parts) if len(parts) > 1 else [window]
                done += count

    def _in_order(self, on_host: bool) -> Iterator[tuple[Array, Array]]:
        """Yield the starts and the numbers of the host's or the GPUs' events, by start."""
        process = self.process

        def events(item: tuple[int, slice]) -> tuple[Array, Array]:
            table = SLICE_TABLES[item[0]]
            rows = process.selected_rows(table, item[1])
            numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            return self._times(table, rows)[0], numbers + (item[0] << _ROW_BITS)

        items = [
            (at, block)
            for at, table in enumerate(SLICE_TABLES)
            if (table in HOST_TABLES) == on_host
            for block in blocks(len(process.rows[table]))
        ]
        return sorted_blocks(events, items, sum(block.stop - block.start for _, block in items))

    def _window(self, events: Array) -> Window:
        process, count = self.process, len(events)
        template, track, frame, call, launched = np.zeros((5, count), np.int32)
        start, end = np.empty((2, count), np.int64)
        tables, untimed = (events >> _ROW_BITS).astype(np.int8), np.empty(count, np.bool_)
        row, call[:] = events & (1 << _ROW_BITS) - 1, -1
        window = Window(tables, row, template, start, end, untimed, track, frame, call, launched)
        for table, at, rows in window.by_table:
            first_template = self.first_templates[SLICE_TABLES.index(table)]
            template[at] = process.rows[table].template[rows] + first_template
            start[at], end[at], untimed[at] = self._times(table, rows)
            if table == "host_calls":
                frame[at], launched[at] = self._call_frames[rows], self.launched[rows]
            elif table not in HOST_TABLES:
                frame[at] = process.frames_of(table, rows)
            if table in WORK_TABLES:
                call[at] = self._calls(table, rows)
        call[untimed] = -1
        if len(tied := np.flatnonzero(start[1:] == start[:-1])):
            # Of slices that start together, the outer comes first: a range, and then the longest.
            tied, order = np.union1d(tied, tied + 1), np.arange(count)
            order[tied] = tied[np.lexsort((-end[tied], tables[tied] != _RANGES, start[tied]))]
            window = window if (order[tied] == tied).all() else window[order]
        window.track = self._tracks_of(window)
        if len(calls := np.flatnonzero(window.table == _CALLS)):
            self._call_tracks[window.row.take(calls)] = window.track.take(calls)
        return window

    def _tracks_of(self, window: Window) -> Array:
        place = self._place_of.take(window.template + window.untimed * self.first_templates[-1])
        kind, lane = self._kind_of.take(place), np.zeros(len(window), np.int32)
        for chosen, lanes in (
            (kind <= _THREAD, self._nested_lanes),
            ((kind == _STREAM) | (kind == _PAUSES), self._lanes),
        ):
            if chosen.any():
                at = slice(None) if chosen.all() else chosen
                lane[at] = lanes.assign(window.start_ns[at], window.end_ns[at], place[at])
        index, first = group(place, lane)
        used = zip(place[first].tolist(), lane[first].tolist(), strict=True)
        numbers = [self._number(self.places[at]._replace(lane=own)) for at, own in used]
        return np.array(numbers, np.int32).take(index)

    def _number(self, track: Track) -> int:
        if self._track_numbers.setdefault(track, len(self.tracks)) == len(self.tracks):
            self.tracks.append(track)
        return self._track_numbers[track]


def count_in(counts: Array, keys: Array) -> Array:
    """Add one to a long array for each key, and return each key's count before its own turn."""
    if not len(keys) or (last := int(keys.max())) - (first := int(keys.min())) > _WIDEST_SPAN:
        return _count_in(counts, keys)
    span = np.array(counts[first : last + 1])
    before = _count_in(span, keys - first)
    counts[first : last + 1] = span
    return before


def _count_in(counts: Array, keys: Array) -> Array:
    if (keys[1:] > keys[:-1]).all():
        before: Array = counts[keys]
        counts[keys] = before + 1
        return before
    order = np.argsort(keys, kind="stable")
    first = run_starts(keys.take(order))
    distinct, sizes = keys.take(order.take(first)), np.diff(first, append=len(keys))
    before, found = counts[distinct], np.empty(len(keys), np.int64)
    counts[distinct] = before + sizes
    found[order] = np.arange(len(keys)) - np.repeat(first - before, sizes)
    return found

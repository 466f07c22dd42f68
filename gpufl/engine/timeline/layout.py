"""A capture's work, host calls and ranges, laid out in a bounded number of tracks and rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from gpufl.engine.arrow_columns import values
from gpufl.engine.launches import WORK_TABLES
from gpufl.engine.selection import origin_ns
from gpufl.engine.timeline.lanes import assign_lanes
from gpufl.engine.timeline.merging import Rows
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, group, has_times

MOST_TRACKS = 4096  # of a layer
MOST_ROWS = 16384
_MOST_TRACKS_OF_OWNER = 32
_MOST_ROWS_OF_TRACK = 24
_LATEST_NS = 2**60  # a damaged time must not make a difference wrap


@dataclass
class Track:
    """A stream or a thread. The least used of a device or process may share one track."""

    process: int
    device: int | None
    ids: list[int]
    rows: int = 1


@dataclass
class Layer:
    """Events of one kind, ordered by row and time. Overlapping events get different rows."""

    tracks: list[Track]
    rows: Rows
    events: Array  # each one's row in the layer's tables, taken end to end
    crowded: int  # events that overlap too many others for a row of their own
    left_out: int  # events of the devices and processes past MOST_TRACKS


def numbers(tables: Sequence[pa.Table], column: str) -> Array:
    """That column of all the tables, end to end, with 0 for null."""
    return np.concatenate([values(table, column) for table in tables])


def lay_out(stored: StoredCapture) -> dict[str, Layer]:
    """Times count from the capture's origin. Unfinished work has none, and is left out."""
    origin = origin_ns(stored)
    work = [stored.table(name) for name in WORK_TABLES]
    return {
        "ranges": _layer([stored.table("ranges")], "thread", origin, nested=True),
        "calls": _layer([stored.table("host_calls")], "thread", origin),
        "work": _layer(work, "stream", origin),
    }


def _layer(tables: Sequence[pa.Table], key: str, origin: int, nested: bool = False) -> Layer:
    start, end = numbers(tables, "start_ns"), numbers(tables, "end_ns")
    timed = np.flatnonzero(has_times(start, end))
    columns = ("process", "device", key) if key == "stream" else ("process", key)
    tracks, track_of = _tracks([numbers(tables, name)[timed] for name in columns])
    events, track_of = timed[track_of >= 0], track_of[track_of >= 0].astype(np.uint16)
    start, end = (
        np.clip(times[events] - origin, -_LATEST_NS, _LATEST_NS) for times in (start, end)
    )

    # Two stable sorts, of nearly ordered times and of small keys, beat one lexsort.
    order = np.lexsort((-end, start)) if nested else np.argsort(start, kind="stable")
    order = order[np.argsort(track_of[order], kind="stable")]
    edges = np.searchsorted(track_of[order], np.arange(len(tracks) + 1))
    most_rows = min(_MOST_ROWS_OF_TRACK, MOST_ROWS // max(len(tracks), 1))
    row, rows_before, crowded = np.zeros(len(order), np.uint16), 0, 0
    for track, (first, stop) in zip(tracks, pairwise(edges), strict=True):
        own = order[first:stop]
        lanes = assign_lanes(start[own], end[own])
        track.rows = min(int(lanes.max()) + 1, most_rows)
        crowded += int(np.count_nonzero(lanes >= most_rows))
        row[first:stop] = rows_before + np.minimum(lanes, most_rows - 1)
        rows_before += track.rows
    by_row = np.argsort(row, kind="stable")
    order = order[by_row]
    rows = Rows(row[by_row].astype(np.int32), start[order], end[order])
    return Layer(tracks, rows, events[order], crowded, len(timed) - len(events))


def _tracks(columns: Sequence[Array]) -> tuple[list[Track], Array]:
    """The tracks in order, and each event's track, or -1."""
    place_of, example = group(*columns)
    counts = np.bincount(place_of)
    # A place is its process, perhaps a device, its stream or thread, and its number.
    keys = (column[example].tolist() for column in columns)
    places = sorted(zip(*keys, range(len(counts)), strict=True))
    owners = [list(own) for _, own in groupby(places, lambda place: place[:-2])][:MOST_TRACKS]
    most = min(_MOST_TRACKS_OF_OWNER, MOST_TRACKS // max(len(owners), 1))

    tracks: list[Track] = []
    track_of_place = np.full(len(counts), -1)
    for own in owners:
        for members in _share(own, counts, most):
            process, *device, _, _ = members[0]
            track_of_place[[place[-1] for place in members]] = len(tracks)
            ids = [place[-2] for place in members]
            tracks.append(Track(process, device[0] if device else None, ids))
    return tracks, track_of_place[place_of]


def _share(places: list[Any], counts: Array, most: int) -> list[list[Any]]:
    if len(places) <= most:
        return [[place] for place in places]
    busiest = sorted(places, key=lambda place: -counts[place[-1]])
    return [*([place] for place in sorted(busiest[: most - 1])), busiest[most - 1 :]]

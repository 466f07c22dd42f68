"""Gives a capture's streams and threads a bounded number of tracks in the page's timeline."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from gpufl.engine.joins import WORK_TABLES
from gpufl.engine.process_view import ProcessView
from gpufl.model.arrays import Array, group, has_times, sums
from gpufl.model.blocks import blocks

TABLES_OF_LAYER = {
    "ranges": ("ranges", "marks"),
    "calls": ("host_calls",),
    "pauses": ("pauses",),
    "work": WORK_TABLES,
}
MOST_TRACKS = 4096  # This limit holds for each layer.
_MOST_TRACKS_OF_OWNER = 32  # A device owns its streams' tracks, and a process its threads'.


class Source(NamedTuple):
    """A stream or a thread."""

    process: int
    device: int  # It is 0 for a thread.
    id: int


@dataclass
class Track:
    """A stream or a thread. The least used ones of a device or a process may share a track."""

    process: int
    device: int | None
    ids: list[int]
    rows: int = 1


def shown_rows(process: ProcessView, table: str, block: slice) -> tuple[Array, Array]:
    """Return a mask of the block's selected rows that have times, and when each row starts."""
    start, end = map(process.clipped, process.rows[table].times(block))
    return has_times(start, end) & process.selected_mask(table)[block], start


def sources_of(process: ProcessView, table: str) -> tuple[list[Source], Array]:
    """Return the streams or threads of a table, and each template's index into them."""
    rows = process.rows[table]
    keys = [
        rows.shared(name) for name in ("device", "stream" if table in WORK_TABLES else "thread")
    ]
    index, first = group(*keys)
    pairs = zip(*(key[first].tolist() for key in keys), strict=True)
    return [Source(process.index, *pair) for pair in pairs], index


def count_events(process: ProcessView) -> dict[str, Counter[Source]]:
    """Return, for each layer, how many events each stream or thread has to show."""
    found = {layer: Counter[Source]() for layer in TABLES_OF_LAYER}
    for layer, tables in TABLES_OF_LAYER.items():
        for table in filter(process.file.has_rows, tables):
            rows, (sources, index) = process.rows[table], sources_of(process, table)
            counts = np.zeros(len(index), np.int64)
            for block in blocks(len(rows)):
                shown = rows.template[block][shown_rows(process, table, block)[0]]
                counts += np.bincount(shown, minlength=len(index))
            by_source = sums(index, counts, len(sources)).tolist()
            found[layer] += Counter(dict(zip(sources, by_source, strict=True)))
    return found


def assign_tracks(
    counts: Mapping[Source, int], on_device: bool
) -> tuple[list[Track], dict[Source, int]]:
    """Return the tracks in order, and the track of each source that got one."""
    owners = [list(own) for _, own in groupby(sorted(counts), lambda each: each[:2])][:MOST_TRACKS]
    most = min(_MOST_TRACKS_OF_OWNER, MOST_TRACKS // max(len(owners), 1))
    tracks: list[Track] = []
    track_of: dict[Source, int] = {}
    for own in owners:
        for members in _share_tracks(own, counts, most):
            track_of |= dict.fromkeys(members, len(tracks))
            device = members[0].device if on_device else None
            tracks.append(Track(members[0].process, device, [source.id for source in members]))
    return tracks, track_of


def _share_tracks(
    sources: list[Source], counts: Mapping[Source, int], most: int
) -> list[list[Source]]:
    """Give each source a track. If there are too many, the least used ones share the last."""
    if len(sources) <= most:
        return [[source] for source in sources]
    busiest = sorted(sources, key=lambda source: -counts[source])
    return [*([source] for source in sorted(busiest[: most - 1])), busiest[most - 1 :]]

"""The events of slices and arrows in Chrome's JSON, and the table of their stacks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from gpufl.engine.timeline.outline import Outline
from gpufl.exporters.byte_columns import column_of, join
from gpufl.exporters.frame_labels import frame_label
from gpufl.exporters.traces.describing import Spelling
from gpufl.exporters.traces.json_text import as_json, integers, json_column, microseconds
from gpufl.exporters.traces.labels import Label, Value
from gpufl.exporters.traces.pieces import Choice, Overwrite, Part, only, sizes_of
from gpufl.exporters.traces.slices import ProcessSlices, Window, count_in
from gpufl.model.arrays import Array
from gpufl.model.blocks import blocks
from gpufl.model.disk_arrays import long_zeros

_MOST_IDS = 2**32  # CUPTI has no more. An id that lies further above the least is damaged.


class JsonSpelling(Spelling):
    """Each member of an object begins with a comma."""

    def __init__(self) -> None:
        super().__init__()
        self._used_stacks: set[int] = set()

    def labels(self, labels: Sequence[Label]) -> pa.Array:
        category = cache(as_json)
        return column_of(b',"cat":%b,"name":%b' % (category(a), as_json(b)) for a, b in labels)

    def argument(self, name: str, value: Value) -> bytes:
        return b",%b:%b" % (as_json(name), as_json(value))

    def column(self, name: str, values: pa.Array) -> pa.Array:
        return join(b",%b:" % as_json(name), json_column(values))

    def integers(self, name: str, values: Array) -> Sequence[Part]:
        return b",%b:" % as_json(name), integers(values)

    def refer_to_stacks(self, numbers: Array) -> pa.Array:
        """A slice's `sf` is the key of its innermost frame in the file's `stackFrames`."""
        self._used_stacks.update(listed := numbers.tolist())
        return column_of(b',"sf":%d' % at if at else b"" for at in listed)

    def stack_frames(self) -> Iterator[bytes]:
        """Yield the `stackFrames` that the slices so far need."""
        frame, parent = self.stacks.frame, self.stacks.parent
        used = {0}
        for at in self._used_stacks:
            while at not in used:
                used.add(at)
                at = parent[at]
        if not (needed := sorted(used)[1:]):
            return
        members = cache(self._members)
        for block in blocks(len(needed)):
            yield (b"," if block.start else b'"stackFrames":{') + b",".join(
                b'\n"%d":%b,"parent":"%d"}' % (at, members(frame[at]), parent[at])
                if parent[at]
                else b'\n"%d":%b}' % (at, members(frame[at]))
                for at in needed[block]
            )
        yield b"},\n"

    def _members(self, at: int) -> bytes:
        """Return a frame's object without its parent and its closing brace."""
        frame, begins_call = self.stacks.frames[at]
        label = frame_label(frame)
        entry: dict[str, object] = {"name": label, "category": frame.kind.name.lower()}
        # Viewers ignore these, with which gpufl reads the frame back whole.
        texts = {"file": frame.file, "detail": frame.detail}
        entry |= {key: text for key, text in texts.items() if text not in label}
        return as_json(entry | ({"begins_call": True} if begins_call else {}))[:-1]


def slice_event(
    window: Window, placed: Sequence[Part], stack: Sequence[Part], arguments: Sequence[Part]
) -> list[Part]:
    """`placed` has each slice's label and track, and ends in the key of its time."""
    instant, duration = window.instant, microseconds(window.end_ns - window.start_ns)
    return [
        *only(instant, lambda: [b',\n{"ph":"i","s":"t"']),
        *only(~instant, lambda: [b',\n{"ph":"X","dur":', duration]),
        *placed,
        microseconds(window.start_ns),
        *stack,
        b',"args":',
        Overwrite(b"{"),  # It takes the place of the first argument's comma.
        *arguments,
        *only(sizes_of(arguments, len(window)) == 0, lambda: [b","]),
        b"}}",
    ]


class Arrows:
    """The arrows of one file, from each launch call to its work.

    TraceLens finds a call's work through the arrow whose id is the call's correlation id, as in
    PyTorch's traces. But viewers need distinct ids, and correlation ids repeat in a graph's replay
    and across processes. So the first arrow with a correlation id keeps it, and the others get ids
    that no call in the file has.
    """

    def __init__(self, outlines: Sequence[Outline]) -> None:
        self._least_id = min((each.least_id for each in outlines), default=0)
        self._next_spare = max((each.highest_id for each in outlines), default=0) + 1
        count = min(max(self._next_spare - self._least_id, 0), _MOST_IDS)
        self._is_taken = long_zeros(count, np.bool_)  # For each id from the least on.

    def events(
        self, slices: ProcessSlices, window: Window, own_ids: Array, places: pa.Array
    ) -> Sequence[Part]:
        """Return an arrow for each slice that has a launch call. `places` spells each track."""
        if not (has_call := window.call >= 0).any():
            return ()
        # Clocks can put work before its call, and viewers drop an arrow that runs backwards. It
        # then lies just inside the call if the work still ran, and else points the other way.
        (call_ns, returned_ns), work_ns = slices.call_times(window), window.start_ns
        is_early = work_ns < call_ns
        call_ns = np.minimum(call_ns + is_early, returned_ns)
        too_early = is_early & (window.end_ns <= call_ns)
        # An arrow that ends on its call would have TraceLens take the call for its own work.
        label = b',"cat":"ac2g","name":"ac2g","id":', self._ids(own_ids, has_call & ~too_early)
        call, work = slices.call_tracks(window), window.track
        tail = Choice(places, np.where(too_early, work, call))
        head = Choice(places, np.where(too_early, call, work))
        begin = b',\n{"ph":"s"', *label, tail, microseconds(np.where(too_early, work_ns, call_ns))
        end = b'},\n{"ph":"f","bp":"e"', *label, head, microseconds(np.maximum(call_ns, work_ns))
        return only(has_call, lambda: [*begin, *end, b"}"])

    def _ids(self, own_ids: Array, may_keep: Array) -> Part:
        least, stop = self._least_id, self._least_id + len(self._is_taken)
        keeps = may_keep & (own_ids >= least) & (own_ids < stop)
        keeps[keeps] = count_in(self._is_taken, own_ids[keeps] - least) == 0
        spare = np.arange(self._next_spare, self._next_spare + len(keeps))
        self._next_spare += len(keeps)
        return integers(np.where(keeps, own_ids, spare))

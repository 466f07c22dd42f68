"""The page's timeline: a bounded number of slices, each an event or a block of merged ones."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypedDict

import numpy as np

from gpufl.engine.gaps import sampling_setup_period
from gpufl.engine.intervals import NEVER
from gpufl.engine.process_view import ProcessView
from gpufl.engine.selection import SelectedCapture, origin_ns
from gpufl.engine.timeline.layout import budgets, lay_out
from gpufl.engine.timeline.slices import Slices
from gpufl.engine.timeline.tracks import MOST_TRACKS, Track
from gpufl.model.arrays import Array, runs
from gpufl.model.blocks import in_blocks
from gpufl.model.verdict import counted
from gpufl.model.wording import clip, duration
from gpufl.reporters.html.flame_data import FlameSection
from gpufl.reporters.html.packing import most_used, pack, scaled
from gpufl.reporters.html.templating import render
from gpufl.reporters.html.timeline_events import (
    LONGEST_RANGE,
    EventName,
    SliceEvents,
    describe_name,
    look_up,
    shape_text,
)
from gpufl.reporters.html.timeline_steps import TimelineSteps
from gpufl.reporters.html.timeline_telemetry import TimelineTelemetry
from gpufl.sections.section import Report
from gpufl.sections.summary import Summary

MOST_SLICES = 300_000
_MOST_NAMES = 20_000
_MOST_SHAPES = 5_000
_NOUNS = {"ranges": "range", "calls": "host call", "pauses": "pause", "work": "GPU operation"}


class _TrackEntry(TypedDict):
    label: str
    kind: str
    row: int
    rows: int
    device: int | None


class _TelemetryEntry(TypedDict):
    kind: str
    gpu: int


class _ProcessEntry(TypedDict):
    label: str
    process: int
    tracks: list[_TrackEntry | _TelemetryEntry]


class _MergedName(NamedTuple):
    text: str
    kernel: int | None  # An index into the summary's kernels.
    slice: int  # One of the slices that it was merged into.


class TimelineSection:
    """Renders the timeline with the data that script/timeline/model.js reads."""

    def __init__(self, view: SelectedCapture, report: Report[Summary], flame: FlameSection) -> None:
        self._view, self._report, self._flame = view, report, flame
        self._layers = lay_out(view, MOST_SLICES)
        self._setup = _setup_period(view)
        self._telemetry, self._steps = TimelineTelemetry(view), TimelineSteps(view, report)

    def render(self, scale: float) -> str:
        """Return the section's HTML, with every limit on its size multiplied by `scale`."""
        if not any(layer.tracks for layer in self._layers.values()):
            return render("timeline.html", report=self._report, data=None)
        most = budgets(self._layers, scaled(MOST_SLICES, scale))
        merged = {name: layer.slices(most[name]) for name, layer in self._layers.items()}
        slices = {name: each[0] for name, each in merged.items()}
        start, end, busy, count, event = (
            np.concatenate([getattr(each, column) for each in slices.values()])
            for column in ("start_ns", "end_ns", "busy_ns", "count", "event")
        )
        process = np.concatenate([self._layers[n].processes(own) for n, own in slices.items()])
        events = look_up(self._view, process, event, count == 1)
        examples, name, unnamed = most_used([events.name], busy, scaled(_MOST_NAMES, scale))
        named = events.name[examples]
        shape_texts, shape = _shapes(events, len(slices["ranges"]), scaled(_MOST_SHAPES, scale))

        telemetry, steps = self._telemetry.thin(scale), self._steps.packed(scale)
        data = pack(
            {
                "groups": self._groups(),
                "names": list(map(self._describe, named.tolist())),
                "merged": self._merged_away(slices, named, scaled(_MOST_NAMES, scale)),
                "shapes": shape_texts,
                "setup": self._setup,
                "telemetry": telemetry.value,
                "steps": steps.value,
            },
            slicesInRow=np.array(
                [run.stop - run.start for each in slices.values() for run in runs(each.row)]
            ),
            gap=start - np.append(0, end[:-1]),
            duration=end - start,
            idle=end - start - busy,
            count=count,
            name=name,
            shape=shape,
            launchStep=np.diff(events.launch, prepend=0),
            stack=self._flame.nodes(process, events.frame),
            **telemetry.columns,
            **steps.columns,
        )
        return render(
            "timeline.html",
            report=self._report,
            data=data,
            notes=[*self._notes(merged, unnamed), *steps.notes],
            has_steps=bool(steps.value),
            telemetry_notes=telemetry.notes,
            gpus=self._telemetry.gpus,
        )

    def _describe(self, name: int) -> EventName:
        return describe_name(name, self._view.whole, self._report)

    def _merged_away(
        self, by_layer: Mapping[str, Slices], named: Array, most: int
    ) -> list[_MergedName]:
        """Return the names that no slice bears, so that the search can still find them."""
        found, first_slice = [], 0
        for layer, slices in by_layer.items():
            if self._layers[layer].events > len(slices):
                names, places = self._layers[layer].names
                away = np.flatnonzero(~np.isin(names, named))[:most]
                holding = first_slice + slices.holding(places[away])
                for name, at in zip(names[away].tolist(), holding.tolist(), strict=True):
                    text, _, kernel = self._describe(name)
                    found.append(_MergedName(text, kernel, at))
            first_slice += len(slices)
        found.sort(key=lambda each: math.inf if each.kernel is None else each.kernel)
        return found[:most]

    def _groups(self) -> list[_ProcessEntry]:
        """Return each process's tracks: its devices' streams and telemetry, then its threads."""
        by_process: dict[int, list[tuple[tuple[float, ...], _TrackEntry | _TelemetryEntry]]]
        by_process, row = defaultdict(list), 0
        for name, layer in self._layers.items():
            for track in layer.tracks:
                order = (name != "work", track.device or 0, len(track.ids) > 1, track.ids[0])
                entry = _TrackEntry(
                    label=_label(name, track),
                    kind=name,
                    row=row,
                    rows=track.rows,
                    device=track.device,
                )
                by_process[track.process].append((order, entry))
                row += track.rows
        places = [(each.track.process, each.track.device, 1) for each in self._telemetry.gpus]
        places += [(each.process, each.pool.device, 0) for each in self._telemetry.memory]
        for at, (process, device, after_memory) in enumerate(places):
            after_streams = (False, device, True, math.inf, after_memory)
            by_process[process].append((after_streams, _TelemetryEntry(kind="gpu", gpu=at)))
        processes = self._report.summary["processes"]
        return [
            {
                "label": self._report.process(index),
                "process": index,
                "tracks": [entry for _, entry in sorted(by_process[index], key=lambda e: e[0])],
            }
            for index in sorted(by_process, key=lambda at: (processes[at]["rank"] or 0, at))
        ]

    def _notes(self, merged: Mapping[str, tuple[Slices, int]], unnamed: int) -> Iterator[str]:
        for name, layer in reversed(self._layers.items()):
            noun, (slices, resolution_ns) = _NOUNS[name], merged[name]
            if resolution_ns and (joined := int(slices.count[slices.count > 1].sum())):
                yield (
                    f"{joined:,} of {counted(layer.events, noun)}, shorter than "
                    f"{duration(resolution_ns)}, are merged into blocks."
                )
            if layer.crowded:
                yield f"Rows ran out for {counted(layer.crowded, f'overlapping {noun}')}."
            if shared := sum(len(track.ids) for track in layer.tracks if len(track.ids) > 1):
                places = "streams" if name == "work" else f"threads with {noun}s"
                yield f"{shared:,} {places} share tracks."
            if layer.left_out:
                yield f"Past {MOST_TRACKS:,} tracks, {counted(layer.left_out, noun)} had no place."
        if unnamed:
            yield f"The names of the least used are left out: {unnamed:,}."


def _shapes(events: SliceEvents, ranges: int, most: int) -> tuple[list[str], Array]:
    """Return the commonest shapes and then the first payloads, and each slice's index or -1.

    The first `ranges` slices are those of ranges and marks, which have payloads in place of shapes.
    """
    has_detail = np.flatnonzero(events.detail >= 0)
    of_ranges, of_work = np.split(has_detail, [np.searchsorted(has_detail, ranges)])
    details, index = list[str | tuple[int, ...]](), np.full(len(events.detail), -1)
    for at, weights in ((of_work, None), (of_ranges, np.zeros(len(of_ranges)))):
        examples, own, _ = most_used([events.detail[at]], weights, most)
        index[at] = np.where(own < 0, -1, own + len(details))
        details += (events.details[each] for each in events.detail[at[examples]].tolist())
    texts = [clip(e, LONGEST_RANGE) if isinstance(e, str) else shape_text(*e) for e in details]
    return texts, index


def _setup_period(view: SelectedCapture) -> list[int] | None:
    """Return the period from when gpufl began to set PC sampling up until the first kernel."""
    periods = list(filter(None, map(sampling_setup_period, view.each_process())))
    if not periods or (first_ns := min(map(_first_kernel_ns, view.each_process()))) == NEVER:
        return None
    start, end = min(periods, key=lambda period: period[1])
    return [time - origin_ns(view.whole) for time in (start, min(end, first_ns))]


def _first_kernel_ns(process: ProcessView) -> int:
    kernels, is_selected = process.rows["kernels"], process.selected_mask("kernels")

    def of_block(block: slice) -> int:
        start = process.clipped(kernels.start[block])
        return int(start.min(where=is_selected[block] & (start > 0), initial=NEVER))

    return min(in_blocks(of_block, len(kernels)), default=NEVER)


def _label(layer: str, track: Track) -> str:
    unit = "stream" if layer == "work" else "thread"
    place = f"{unit} {track.ids[0]}" if len(track.ids) == 1 else f"{len(track.ids):,} {unit}s"
    return f"GPU {track.device}, {place}" if layer == "work" else f"{layer.title()}, {place}"

"""Finds the measured configuration that stands for each selected launch.

Measured launches mostly lie outside the steady steps, and often outside a selection. So they are
looked up in all the rows, by the kernel's symbol, code and shape, its stack and its duration.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from gpufl.engine.counters.configurations import Configuration, configurations_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.profiles.merging import merge_trees, only_frames
from gpufl.engine.stacks.frames import Kind
from gpufl.model.arrays import Array, group, sum_by
from gpufl.model.blocks import blocks, in_turn

# Two durations are alike if they differ by no more than this, as in the recorder.
_LIKE_SHARE, _LIKE_NS = 0.25, 4000
# Launches are matched in groups, whose durations differ by about a sixth of that.
_BUCKETS_PER_DOUBLING = 16
_LONGEST_NS = 1 << 38  # With this cap, a group's number and a duration fit one integer.
# These fields of a kernel's row say nothing about its problem.
_INCIDENTAL = ("stream", "context", "graph_id", "measured")
_KEYS, _AMOUNTS = ("template", "frame", "bucket"), ("launches", "own_ns", "whole_ns")


class Matches(NamedTuple):
    """The selected launches, in groups of the same template and stack and of like durations."""

    configurations: list[Configuration]
    template: Array
    frame: Array
    launches: Array
    own_ns: Array  # As `kernels[].own_ns` counts it.
    whole_ns: Array  # The same, but not cut to the selected period.
    configuration: Array  # An index into `configurations`, or -1.
    # False where only the call site matches. Such launches did other work than the measured ones,
    # or shared the GPU.
    is_like: Array


# Several sections ask, and each result is freed with its view.
_known: WeakKeyDictionary[ProcessView, Matches] = WeakKeyDictionary()


def match_launches(process: ProcessView) -> Matches:
    """Match all the selected launches."""
    if process not in _known:
        _known[process] = _matches(process, _grouped(process))
    return _known[process]


def match_rows(process: ProcessView, rows: Array) -> Matches:
    """Match these rows of `kernels`, each as a group of its own."""
    return _matches(process, _columns(process, rows))


def _matches(process: ProcessView, groups: dict[str, Array]) -> Matches:
    configurations, template, frame = (
        configurations_of(process),
        groups["template"],
        groups["frame"],
    )
    found, is_like = np.full(len(template), -1), np.zeros(len(template), np.bool_)
    if configurations:
        duration_ns = groups["whole_ns"] // groups["launches"]
        found, is_like = _match(process, configurations, template, frame, duration_ns)
    launches, own_ns, whole_ns = (groups[name] for name in _AMOUNTS)
    return Matches(configurations, template, frame, launches, own_ns, whole_ns, found, is_like)


def _columns(process: ProcessView, at: Array | slice) -> dict[str, Array]:
    rows = process.rows["kernels"]
    whole_ns = (rows.duration[at] - process.waits("kernels", at)).clip(0)
    scale = np.log2(whole_ns.astype(np.float32) + np.float32(_LIKE_NS / _LIKE_SHARE))
    return {
        "template": rows.template[at],
        "frame": process.frames_of("kernels", at),
        "bucket": (scale * _BUCKETS_PER_DOUBLING).astype(np.int16),
        "launches": np.ones(len(whole_ns), np.int8),
        "own_ns": process.own_times("kernels", at),
        "whole_ns": whole_ns,
    }


def _grouped(process: ProcessView) -> dict[str, Array]:
    def of_block(block: slice) -> dict[str, Array]:
        return sum_by(_columns(process, process.selected_rows("kernels", block)), _KEYS, _AMOUNTS)

    _ = process.stacks  # The threads must not each read it.
    totals = dict.fromkeys(_KEYS + _AMOUNTS, np.empty(0, np.int64))
    for part in in_turn(of_block, blocks(len(process.rows["kernels"]))):
        totals = sum_by({n: np.append(totals[n], part[n]) for n in totals}, _KEYS, _AMOUNTS)
    return totals


def _match(
    process: ProcessView, known: list[Configuration], template: Array, frame: Array, ns: Array
) -> tuple[Array, Array]:
    """Return each group's configuration, and whether their durations are alike."""
    # From here on, each array has the configurations and then the groups.
    template = np.append([each.template for each in known], template)
    frame = np.append([each.frame for each in known], frame)
    ns = np.append([round(min(each.duration_ns, _LONGEST_NS)) for each in known], ns)
    fields = process.rows["kernels"].templates
    kind = group(*(fields[name] for name in fields if name not in _INCIDENTAL))[0].take(template)
    stacks, place = only_frames(process.stacks, process.stacks.kind != Kind.MODULE)
    without_modules = merge_trees([stacks])[1][0].take(place.take(frame))
    site, stack = group(kind, frame)[0], group(kind, without_modules)[0]
    every, warm = np.arange(len(known)), np.flatnonzero([not each.cold for each in known])

    found, is_like = np.full(len(ns), -1), np.zeros(len(ns), np.bool_)
    for key, among, needs_like in (
        *((key, among, True) for among in (warm, every) for key in (site, stack)),
        (site, warm, False),
        (kind, warm, True),
        (kind, every, True),
        (site, every, False),
    ):
        # Launches without a stack have no call site in common.
        pending = np.flatnonzero((found < 0) & (needs_like | (frame > 0)))
        if len(among) and len(pending):
            nearest = _nearest(key, ns, among, pending)
            apart = np.abs(ns[nearest] - ns[pending])
            like = apart <= _LIKE_SHARE * np.minimum(ns[nearest], ns[pending]) + _LIKE_NS
            fits = (key[nearest] == key[pending]) & (like | (not needs_like))
            found[pending[fits]], is_like[pending[fits]] = nearest[fits], like[fits]
    return found[len(known) :], is_like[len(known) :]


def _nearest(key: Array, ns: Array, among: Array, wanted: Array) -> Array:
    """Return, for each wanted row, the nearest in duration among those with its key, if any has."""
    place = key.astype(np.int64) * (2 * _LONGEST_NS + 1) + ns.clip(0, _LONGEST_NS)
    among = among[np.argsort(place[among], kind="stable")]
    after = np.searchsorted(place[among], place[wanted])
    lower, upper = among.take(after - 1, mode="clip"), among.take(after, mode="clip")
    is_lower = np.abs(place[lower] - place[wanted]) <= np.abs(place[upper] - place[wanted])
    nearest: Array = np.where(is_lower, lower, upper)
    return nearest

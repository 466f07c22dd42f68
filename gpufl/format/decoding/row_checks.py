"""Leaves out the rows that name a missing string, or hold a value that cannot be real."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpufl.format.layout import TableLayout
from gpufl.model.arrays import Array
from gpufl.model.rows import Rows

_MAX_LABEL_BYTES = 256
_MAX_TIME_NS = 2**63 - 1
_MAX_SUM = 2**62  # numpy's integer sums wrap without an error.


def possible_rows(rows: Rows, layout: TableLayout, strings: Sequence[bytes]) -> Rows:
    """Return the freshly decoded rows that can be real, and set which of them have no times."""
    by_template = _impossible_templates(rows, layout, strings)
    by_time = _check_times(rows) if len(rows.start) else None
    if by_time is None and not by_template.any():
        return rows
    marks = by_template[rows.template]
    return rows.only(~marks if by_time is None else ~(marks | by_time))


def _impossible_templates(rows: Rows, layout: TableLayout, strings: Sequence[bytes]) -> Array:
    marks = np.zeros(rows.template_count, np.bool_)
    for name in layout.string_fields:
        numbers = rows.templates[name]
        marks |= numbers >= len(strings)
        if name in layout.label_fields:
            named = (number for number in set(numbers.tolist()) if number < len(strings))
            if too_long := [each for each in named if len(strings[each]) > _MAX_LABEL_BYTES]:
                marks |= np.isin(numbers, too_long)
    for name in layout.counts:
        counts = rows.templates[name].view(np.uint64)
        too_large = counts > np.uint64(_MAX_SUM // len(rows))
        if too_large.any() and counts[rows.template].sum(dtype=np.float64) > _MAX_SUM:
            marks |= too_large
    return marks


def _check_times(rows: Rows) -> Array | None:
    """Set `rows.untimed`, and return a mask of the rows with an impossible time, if any have."""
    start, duration = rows.start, rows.duration
    forwards = start.min() > 0 and duration.min() >= 0
    if forwards and int(start.max()) + int(duration.max()) <= _MAX_TIME_NS:
        return None
    end = start + duration
    impossible: Array = (start < 0) | (end < 0)
    untimed = np.zeros(len(rows), np.bool_)
    for name, times in (("start_ns", start), ("end_ns", end)):
        if name in rows.zero_is_null:
            untimed |= times == 0
    rows.untimed = np.flatnonzero(untimed)
    start[rows.untimed] = duration[rows.untimed] = 0
    return impossible if impossible.any() else None

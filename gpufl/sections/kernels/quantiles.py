"""Each kernel's exact median and 95th percentile, from how often each duration occurred."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.value_counts import Source, ValueCounts, count_values
from gpufl.model.arrays import Array
from gpufl.model.workers import Mergeable
from gpufl.sections.kernels.entries import KernelEntries

_QUANTILES = (0.5, 0.95)


class DurationCounts(Mergeable):
    """Counts the durations and the own times of whole launches, even where a filter cuts them."""

    def __init__(self) -> None:
        # Most launches wait for no earlier kernel, so that their own time is their duration.
        # Those are counted once, for both.
        self._of_both, self._durations, self._own = ValueCounts(), ValueCounts(), ValueCounts()

    def add(self, process: ProcessView) -> None:
        rows, kept, waits = (
            process.rows["kernels"],
            process.selected_mask("kernels"),
            process.stream_waits,
        )

        def count(source: Source) -> ValueCounts:
            by_template = count_values(source, len(rows), rows.template_count)
            return by_template.regrouped(process.codes("kernels", "symbol"))

        def without_wait(block: slice) -> tuple[Array, Array]:
            template, duration = rows.template[block], rows.duration[block]
            usable = (rows.start[block] > 0) & (duration >= 0)
            if process.is_filtered:
                usable &= kept[block]
            if waits is not None:
                usable &= waits[block] == 0
            return (template, duration) if usable.all() else (template[usable], duration[usable])

        def with_wait(block: slice, own: bool) -> tuple[Array, Array]:
            at = process.selected_rows("kernels", block)
            late, waited = process.nonzero_waits("kernels", at, whole=True)
            return rows.template[at][late], rows.duration[at][late] - own * waited

        self._of_both.merge(count(without_wait))
        if waits is not None:
            self._durations.merge(count(partial(with_wait, own=False)))
            self._own.merge(count(partial(with_wait, own=True)))

    def add_to(self, kernels: KernelEntries, names: Sequence[str]) -> None:
        count = len(names)
        sizes, columns = self._of_both.sizes(count), self._of_both.quantiles(count, _QUANTILES) * 2
        if (waiting := self._own.sizes(count)).any():
            sizes, columns = sizes + waiting, []
            for counts in (self._durations, self._own):
                counts.merge(self._of_both)
                columns += counts.quantiles(count, _QUANTILES)
        for code in np.flatnonzero(sizes).tolist():
            kernel, values = kernels[names[code]], [int(column[code]) for column in columns]
            kernel["median_ns"], kernel["p95_ns"] = values[:2]
            kernel["own_median_ns"], kernel["own_p95_ns"] = values[2:]

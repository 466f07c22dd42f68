"""The values that the counters measured of a timeline's kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from gpufl.engine.counters.configurations import measurements_of
from gpufl.engine.process_view import ProcessView
from gpufl.engine.timeline.payloads import Field
from gpufl.model.arrays import Array


class LaunchCounters:
    def __init__(self, process: ProcessView) -> None:
        self._kernels = process.rows["kernels"]
        self._values = {each.row: each.values for each in measurements_of(process)}

    def fields(self, table: str, rows: Array) -> Iterator[Field]:
        """Yield a field for each metric that any of these rows has."""
        if not self._values or table != "kernels":
            return
        at = np.flatnonzero(self._kernels.values("measured", rows))
        by_metric: dict[str, dict[int, float]] = defaultdict(dict)
        for index, row in zip(at.tolist(), rows[at].tolist(), strict=True):
            for metric, value in self._values.get(row, {}).items():
                by_metric[metric][index] = value
        for metric, values in by_metric.items():
            yield Field(metric, np.array(list(values)), np.array(list(values.values())))

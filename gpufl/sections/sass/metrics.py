"""The metrics that the sass pass counted, and their totals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array, group, split, sums

PREFIX = "smsp__sass_"  # Reports leave this out of a metric's name.
BASIC_METRICS = ("inst_executed", "thread_inst_executed")
# These columns identify an instruction in the `pc_samples` and `sass` tables.
INSTRUCTION_KEYS = (
    *("name", "symbol", "cubin_crc", "pc_offset"),
    *("device", "context", "pid", "process"),
)


def metric_names(stored: StoredCapture) -> list[str]:
    """Return the basic metrics, and then those that any process asked for."""
    asked = list(BASIC_METRICS)
    for file in stored.files:
        asked += file.metadata.options.get("sass_metrics", ())
        asked += file.metadata.sass_metrics.names if file.metadata.sass_metrics else ()
    names = dict.fromkeys(name.removeprefix(PREFIX) for name in asked)
    # A metric becomes a column beside the keys, so it cannot have the name of one.
    return [name for name in names if name not in INSTRUCTION_KEYS]


def metric_totals(
    stored: StoredCapture, counts: Mapping[str, Array], keys: Sequence[str]
) -> dict[str, Array]:
    """Sum rows of `sass_counts` by the keys. Return the key columns, and then one for each metric.

    The capture has no rows for counts of 0, which are filled in here.
    """
    groups, first = group(*(counts[key] for key in keys))
    totals = {name: np.zeros(len(first), np.int64) for name in metric_names(stored)}
    for metric, rows in split(counts["metric"]):
        if (name := stored.texts[metric].removeprefix(PREFIX)) in totals:
            totals[name] += sums(groups[rows], counts["value"][rows], len(first))
    return {key: counts[key][first] for key in keys} | totals

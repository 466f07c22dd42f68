"""Sums over Arrow tables.

Analysis keeps off Arrow's thread pool: a worker that frees a numpy buffer while Python exits aborts
the process. So pass `use_threads=False`, and filter by a mask, not by an expression.
"""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc


def sum_by(table: pa.Table, keys: Sequence[str], columns: Sequence[str]) -> pa.Table:
    """A row per distinct key, with each of `columns` summed under its own name."""
    if not table.num_rows:  # spares loading Arrow's query engine, which takes a tenth of a second
        return table.select([*keys, *columns])
    summed = table.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in columns])
    return pa.table(
        {**{key: summed[key] for key in keys}, **{name: summed[f"{name}_sum"] for name in columns}}
    )


def total(table: pa.Table, column: str) -> int:
    return int(pc.sum(table[column]).as_py() or 0)

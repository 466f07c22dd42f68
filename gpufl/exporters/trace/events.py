"""What each row is called in a trace, and its arguments, in the words of PyTorch's profiler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpufl.engine.arrow_columns import values
from gpufl.engine.launches import WORK_TABLES
from gpufl.model.arrays import Array, group

TABLES = ("ranges", "host_calls", *WORK_TABLES)
# Readers expect a duration of everything in PyTorch's categories.
UNFINISHED = "unfinished"

Arguments = dict[str, "pa.Array | tuple[pa.Array, ...]"]  # null where a row has none


@dataclass(frozen=True)
class Label:
    category: str
    name: str


def labels_of(name: str, table: pa.Table) -> tuple[list[Label], Array]:
    """The distinct labels of a table, and which of them each row has."""
    keys, label = _LABELS[name]
    if not keys:
        return [label()], np.zeros(table.num_rows, np.int32)
    codes, examples = group(*(values(table, key, -1) for key in keys))
    texts = (table[key].take(examples).to_pylist() for key in keys)
    return [label(*each) for each in zip(*texts, strict=True)], codes


def _call_label(name: str) -> Label:
    return Label("cuda_runtime" if name.startswith("cuda") else "cuda_driver", name)


def _copy_label(kind: str, source: str | None, destination: str | None) -> Label:
    ends = ((memory or "unknown").replace("_", " ").title() for memory in (source, destination))
    return Label("gpu_memcpy", f"Memcpy {kind} ({' -> '.join(ends)})")


_LABELS: dict[str, tuple[list[str], Callable[..., Label]]] = {
    "ranges": (["name"], lambda name: Label("user_annotation", name)),
    "host_calls": (["name"], _call_label),
    "kernels": (["name"], lambda name: Label("kernel", name)),
    "memcpys": (["kind", "source_memory", "destination_memory"], _copy_label),
    "memsets": ([], lambda: Label("gpu_memset", "Memset")),
}


def arguments_of(name: str, rows: pa.RecordBatch) -> Arguments:
    """Without those that none of the rows has."""
    return {
        key: value
        for key, value in _all_arguments(name, rows).items()
        if (value[0] if isinstance(value, tuple) else value).null_count < rows.num_rows
    }


def _all_arguments(name: str, rows: pa.RecordBatch) -> Arguments:
    if name == "ranges":
        return {
            **{key: _unless(rows[key].cast(pa.string()), "") for key in ("domain", "dtype")},
            **{key: rows[key] for key in ("flops", "bytes")},
            "cut": _unless(rows["cut"], 0),
        }
    if name == "host_calls":
        return {"correlation": rows["correlation_id"]}
    return {
        **{key: rows[key] for key in ("device", "context", "stream")},
        "correlation": rows["correlation_id"],
        **(_launch_shape(rows) if name == "kernels" else _transfer(rows)),
        "graph id": rows["graph_id"],
        "graph node id": rows["graph_node_id"],
    }


def _unless(column: pa.Array, default: object) -> pa.Array:
    return pc.if_else(pc.equal(column, default), None, column)


def _launch_shape(rows: pa.RecordBatch) -> Arguments:
    return {
        "registers per thread": rows["registers"],
        "shared memory": pc.add(rows["static_shared_bytes"], rows["dynamic_shared_bytes"]),
        **{
            part: tuple(rows[f"{part}_{axis}"] for axis in "xyz")
            for part in ("grid", "block", "cluster")
        },
    }


def _transfer(rows: pa.RecordBatch) -> Arguments:
    duration_ns = pc.subtract(rows["end_ns"], rows["start_ns"])
    duration_ns = pc.if_else(pc.greater(duration_ns, 0), duration_ns, None)
    rate = pc.divide(
        *(each.cast(pa.float64(), safe=False) for each in (rows["bytes"], duration_ns))
    )
    batches = {"copies": _unless(rows["copies"], 1)} if "copies" in rows.schema.names else {}
    return {"bytes": rows["bytes"], "memory bandwidth (GB/s)": rate, **batches}

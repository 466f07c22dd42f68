"""Stores simulated rows as the recorder would: with its widths, and in a chunk for each flush."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpufl.format.writing.capture import CaptureWriter, ProcessWriter, Values
from gpufl.format.writing.packing import table_layout
from gpufl.model.arrays import Array, run_starts
from gpufl.model.columns import OWN_FIELDS
from gpufl.model.process import Device, Ending, ProcessMetadata, Readiness

_FLUSH_NS = 100_000_000
_RANKS_PER_NODE = 8
# The recorder stores these columns in fewer bytes than their types have.
_NARROW = {
    **dict.fromkeys(("graph_id", "correlation_id", "stream", "value"), "u4"),
    **dict.fromkeys(("grid_y", "grid_z", "block_x", "block_y", "block_z", "registers"), "u2"),
    **dict.fromkeys(("device", "cluster_x", "cluster_y", "cluster_z"), "u2"),
}
_LAYOUTS = {table: table_layout(table, stored_as=_NARROW) for table in OWN_FIELDS}
_H100: Device = {
    "device": 0,
    "name": "NVIDIA H100 80GB HBM3",
    "compute_capability": "9.0",
    "sms": 132,
    "max_threads_per_sm": 2048,
    "max_blocks_per_sm": 32,
    "registers_per_sm": 65536,
    "shared_bytes_per_sm": 233472,
    "reserved_shared_bytes_per_block": 1024,
}


class Batch(NamedTuple):
    """Rows of one table, in the order in which they are written."""

    table: str
    templates: Mapping[str, Values]  # The columns that repeat, with a value for each template.
    template: Array  # Each row's index into them.
    start_ns: Array
    end_ns: Array
    ids: Mapping[str, Array]  # The other columns that have a value for each row.


def write_capture(folder: Path, by_rank: Mapping[int | None, Iterable[Batch]]) -> None:
    """Write a process for each rank. A process that is no part of a job has the rank None."""
    with CaptureWriter(folder, ["python", "train.py"]) as capture:
        for rank, batches in by_rank.items():
            with capture.add_process(_metadata(rank), _LAYOUTS) as process:
                for batch in batches:
                    _write_flushes(process, batch)


def _metadata(rank: int | None) -> ProcessMetadata:
    return ProcessMetadata(
        host=f"node{(rank or 0) // _RANKS_PER_NODE:03}",
        pid=1000 + (rank or 0),
        program="python",
        run=0,
        mode="automatic",
        passes=["kernel"],
        options={"host_calls": True, "ranges": True},
        environment={} if rank is None else {"RANK": str(rank)},
        readiness=Readiness("ready", init_ms=150.0, from_first_kernel=True),
        devices=[_H100],
        ending=Ending("exit", status=0),
    )


def _write_flushes(process: ProcessWriter, batch: Batch) -> None:
    own = {"start_ns": batch.start_ns, "end_ns": batch.end_ns, **batch.ids}
    flush = np.maximum.accumulate(batch.end_ns) // _FLUSH_NS
    for first, stop in pairwise([*run_starts(flush).tolist(), len(flush)]):
        columns = {name: values[first:stop] for name, values in own.items()}
        process.write(batch.table, {**batch.templates, **columns}, batch.template[first:stop])

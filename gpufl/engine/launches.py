"""The host's calls, and which of them launched each piece of GPU work."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpufl.engine.arrow_columns import map_texts, once_per_capture, process_rows, values
from gpufl.engine.row_index import IdIndex
from gpufl.format.directory import StoredCapture
from gpufl.model.arrays import Array

WORK_TABLES = ("kernels", "memcpys", "memsets")
# What stands for a null id on either side of a join, so that it matches nothing.
NO_KEY, NO_WANTED_KEY = -1, -2


def call_kind(name: str) -> str:
    """One of "launch", "copy" (fills and prefetches too) and "sync"."""
    if "Synchronize" in name:
        return "sync"
    return "copy" if any(verb in name for verb in ("Memcpy", "Memset", "Prefetch")) else "launch"


def makes_work(name: str) -> bool:
    return call_kind(name) != "sync"


def recorded(stored: StoredCapture, what: str) -> Array:
    return np.array([file.metadata.recorded(what) for file in stored.files], np.bool_)


def calls_by_id(ids: Array, start: Array, making_work: Callable[[slice], Array]) -> IdIndex:
    """Of one process's calls. Of two with one id, the outer counts."""
    return IdIndex(ids, lambda block: making_work(block) & (start[block] > 0), ties=start)


@once_per_capture
def call_of(stored: StoredCapture, table_name: str) -> Array:
    """For each row of a work table, the row of its launch call in `host_calls`, or -1."""
    wanted = values(stored.table(table_name), "correlation_id", NO_WANTED_KEY)
    found = np.full(len(wanted), -1, np.int32)
    places = (process_rows(stored, table) for table in (table_name, "host_calls"))
    for rows, calls, lookup in zip(*places, _lookups(stored), strict=True):
        own = lookup.find(wanted[rows])
        found[rows] = np.where(own < 0, -1, own + calls.start)
    found.flags.writeable = False
    return found


@once_per_capture
def _lookups(stored: StoredCapture) -> list[IdIndex]:
    calls = stored.table("host_calls")
    ids, start = values(calls, "correlation_id", NO_KEY), values(calls, "start_ns")
    making_work = map_texts(calls, "name", makes_work)
    return [
        calls_by_id(ids[own], start[own], making_work[own].__getitem__)
        for own in process_rows(stored, "host_calls")
    ]

"""The stored fields that this version knows, and their Arrow types."""

from __future__ import annotations

import pyarrow as pa

# Dictionary-encoded: ten million rows share a few hundred names.
TEXT = pa.dictionary(pa.int32(), pa.string())


def typed(text: str = "", wide: str = "", narrow: str = "") -> dict[str, pa.DataType]:
    # Signed, so that subtracting two times never wraps.
    kinds = ((text, TEXT), (wide, pa.int64()), (narrow, pa.int32()))
    return {name: kind for names, kind in kinds for name in names.split()}


_PLACE = typed(narrow="device context")
_WORK = {**typed(wide="start_ns end_ns stream correlation_id graph_id graph_node_id"), **_PLACE}
_SHAPE = (
    "grid_x grid_y grid_z block_x block_y block_z cluster_x cluster_y cluster_z registers "
    "static_shared_bytes dynamic_shared_bytes local_bytes_per_thread"
)
FIELDS = {
    "kernels": {**typed("symbol"), **_WORK, **typed(narrow=_SHAPE)},
    "memcpys": {**typed("kind source_memory destination_memory", "bytes copies"), **_WORK},
    "memsets": {**typed(wide="bytes value"), **_WORK},
    "host_calls": typed("name", "start_ns end_ns correlation_id", "thread"),
    "ranges": typed(
        "name domain dtype",
        "start_ns end_ns range_id parent_id flops bytes",
        "thread all_threads cut",
    ),
    "pc_samples": {
        **typed("symbol stall", "cubin_crc pc_offset samples not_issued_samples"),
        **_PLACE,
    },
    "pc_totals": {**typed(wide="total_samples dropped_samples non_user_samples"), **_PLACE},
    "sass_counts": {**typed("symbol metric", "cubin_crc pc_offset value"), **_PLACE},
    "sass_launches": typed(
        "symbol", "launches instrumented_launches instrumented_warps", "in_graph"
    ),
}

# The tables with times, and the fields in which their rows differ. The others mostly repeat.
_OF_CALL = ("start_ns", "end_ns", "correlation_id")
OWN_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("kernels", "memcpys", "memsets"), (*_OF_CALL, "graph_node_id")),
    "host_calls": _OF_CALL,
    "ranges": ("start_ns", "end_ns", "range_id", "parent_id"),
}

# A row means nothing without its table's keys, counts and times, so a file must have those. Any
# other field that it lacks is null. Counts get summed. Keys are never null, and nor are counts,
# save that 0 bytes of work stand for a size that CUPTI did not give.
KEYS = {"symbol", "name", "kind", "stall", "metric", "cubin_crc", "pc_offset", "in_graph"}
COUNTS = {
    "bytes",
    "value",
    "samples",
    "not_issued_samples",
    "total_samples",
    "dropped_samples",
    "non_user_samples",
    "launches",
    "instrumented_launches",
    "instrumented_warps",
}
NULLABLE_COUNTS = {"bytes"}
# How many pieces of work a row stands for. Where a file has no value, it stands for one.
MULTIPLES = {"copies"}
TIMES = {"start_ns", "end_ns"}
LONG_TEXTS = {"symbol", "name"}  # reports shorten these, and show any other text uncut


def counts_of(table: str) -> set[str]:
    # A range's bytes are what its author declared, if anything.
    return set() if table == "ranges" else COUNTS & FIELDS.get(table, {}).keys()

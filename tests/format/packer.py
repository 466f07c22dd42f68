"""Packs rows from docs/format.md alone, in pieces that a test can spoil."""

import struct

import numpy as np

WIDTHS = {"u1": 1, "u2": 2, "u4": 4, "u8": 8, "str": 4}
_TIMES = [{"name": "start_ns"}, {"name": "end_ns", "minus": "start_ns"}]
_OF_WORK = [*_TIMES, {"name": "correlation_id"}, {"name": "graph_node_id"}]
# As the recorder packs them.
PACKED = {
    **dict.fromkeys(("kernels", "memcpys", "memsets"), _OF_WORK),
    "host_calls": [*_TIMES, {"name": "correlation_id"}],
    "ranges": [*_TIMES, {"name": "range_id"}, {"name": "parent_id"}],
}


def column(values, least_width=0):
    values = np.asarray(values, np.uint64)
    offsets = values - values.min()
    width = next(each for each in (least_width, 1, 2, 4, 8) if int(offsets.max()) < 256**each)
    stored = offsets.astype(f"<u{width}").tobytes() if width else b""
    return struct.pack("<QB", values.min(), width) + stored


def pieces(layout, rows):
    """Of the payload for `rows`, which are bytes at their full width, by name."""
    rows = np.frombuffer(rows, np.uint8).reshape(-1, layout["row_bytes"]).copy()
    fields = {field["name"]: field for field in layout["fields"]}
    values, columns = {None: np.uint64(0)}, {}
    for packed in layout["packed"]:
        name = packed["name"]
        at, width = fields[name]["offset"], WIDTHS[fields[name]["type"]]
        values[name] = rows[:, at : at + width].copy().view(f"<u{width}").ravel().astype(np.uint64)
        rows[:, at : at + width] = 0
        columns[name] = column(values[name] - values[packed.get("minus")])
    known = {}
    numbers = [
        known.setdefault(row, len(known)) for row in rows.view(f"V{rows.shape[1]}").ravel().tolist()
    ]
    return {
        "counts": struct.pack("<II", len(rows), len(known)),
        "templates": b"".join(known),
        "numbers": column(numbers, least_width=1),
        **columns,
    }


def pack(layout, rows):
    return b"".join(pieces(layout, rows).values()) if layout.get("packed") else rows

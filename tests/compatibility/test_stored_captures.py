"""Captures from an H100 or H200, which every later version must read alike. Never change them.

Beside each is its summary and a checksum of each column. To add one, copy it here with
scripts/copy-capture, and give its path to this file.
"""

import json
import sys
import zlib
from pathlib import Path

import pytest

import gpufl

HERE = Path(__file__).parent
TABLES = (
    "kernels",
    "memcpys",
    "memsets",
    "pc_samples",
    "sass",
    "host_calls",
    "ranges",
    "telemetry",
)
STORED = {
    1: ["kernel", "pcsampling", "sass", "all-passes", "terminated", "triton", "ranks"],
    2: [
        *("all-passes", "duty-cycle", "keep-last", "killed", "telemetry", "xid", "held"),
        *("transfers", "compressed"),
    ],
}
# Their cubins, or a library's among them, were not kept.
WITHOUT_CUBINS = {
    *(f"format1/{name}" for name in ("pcsampling", "sass", "all-passes", "triton")),
    "format2/all-passes",
}


def reading_of(path):
    capture = gpufl.open(path)
    summary = capture.summary()
    # Their wording may improve. WITHOUT_CUBINS has the captures that get the one about cubins.
    summary["warnings"] = sum("cubins/" not in warning for warning in summary["warnings"])
    del summary["findings"]  # and so may the rules, and the names that are made up for reading
    for kernel in summary["kernels"]:
        del kernel["short_name"], kernel["family"]
    for xid in summary["xids"] or []:
        del xid["meaning"], xid["action"]
    columns = {
        table: {
            name: zlib.crc32(json.dumps(sorted(map(str, values))).encode())
            for name, values in getattr(capture, table).to_pydict().items()
        }
        for table in TABLES
    }
    return {"summary": summary, "columns": columns}


def without_new_keys(found, expected):
    if isinstance(found, dict) and isinstance(expected, dict):
        return {
            key: without_new_keys(found[key], expected[key]) for key in found if key in expected
        }
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return list(map(without_new_keys, found, expected))
    return found


@pytest.mark.parametrize(
    "name", [f"format{version}/{name}" for version, names in STORED.items() for name in names]
)
def test_a_stored_capture_opens_with_the_same_summary_and_rows(name):
    expected = json.loads((HERE / f"{name}.json").read_text())
    assert without_new_keys(reading_of(HERE / name), expected) == expected
    warnings = gpufl.open(HERE / name).summary()["warnings"]
    assert sum("cubins/" in warning for warning in warnings) == (name in WITHOUT_CUBINS)


if __name__ == "__main__":
    Path(sys.argv[1]).with_suffix(".json").write_text(
        json.dumps(reading_of(sys.argv[1]), indent=1) + "\n"
    )

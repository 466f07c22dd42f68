"""What the JSON in a capture may hold. Later layers rely on these types and ranges.

A rule is a type, a range of integers, a literal, None, a tuple of alternatives, a list of one rule
for every item (and perhaps a greatest length), or a dict of rules by key. There "key?" is optional
and "*" stands for every key. Keys and notes without a rule pass, since a later writer may add them.
"""

from __future__ import annotations

from typing import Any

Rule = Any

_COUNT = range(2**64)
_INTEGER = range(-(2**63), 2**63)
_INDEX = range(2**31)  # fits an int32 column
_FIRST_ROW_TABLE = 16

_FIELD = {"name": str, "type": str, "offset": _INDEX, "zero_is_null?": bool}
_TABLE = {
    "id": range(_FIRST_ROW_TABLE, 2**32),
    "row_bytes": range(1, 2**16 + 1),
    "fields": [_FIELD, 1024],
    "packed?": [{"name": str, "minus?": str}, 1024],
}
_OPTIONS = {
    "sampling_period?": range(32),
    "sass_metrics?": [str, 1024],
    "kernel?": str,
    "skip_kernel?": str,
    "launch_skip?": _COUNT,
    "launch_count?": _COUNT,
    "max_size?": _COUNT,
    "keep_last?": bool,
    "windows?": str,
    "host_calls?": bool,
    "ranges?": bool,
    "exclusive?": bool,
    "detach_cupti?": bool,
}
HEADER: Rule = {
    "gpufl?": str,
    "host?": (str, None),
    "pid": _INDEX,
    "program?": str,
    "run": _INDEX,
    "launch?": (str, None),
    "mode?": str,
    "passes": [str],
    "options": _OPTIONS,
    "environment": {"*": str},
    "realtime_ns?": _INTEGER,
    "monotonic_ns?": _INTEGER,
    "parts?": bool,
    "tables": dict,
}
TABLES: Rule = {"tables": {"*": _TABLE}}  # the header's, which layout.py checks

_LIBRARY = {"version?": str, "path?": str}
_FAILURE = {"reason": str, "message": str}
_STARTUP = {"init_ms?": (float, _COUNT), "from_first_kernel?": bool}
NOTES: dict[str, Rule] = {
    "libraries": {"driver?": _LIBRARY, "cupti?": _LIBRARY, "attached_before?": bool},
    "readiness": ({"state": "ready", **_STARTUP}, {"state": "failed", **_STARTUP, **_FAILURE}),
    "device": {
        "device": _INDEX,
        "name": str,
        "uuid?": (str, None),
        "compute_capability?": str,
        "sms?": _INDEX,
        "max_threads_per_sm?": _INDEX,
        "max_blocks_per_sm?": _INDEX,
        "registers_per_sm?": _INDEX,
        "shared_bytes_per_sm?": _INDEX,
        "reserved_shared_bytes_per_block?": _INDEX,
        "sm_clock_khz?": _INDEX,
        "memory_clock_khz?": _INDEX,
        "memory_bus_bits?": _INDEX,
    },
    "dropped": {"records": _COUNT, "host_records?": _COUNT},
    "sass_metrics": {"names": [str, 1024]},
    "unlisted_graphs": {"replays": _COUNT},
    "problem": _FAILURE,
    "caution": {"message": str},
    "part": {
        "file": str,
        "index": _COUNT,
        "records_before": _COUNT,
        "host_records_before?": _COUNT,
    },
    "parts": {"count": _COUNT, "records": _COUNT},
    "ending": {"cause": str, "signal?": _INTEGER, "status?": _INTEGER, "flushed?": bool},
    "fault": {"error": str},
    "hang": {"after_ms": _COUNT},
    "hang_ended": {"finished": bool},
    "window": {"open": bool, "realtime_ns": _INTEGER},
    "skipped": {"symbol": str, "reason": str},
}

LATEST_NS = 2**62  # of telemetry, so that moving it to another clock cannot overflow
_GPU = {
    "gpu": _INDEX,
    "uuid": (str, None),
    "card_uuid?": (str, None),
    "name": (str, None),
    "hears_xids": bool,
    "max_sm_clock_mhz?": (_INDEX, None),
    "max_memory_clock_mhz?": (_INDEX, None),
    "memory_total_mib?": (_INDEX, None),
}
TELEMETRY_HEADER: Rule = {
    "realtime_ns": range(LATEST_NS),
    "monotonic_raw_ns": range(LATEST_NS),
    "series": [str, 1024],
    "interval_s": (float, _COUNT),
    "gpus": [_GPU, 4096],
}
TELEMETRY_NOTES: dict[str, Rule] = {
    "xid": {"code": _COUNT, "time_ns": range(LATEST_NS), "places": [_INDEX, 4096]},
    "trouble": {"place": _INDEX, "message": str},
}

_EVENT = {
    "event": str,
    "pid": _INDEX,
    "file?": str,
    "reason?": str,
    "message?": str,
    "status?": _INTEGER,
    "signal?": _INTEGER,
}
_RUN = {
    "passes": [str],
    "started": bool,
    "exit_status": (_INTEGER, None),
    "events": [_EVENT],
    "telemetry?": {"series": [str], "started?": bool, "reason?": str, "message?": str},
}
MANIFEST: Rule = {
    "gpufl_format": range(1, 2**32),
    "command": ([str], None),
    "launch?": (str, None),
    "host?": (str, None),
    "job?": (str, None),
    "rank?": (_INTEGER, None),
    "world_size?": (_INTEGER, None),
    "windows?": (str, None),
    "duty_cycle?": {"every_s": (float, _COUNT), "duration_s": (float, _COUNT)},
    "runs": [_RUN],
}

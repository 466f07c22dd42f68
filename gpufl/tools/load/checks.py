"""Whether a regime moved its own series, and whether idle let them fall."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gpufl.model.series import SERIES
from gpufl.tools.load.telemetry import Seen

Check = dict[str, Any]

_BUSY_PERCENT, _IDLE_PERCENT = 50, 5
_IDLE_BYTES_PER_S = 100e6
_PCIE_TOLERANCE = 0.2
_LEAST_SHARE_SEEN = 0.5  # of the bytes that must have crossed a link

_PCIE, _NVLINK = ("pcie_tx", "pcie_rx"), ("nvlink_tx", "nvlink_rx")
_WITHOUT_GPM = {
    "sm_active": "utilization",
    "tensor_active": "utilization",
    "dram_active": "memory_utilization",
}
_OWN_SERIES = {
    "tensor": ("tensor_active",),
    "bandwidth": ("dram_active",),
    "pcie": _PCIE,
    "nvlink": _NVLINK,
    "allreduce": _PCIE + _NVLINK,
}


def check_regime(regime: str, rate: float | None, seen: Seen) -> list[Check]:
    series = _OWN_SERIES[regime]
    if SERIES[series[0]].unit == "%":
        return [_check(series, seen, least=_BUSY_PERCENT)]
    if rate is None:
        return [unverified(regime, "No work was done.")]
    moved = rate * 1e9
    if regime == "allreduce":  # NCCL chooses the links
        return [_check(_present(series, seen), seen, least=moved * _LEAST_SHARE_SEEN)]
    each_way = [_check((name,), seen, least=moved / 2 * _LEAST_SHARE_SEEN) for name in series]
    if regime == "nvlink":  # with no upper bound, since a neighbour may copy to this GPU too
        return each_way
    least, most = moved * (1 - _PCIE_TOLERANCE), moved * (1 + _PCIE_TOLERANCE)
    return [_check(series, seen, least, most), *each_way]


def check_idle(after: str | None, seen: Seen) -> list[Check]:
    own = [_OWN_SERIES[regime] for regime in ([after] if after else ["bandwidth", "pcie"])]
    checks = []
    for series in [("sm_active",), *own]:
        most = _IDLE_PERCENT if SERIES[series[0]].unit == "%" else _IDLE_BYTES_PER_S
        checks.append(_check(_present(series, seen), seen, most=most))
    # Without GPM, two of them may have become the same.
    return list({tuple(check["series"]): check for check in checks}.values())


def unverified(regime: str, reason: str) -> Check:
    return _check(_OWN_SERIES[regime], Seen({}, error=reason))


def verdict(checks: Iterable[Check]) -> str:
    results = {check["result"] for check in checks}
    return "failed" if "failed" in results else "passed" if results == {"passed"} else "unverified"


def _present(series: tuple[str, ...], seen: Seen) -> tuple[str, ...]:
    return tuple(name for name in series if name not in seen.absent) or series


def _check(
    series: tuple[str, ...], seen: Seen, least: float | None = None, most: float | None = None
) -> Check:
    """Of the sum of the series."""
    note = None
    if series[0] in seen.absent and series[0] in _WITHOUT_GPM:
        note = f"This GPU has no {series[0]}, which needs GPM."
        series = (_WITHOUT_GPM[series[0]],)
    means = [mean for name in series if (mean := seen.means.get(name)) is not None]
    measured = round(sum(means), 2) if len(means) == len(series) else None
    if measured is not None:
        is_within = (least is None or measured >= least) and (most is None or measured <= most)
        result = "passed" if is_within else "failed"
    elif missing := seen.absent.intersection(series):
        result, note = "unverified", f"This GPU does not report {', '.join(sorted(missing))}."
    else:
        result = "unverified"
        note = seen.error or "The phase gave too few samples. Let it last 3 s or more."
    return {
        "series": list(series),
        "unit": SERIES[series[0]].unit,
        "measured": measured,
        "at_least": least and round(least),
        "at_most": most and round(most),
        "result": result,
        "note": note,
    }

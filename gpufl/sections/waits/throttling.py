"""The finding about a GPU that power, heat or another limit holds back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpufl.model.finding import Finding
from gpufl.model.verdict import counted
from gpufl.sections.steps.types import Steps
from gpufl.sections.telemetry.statistics import GpuTelemetry, Throttling

_LEAST_SAMPLES = 3
_LEAST_LOSS = 0.03  # Of one GPU's kernel time, since a single slow GPU holds up a whole job.
_LEAST_SHARE = 0.10  # Of the time, where the clock was not recorded.

_COOLING = "Check the cooling and the airflow. `gpufl monitor` shows the temperatures."
_POLICY = (
    "The driver sets this limit. Compare timings only at like clocks, as by locking a lower one "
    "with `nvidia-smi --lock-gpu-clocks`."
)
_REASONS = {
    "power_cap": (
        "its power limit",
        "Dense matrix work often reaches the limit. Compare timings only at like clocks, and see "
        "whether `nvidia-smi -q -d POWER` allows a higher one.",
    ),
    "sw_thermal": ("heat", _COOLING),
    "hw_thermal": ("heat", _COOLING),
    "hw_slowdown": ("a hardware slowdown", "Check the cooling and the power supply."),
    "power_brake": ("the power brake", "Check the power supply and its cables."),
    "sync_boost": ("its sync boost group", "Another GPU of the group is slow. Look at that one."),
    "board_limit": ("its board's operating limit", _POLICY),
    "reliability": ("its reliability policy", _POLICY),
    "unknown": (
        "a reason that gpufl does not know",
        "Run `nvidia-smi -q -d PERFORMANCE` during the job, which names it.",
    ),
}


def _slowdown(throttling: Throttling) -> float | None:
    """Return the share of the clock that was lost while throttled."""
    clock, full = throttling["sm_clock_mhz"], throttling["full_sm_clock_mhz"]
    return max(1 - clock / full, 0.0) if clock and full else None


def _loss(found: Throttling) -> float:
    """Return the share of the time that was lost, or 0 if it is not worth a finding."""
    if found["samples"] < _LEAST_SAMPLES:
        return 0.0
    slowdown = _slowdown(found)
    loss = found["share"] * (1 if slowdown is None else slowdown)
    return loss if loss >= (_LEAST_SHARE if slowdown is None else _LEAST_LOSS) else 0.0


def throttling_findings(
    telemetry: Sequence[GpuTelemetry], working_ns: int, steps: Steps | None
) -> Iterator[Finding]:
    """A sample counts by the kernels' time around it, so start-up has little weight."""
    slowed = [(gpu, found) for gpu in telemetry if (found := gpu["throttling"]) and _loss(found)]
    if not slowed:
        return
    worst, found = max(slowed, key=lambda each: _loss(each[1]))
    # The general hardware bit comes with each of its two causes.
    reason = max(found["reasons"], key=lambda name: (found["reasons"][name], name != "hw_slowdown"))
    cause, advice = _REASONS[reason]
    gpu = f"GPU {worst['device']}" + ("" if worst["rank"] is None else f" of rank {worst['rank']}")
    whole = "its kernel time" if found["kernel_ns"] else "the run"
    evidence = (
        f"{gpu} was throttled for {found['share']:.0%} of {whole}, in "
        f"{counted(found['samples'], 'sample')}."
    )
    if _slowdown(found) is not None:
        evidence += (
            f" Its SM clock then averaged {found['sm_clock_mhz']:,} MHz, against "
            f"{found['full_sm_clock_mhz']:,}."
        )
    gpus = len({entry["uuid"] for entry, _ in slowed})
    if gpus > 1:
        evidence += f" It is the worst of {gpus:,} throttled GPUs."
    lost_ns = sum((each["kernel_ns"] or 0) * (_slowdown(each) or 0) for _, each in slowed)
    share = lost_ns / working_ns if lost_ns and working_ns else None
    # The job is as slow as its slowest GPU.
    busy_ns = steps["busy_ns"] if steps else found["kernel_ns"]
    saves_ns = round(busy_ns * _loss(found)) if busy_ns and _slowdown(found) else None
    if steps:
        share = saves_ns and saves_ns / max(steps["median_ns"], 1)
    yield Finding(
        "throttling",
        f"throttling: the GPU is slowed by {cause}",
        evidence,
        advice,
        share,
        {
            **{key: worst[key] for key in ("rank", "device", "uuid")},
            "reason": reason,
            "throttled_share": found["share"],
            **{key: found[key] for key in ("sm_clock_mhz", "full_sm_clock_mhz")},
            "gpus": gpus,
        },
        saves_ns=saves_ns,
    )

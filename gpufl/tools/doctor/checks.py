"""The checks of `gpufl doctor`. All that touches CUDA runs in a child, which may crash or hang."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gpufl
from gpufl.model.passes import PASSES
from gpufl.record import native
from gpufl.record.settings import Settings
from gpufl.tools.interpreter import python_module

DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")
_CAP_SYS_ADMIN, _CAP_PERFMON = 21, 38
_PROBE_LIMIT_S = 60
_SMOKE_LIMIT_S = 60  # on top of the deadline for initialization
# What gpufl/device/smoke.py launches.
SMOKE_KERNEL, SMOKE_LAUNCHES = "gpufl_smoke", 3


class Check(NamedTuple):
    name: str
    status: str  # ok, failed or skipped
    detail: str  # on a failure, the cause and the remedy
    reason: str | None = None


def _run(command: list[str], limit_s: float) -> tuple[str, str | None]:
    """The child's output, and how it went wrong if it did."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        try:
            output, errors = child.communicate(timeout=limit_s)
        except subprocess.TimeoutExpired:
            child.terminate()  # the launcher passes this on to its target
            try:
                child.wait(5)
            except subprocess.TimeoutExpired:
                child.kill()
            return "", f"no answer in {limit_s:.0f} s"
    words = [line for line in errors.splitlines() if not line.startswith("gpufl: warning")]
    fault = f"status {child.returncode}: {''.join(words[-1:])}" if child.returncode else None
    return output, fault


def probe() -> dict[str, Any]:
    """The "driver", "devices" and "cupti" that a capture would find; a missing one has "reason"."""
    output, fault = _run(python_module("gpufl.tools.doctor.probe"), _PROBE_LIMIT_S)
    if not fault:
        return dict(json.loads(output.splitlines()[-1]))
    message = f"Loading the driver and CUPTI failed ({fault}). Check `nvidia-smi`."
    return {"driver": {"reason": "probe_failed", "message": message}}


def run_checks() -> Iterator[Check]:
    deadline_s = native.init_timeout_ms(Settings().variables(("kernel",))) / 1000
    found = probe()
    basics = [_check_found(name, found.get(name)) for name in ("driver", "devices", "cupti")]
    yield from basics
    if any(check.status != "ok" for check in basics):
        has_gpu = basics[1].status == "ok"
        why = "needs CUPTI" if has_gpu else "no GPU"
        yield from (Check(name, "skipped", why) for name in ("counters", *PASSES))
        return
    yield check_counter_permission(DRIVER_PARAMETERS, _effective_capabilities())
    yield from (_smoke_run(name, deadline_s + _SMOKE_LIMIT_S) for name in PASSES)


def _check_found(name: str, found: dict[str, Any] | None) -> Check:
    if found is None:
        return Check(name, "skipped", "needs the driver")
    if "reason" in found:
        return Check(name, "failed", found["message"], found["reason"])
    if name == "driver":
        return Check(name, "ok", f"supports CUDA {found['version']} ({found['path']})")
    if name == "cupti":
        return Check(name, "ok", f"{found['version']} at {found['path']} ({found['found_by']})")
    describe = "{device}: {name}, compute capability {compute_capability}, {sms} SMs".format_map
    return Check(name, "ok", "; ".join(map(describe, found["list"])))


def _effective_capabilities() -> int:
    status = Path("/proc/self/status").read_text(errors="replace")
    return int(status.partition("CapEff:")[2].split()[0], 16) if "CapEff:" in status else 0


def check_counter_permission(parameters: Path, capabilities: int) -> Check:
    if not os.access(parameters, os.R_OK):
        return Check("counters", "ok", "the driver's setting is hidden; the runs below decide")
    if "RmProfilingAdminOnly: 1" not in parameters.read_text(errors="replace"):
        return Check("counters", "ok", "open to all users")
    if capabilities & (1 << _CAP_SYS_ADMIN | 1 << _CAP_PERFMON):
        return Check("counters", "ok", "for administrators only, and this process is one")
    others = " or ".join(name for name, each in PASSES.items() if not each.needs_counters)
    remedy = (
        "GPU counters are for administrators only. Run as root, in Docker with --cap-add "
        "SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0. "
        f"The {others} pass needs no counters."
    )
    return Check("counters", "failed", remedy, "insufficient_privileges")


def _smoke_run(name: str, limit_s: float) -> Check:
    with tempfile.TemporaryDirectory(prefix="gpufl-") as folder:
        launch = python_module("gpufl", "launch", "--quiet", "--pass", name, "-o", folder)
        _, fault = _run([*launch, *python_module("gpufl.tools.doctor.smoke")], limit_s)
        summary = gpufl.open(folder).summary() if os.listdir(folder) else None
    for process in summary["processes"] if summary else ():
        if (readiness := process["readiness"])["state"] != "ready":
            return Check(name, "failed", readiness["message"], readiness["reason"])
    if fault or not summary:
        detail = f"The test program failed ({fault}). Check that CUDA programs run on this GPU."
        return Check(name, "failed", detail, "smoke_run_failed")

    kernel = {each["name"]: each for each in summary["kernels"]}.get(SMOKE_KERNEL, {})
    measured, covered = PASSES[name].kernel_key, PASSES[name].launches_key
    works = kernel.get(covered) == SMOKE_LAUNCHES if covered else bool(kernel.get(measured))
    detail = f"{kernel.get(measured) or 0:,} {measured.replace('inst_', 'instructions ')}"
    if works and summary["complete"]:
        return Check(name, "ok", f"recorded {detail}")
    detail = (
        f"Recorded {detail} for {SMOKE_LAUNCHES} launches of a test kernel. "
        f"{' '.join(summary['warnings'])} Stop other profilers, and use the CUPTI of the "
        "driver's CUDA version."
    )
    return Check(name, "failed", detail, "capture_incomplete")

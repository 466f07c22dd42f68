"""Finds the GPU and the peers, and builds the benchmark's own programs."""

from __future__ import annotations

import glob
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.figures import MissingError

PROGRAMS = Path(__file__).parent / "programs"
GPUFL_COMMAND = [sys.executable, "-m", "gpufl"]

# This runs in a child, since the benchmark itself must not hold the GPU.
_PROBE = (
    "from gpufl.record import native, settings;"
    "print(native.probe(settings.cupti_search_variables()))"
)


def last_line(text: str) -> str:
    return (text.strip().splitlines() or ["no message"])[-1]


def checked(command: list[str | Path], cwd: Path, **variables: str) -> str:
    """Return a command's standard output, or raise MissingError if it fails."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MissingError(str(error)) from None
    if done.returncode:
        raise MissingError(f"{Path(command[0]).name}: {last_line(done.stdout + done.stderr)}")
    return done.stdout


def program(name: str) -> str:
    # Nsight Compute brings an nsys of its own, which is not on the PATH.
    beside = glob.glob(f"/opt/nvidia/nsight-compute/*/host/target-linux-x64/{name}")
    if found := shutil.which(name) or max(beside, default=None):
        return found
    raise MissingError(f"{name} is not installed")


def require_module(name: str) -> None:
    if not importlib.util.find_spec(name):
        raise MissingError(f"{name} is not installed")


@dataclass
class Toolkit:
    scratch: Path
    card: str
    variables: dict[str, str]  # The environment variables that the workloads need.
    library_path: str

    @staticmethod
    def build(scratch: Path) -> Toolkit:
        found = json.loads(checked([sys.executable, "-c", _PROBE], scratch))
        if not found.get("devices", {}).get("list") or "path" not in found["cupti"]:
            raise MissingError("no GPU with CUPTI was found; see `gpufl doctor`")
        require_module("torch")
        cupti = Path(found["cupti"]["path"])
        storm = scratch / "storm.so"
        nvcc: list[str | Path] = [program("nvcc"), "-O2", "-shared", "-Xcompiler=-fPIC"]
        checked([*nvcc, "-arch=native", PROGRAMS / "storm.cu", "-o", storm], scratch)
        nvcc += ["-cudart=none", f"-I{cupti.parents[1]}/include", f"-Xlinker={cupti}"]
        for name in ("floor", "sampling_floor"):
            checked([*nvcc, PROGRAMS / f"{name}.cpp", "-o", f"{name}.so"], scratch)
        card = (
            f"{found['devices']['list'][0]['name']}, CUDA {found['driver']['version']} driver, "
            f"CUPTI {found['cupti']['version']}"
        )
        # CUPTI opens its PerfWorks libraries by name.
        libraries = f"{cupti.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        return Toolkit(scratch, card, {"BENCHMARK_STORM": str(storm)}, libraries)

    def injecting(self, floor: str) -> dict[str, str]:
        """Return the variables that load one of the floors."""
        path = self.scratch / f"{floor}.so"
        return {"CUDA_INJECTION64_PATH": str(path), "LD_LIBRARY_PATH": self.library_path}

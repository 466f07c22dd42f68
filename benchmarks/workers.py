"""Builds the benchmark's programs, and drives programs/worker.py under each profiler."""

from __future__ import annotations

import contextlib
import glob
import importlib.util
import itertools
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import gpufl
from benchmarks.figures import MissingError
from gpufl.sections.summary import Summary

PROGRAMS = Path(__file__).parent / "programs"
GPUFL_COMMAND = [sys.executable, "-m", "gpufl"]

# This runs in a child, since the benchmark itself must not hold the GPU.
_PROBE = (
    "from gpufl.record import native, settings;"
    "print(native.probe(settings.cupti_search_variables()))"
)

_LIMIT_S, _LAST_WORDS_S = 180, 10
_numbers = itertools.count()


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


@dataclass
class Toolkit:
    scratch: Path
    card: str
    variables: dict[str, str]  # The environment variables that the workloads need.
    library_path: str
    cupti_flags: Sequence[str] = ()  # With these, nvcc builds a program that calls CUPTI.

    @staticmethod
    def build(scratch: Path) -> Toolkit:
        found = json.loads(checked([sys.executable, "-c", _PROBE], scratch))
        if not found.get("devices", {}).get("list") or "path" not in found["cupti"]:
            raise MissingError("no GPU with CUPTI was found; see `gpufl doctor`")
        if not importlib.util.find_spec("torch"):
            raise MissingError("torch is not installed")
        cupti = Path(found["cupti"]["path"])
        storm = scratch / "storm.so"
        nvcc: list[str | Path] = [program("nvcc"), "-O2", "-shared", "-Xcompiler=-fPIC"]
        commands = [[*nvcc, "-arch=native", PROGRAMS / "storm.cu", "-o", storm]]
        cupti_flags = [f"-I{cupti.parents[1]}/include", f"-Xlinker={cupti}"]
        nvcc += ["-cudart=none", *cupti_flags]
        for name in ("floor", "sampling_floor", "counting_floor"):
            commands.append([*nvcc, PROGRAMS / f"{name}.cpp", "-o", f"{name}.so"])
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda command: checked(command, scratch), commands))
        card = (
            f"{found['devices']['list'][0]['name']}, CUDA {found['driver']['version']} driver, "
            f"CUPTI {found['cupti']['version']}"
        )
        # CUPTI opens its PerfWorks libraries by name.
        libraries = f"{cupti.parent}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")
        return Toolkit(scratch, card, {"BENCHMARK_STORM": str(storm)}, libraries, cupti_flags)

    def injecting(self, floor: str) -> dict[str, str]:
        """Return the variables that load one of the floors."""
        path = self.scratch / f"{floor}.so"
        return {"CUDA_INJECTION64_PATH": str(path), "LD_LIBRARY_PATH": self.library_path}


class Worker:
    """Calling a Worker calls a function in its process.

    `wrapper` is the profiler's command, in which OUTPUT stands for `self.output`.
    """

    def __init__(self, toolkit: Toolkit, wrapper: Sequence[str] = (), **variables: str) -> None:
        folder = self._listen_in(toolkit.scratch)
        self._log = folder / "log"
        command = [str(self.output) if word == "OUTPUT" else word for word in wrapper]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, sys.executable, PROGRAMS / "worker.py", folder / "s"],
                cwd=folder,
                env={**os.environ, **toolkit.variables, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _listen_in(self, scratch: Path) -> Path:
        self.number = next(_numbers)
        folder = scratch / f"w{self.number}"
        folder.mkdir()
        self.output = folder / "output"
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(folder / "s"))
        self._listener.listen()
        self._listener.settimeout(0.2)
        self._link: Connection[Any, Any] | None = None
        self._unanswered = 0
        return folder

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: object) -> None:
        self.close(0 if kind else _LIMIT_S)

    def _connect(self) -> Connection[Any, Any]:
        while not self._link:
            with contextlib.suppress(TimeoutError):
                self._link = Connection(self._listener.accept()[0].detach())
            if self._process.poll() is not None:
                raise EOFError
        return self._link

    def printed(self) -> str:
        return self._log.read_text(errors="replace")

    def _last_words(self) -> str:
        # A profiler outlives its program, and may print the reason only as it ends.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_LAST_WORDS_S)
        return f"the process died, with status {self._process.poll()}: {last_line(self.printed())}"

    def begin(self, function: str, *arguments: object) -> None:
        """Start a call without waiting for its result. An error shows at the next call."""
        self._unanswered += 1
        with contextlib.suppress(EOFError, OSError):
            self._connect().send((function, arguments))

    def __call__(self, function: str, *arguments: object) -> Any:
        self.begin(function, *arguments)
        while self._unanswered:
            self._unanswered -= 1
            try:
                if not self._connect().poll(_LIMIT_S):
                    raise MissingError(f"{function} took over {_LIMIT_S} s")
                result, error = self._connect().recv()
            except (EOFError, OSError):
                error = self._last_words()
            if error:
                raise MissingError(last_line(error))
        return result

    def _hang_up(self) -> None:
        self._listener.close()
        if self._link:
            self._link.close()

    def close(self, limit_s: float = _LIMIT_S) -> None:
        """Let the process end, and its profiler write what it has."""
        self._hang_up()
        try:
            self._process.wait(limit_s)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Fork(Worker):
    """A copy of a worker that has not used CUDA yet, and that ends after all of its copies.

    It needs no imports, and it has its parent's addresses and hash seed. Without `profiled` it
    lacks the variables that bring a profiler in.
    """

    def __init__(self, parent: Worker, profiled: bool) -> None:
        folder = self._listen_in(parent.output.parents[1])
        self._log, self._process = parent._log, parent._process
        unset = [] if profiled else ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"]
        parent("fork", str(folder / "s"), unset)

    def close(self, limit_s: float = _LIMIT_S) -> None:
        self._hang_up()


def under_gpufl(*options: str) -> list[str]:
    return [*GPUFL_COMMAND, "launch", "--quiet", "-o", "OUTPUT", *options]


def under_nsys() -> list[str]:
    # By default it records the CPU too, and no kernels within a graph.
    alike = ["--sample=none", "--cpuctxsw=none", "--cuda-graph-trace=node"]
    return [program("nsys"), "profile", "-t", "cuda", *alike, "-o", "OUTPUT"]


def under_ncu() -> list[str]:
    # It is quickest with only each kernel's first launch, and only the two counts by instruction.
    first = ["--kernel-name-base=mangled", "--kernel-id=:::1"]
    quick = ["--clock-control=none", "--cache-control=none"]
    counts = "--metrics=inst_executed,thread_inst_executed"
    return [program("ncu"), *first, *quick, counts, "-o", "OUTPUT"]


def whole_summary(capture: Path) -> Summary:
    """A capture that lost records would look cheap, so its contender is shown as missing."""
    summary = gpufl.open(capture).summary()
    if not summary["complete"]:
        raise MissingError(f"its capture is incomplete: {summary['warnings'][0]}")
    return summary


def count_launches(capture: Path) -> int:
    return sum(kernel["launches"] or 0 for kernel in whole_summary(capture)["kernels"])


def count_nsys_kernels(output: Path) -> int | None:
    """Return None if Nsight Systems lacks its importer, and so wrote only its raw stream."""
    report, export = output.with_suffix(".nsys-rep"), output.with_name("export.sqlite")
    if not report.exists():
        return None
    checked([program("nsys"), "export", "--type=sqlite", "-o", export, report], output.parent)
    with contextlib.closing(sqlite3.connect(export)) as database:
        try:
            [(count,)] = database.execute("SELECT count(*) FROM CUPTI_ACTIVITY_KIND_KERNEL")
        except sqlite3.OperationalError:  # It makes no table that would be empty.
            return 0
    return int(count)


def bytes_written(output: Path) -> int:
    """Return the size of a directory, or of the file that a peer named by adding a suffix."""
    files = output.rglob("*") if output.is_dir() else output.parent.glob(f"{output.name}.*")
    if size := sum(file.stat().st_size for file in files if file.is_file()):
        return size
    raise MissingError("it wrote no file")

"""List the processes that use the GPUs. In a virtual machine the driver may list none."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil
import pynvml

from gpufl.device.identity import Gpu
from gpufl.device.nvml import ask
from gpufl.model.masking import mask_command

_REFRESH_S = 2.5  # Processes change more slowly than the series do.
# On an old driver, the functions without _v3 raise an error that is not an NVMLError.
_QUERIES = ("nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3")
_DRIVER_FILES = re.compile(rb"/dev/nvidia|/libcuda\.so|/libnvidia-")
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel gives the host's this fixed number.


class GpuProcess(NamedTuple):
    gpu: Gpu
    pid: int  # Inside a container, the driver may give the host's pid.
    memory_bytes: int | None
    # These two are None if the process is not visible from this pid namespace.
    user: str | None = None
    command: str | None = None


def _memory_by_pid(gpu: Gpu) -> dict[int, int | None]:
    found: dict[int, int | None] = {}
    for query in _QUERIES if gpu.handle else ():
        for each in ask(getattr(pynvml, query), gpu.handle) or ():
            found[each.pid] = each.usedGpuMemory
    return found


def _local_process(pid: int) -> tuple[psutil.Process, str] | None:
    """Return the process and its user, if the driver's pid means the same process here.

    A pid from another namespace can belong to an unrelated process in this one. A process is
    accepted if it has mapped the driver or, when that cannot be read, if this is the host.
    """
    with contextlib.suppress(OSError, psutil.Error):
        try:
            is_same = bool(_DRIVER_FILES.search(Path(f"/proc/{pid}/maps").read_bytes()))
        except PermissionError:
            is_same = os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
        if is_same:
            process = psutil.Process(pid)
            return process, process.username()
    return None


def _command(process: psutil.Process) -> str | None:
    """Return the masked command line. It is never cached, since servers rename themselves."""
    with contextlib.suppress(OSError, psutil.Error):
        program, *arguments = mask_command(process.cmdline()) or [process.name()]
        # The path to an interpreter would push the script out of sight.
        shown = os.path.basename(program) if os.path.isabs(program) else program
        return " ".join([shown, *arguments])
    return None


class ProcessWatch:
    """Lists on a thread, since a failing GPU or a stuck process can block a call for minutes."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus
        self._local: dict[int, tuple[psutil.Process, str] | None] = {}
        self._listed: list[GpuProcess] = []
        self._thread: threading.Thread | None = None
        self._due = 0.0

    def latest(self, timeout_s: float) -> list[GpuProcess]:
        """Return the processes by GPU, the largest first. After `timeout_s`, use the last list."""
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = time.monotonic() + _REFRESH_S
            self._thread = threading.Thread(target=self._list, daemon=True)
            self._thread.start()
            self._thread.join(timeout_s)
        return self._listed

    def _list(self) -> None:
        found = [(gpu, _memory_by_pid(gpu)) for gpu in self._gpus]
        # A card in MIG mode also lists the processes of its instances, which must appear only once.
        in_instances = {(g.card_uuid, pid) for g, pids in found if g.is_instance for pid in pids}
        self._local = {
            pid: self._local[pid] if pid in self._local else _local_process(pid)
            for pid in {pid for _, pids in found for pid in pids}
        }
        owners = {
            pid: (local[1], _command(local[0])) for pid, local in self._local.items() if local
        }
        self._listed = [
            GpuProcess(gpu, pid, memory, *owners.get(pid, (None, None)))
            for gpu, pids in found
            for pid, memory in sorted(pids.items(), key=lambda each: -(each[1] or 0))
            if (gpu.uuid, pid) not in in_instances
        ]

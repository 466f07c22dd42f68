"""The processes that use the GPUs. In a virtual machine the driver may list none."""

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

_REFRESH_S = 2.5  # processes change more slowly than the series
# On an old driver, the names without a version raise something that is no NVMLError.
_QUERIES = ("nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetGraphicsRunningProcesses_v3")
_DRIVER_FILES = re.compile(rb"/dev/nvidia|/libcuda\.so|/libnvidia-")
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel


class GpuProcess(NamedTuple):
    gpu: Gpu
    pid: int  # as the driver gives it, which in a container may be the host's
    memory_bytes: int | None
    user: str | None = None  # None, like the command, if the process cannot be seen from here
    command: str | None = None


def _memory_by_pid(gpu: Gpu) -> dict[int, int | None]:
    found: dict[int, int | None] = {}
    for query in _QUERIES if gpu.handle else ():
        for each in ask(getattr(pynvml, query), gpu.handle) or ():
            found[each.pid] = each.usedGpuMemory
    return found


def _local_process(pid: int) -> tuple[psutil.Process, str] | None:
    """With its user. A pid of another namespace may be that of a bystander in this one."""
    with contextlib.suppress(OSError, psutil.Error):
        try:
            is_it = bool(_DRIVER_FILES.search(Path(f"/proc/{pid}/maps").read_bytes()))
        except PermissionError:
            is_it = os.readlink("/proc/self/ns/pid") == _HOST_PID_NAMESPACE
        if is_it:
            process = psutil.Process(pid)
            return process, process.username()
    return None


def _command(process: psutil.Process) -> str | None:
    """Read anew each time, since servers and workers rename themselves."""
    with contextlib.suppress(OSError, psutil.Error):
        program, *arguments = mask_command(process.cmdline()) or [process.name()]
        # The path to an interpreter would push the script out of sight.
        shown = os.path.basename(program) if os.path.isabs(program) else program
        return " ".join([shown, *arguments])
    return None


class ProcessWatch:
    """It lists on a thread, since a failing GPU or a stuck process can hold a call for minutes."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus
        self._local: dict[int, tuple[psutil.Process, str] | None] = {}
        self._listed: list[GpuProcess] = []
        self._thread: threading.Thread | None = None
        self._due = 0.0

    def latest(self, patience_s: float) -> list[GpuProcess]:
        """By GPU, the largest first. If a new list takes too long, the one before."""
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            self._due = time.monotonic() + _REFRESH_S
            self._thread = threading.Thread(target=self._list, daemon=True)
            self._thread.start()
            self._thread.join(patience_s)
        return self._listed

    def _list(self) -> None:
        found = [(gpu, _memory_by_pid(gpu)) for gpu in self._gpus]
        # A card that is split lists its instances' processes again.
        in_instances = {(g.card_uuid, pid) for g, pids in found if g.is_instance for pid in pids}
        self._local = {
            pid: self._local[pid] if pid in self._local else _local_process(pid)
            for pid in {pid for _, pids in found for pid in pids}
        }
        owners = {pid: (it[1], _command(it[0])) for pid, it in self._local.items() if it}
        self._listed = [
            GpuProcess(gpu, pid, memory, *owners.get(pid, (None, None)))
            for gpu, pids in found
            for pid, memory in sorted(pids.items(), key=lambda each: -(each[1] or 0))
            if (gpu.uuid, pid) not in in_instances
        ]

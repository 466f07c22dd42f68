"""The command's end of a worker. A worker that dies or hangs becomes an answer like any other."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from typing import Any

from gpufl.tools.bench.catalog import Options
from gpufl.tools.interpreter import python_module

_TICK_S = 0.003  # a default burst then has about ten samples of the clock
_LONGEST_TICK_S = 1.0  # so that time spent suspended by Ctrl-Z is not taken for a hang
_EXIT_LIMIT_S = 10.0
_MOST_BURSTS = 5  # in one benchmark
_LAST_WORDS_BYTES = 400
# Each would have something other than the card measured.
_DROPPED_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)

Answer = dict[str, Any]


class Child:
    def __init__(self, options: Options, needs_torch: bool) -> None:
        self._options, self._needs_torch = options, needs_torch
        self._process: subprocess.Popen[bytes] | None = None
        self._failed_start: Answer | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process:
            return self._process
        settings = json.dumps([self._options, self._needs_torch])
        environment = {k: v for k, v in os.environ.items() if k not in _DROPPED_VARIABLES}
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread, self._is_ready = b"", False
        self._process = subprocess.Popen(
            python_module("gpufl.tools.bench.worker", settings),
            env={**environment, "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is for the command, which keeps the results
        )
        return self._process

    def stop(self) -> None:
        """Returns once its context is gone. The next request starts another."""
        process, self._process = self._process, None
        if process is None:
            return
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck in the driver
            process.wait(_EXIT_LIMIT_S)
        for stream in (process.stdin, process.stdout, self._printed):
            if stream:
                stream.close()

    def ask(self, key: str, on_tick: Callable[[], None]) -> Answer:
        """`on_tick` is called all through the wait, and may end it by raising."""
        if self._failed_start:  # it would fail again, and as slowly
            return self._failed_start
        process, options = self.start(), self._options
        if not self._is_ready:
            if failure := self._receive(process, options.timeout_s, on_tick).get("failed"):
                doing = "importing PyTorch" if self._needs_torch else "starting"
                self._failed_start = {"failed": f"While {doing}: {failure}"}
                self.stop()
                return self._failed_start
            self._is_ready = True
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"{key}\n".encode())
        bursts_s = _MOST_BURSTS * (options.warmup_ms + options.rep_ms) / 1e3
        answer = self._receive(process, options.timeout_s + bursts_s, on_tick)
        if "failed" in answer and not answer.get("can_go_on"):
            self.stop()
        return answer

    def _receive(
        self, process: subprocess.Popen[bytes], limit_s: float, on_tick: Callable[[], None]
    ) -> Answer:
        assert process.stdout
        waited_s = 0.0
        while waited_s < limit_s:
            line, is_whole, rest = self._unread.partition(b"\n")
            if is_whole:
                self._unread = rest
                # Python's start-up files may print before the worker has moved standard output.
                with contextlib.suppress(ValueError):
                    if isinstance(answer := json.loads(line), dict):
                        return answer
                continue
            began = time.monotonic()
            on_tick()
            if select.select([process.stdout], [], [], _TICK_S)[0]:
                if not (more := process.stdout.read(1 << 16)):
                    return {"failed": self._cause_of_death(process)}
                self._unread += more
            waited_s += min(time.monotonic() - began, _LONGEST_TICK_S)
        return {"failed": f"No answer in {limit_s:.0f} s. Check the GPU, or raise --timeout."}

    def _cause_of_death(self, process: subprocess.Popen[bytes]) -> str:
        try:
            status = process.wait(_EXIT_LIMIT_S)
        except subprocess.TimeoutExpired:
            return "Its process stopped answering."
        how = (
            f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"status {status}"
        )
        size = os.fstat(self._printed.fileno()).st_size
        tail = os.pread(self._printed.fileno(), _LAST_WORDS_BYTES, max(size - _LAST_WORDS_BYTES, 0))
        words = tail.decode(errors="replace").strip().rpartition("\n")[2]
        return f"Its process ended with {how}" + (f": {words}" if words else ".")

"""Start a worker process and send it requests. Its death or hang becomes a failed answer."""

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

from gpufl.tools.bench.catalog import Answer, Settings
from gpufl.tools.interpreter import python_module

_POLL_S = 0.003  # A trial of the default length then gets about ten samples of the clock.
# A poll counts for at most this long, so that time suspended by Ctrl-Z is not taken for a hang.
_LONGEST_POLL_S = 1.0
_EXIT_LIMIT_S = 10.0
_MOST_TRIALS = 5  # No benchmark runs more trials than this.
_STDERR_TAIL_BYTES = 400
# These variables change how work is launched or computed, so the result would not be the card's.
_DROPPED_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM",
    "NVIDIA_TF32_OVERRIDE",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE",
)


class WorkerClient:
    def __init__(self, settings: Settings, needs_torch: bool) -> None:
        self._settings, self._needs_torch = settings, needs_torch
        self._process: subprocess.Popen[bytes] | None = None
        self._failed_start: Answer | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self._process:
            return self._process
        argument = json.dumps([self._settings, self._needs_torch])
        environment = {k: v for k, v in os.environ.items() if k not in _DROPPED_VARIABLES}
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread, self._is_ready = b"", False
        self._process = subprocess.Popen(
            python_module("gpufl.tools.bench.worker", argument),
            env={**environment, "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            bufsize=0,
            start_new_session=True,  # Ctrl-C must reach only the command, which saves results.
        )
        return self._process

    def stop(self) -> None:
        """Kill the worker, and wait until its context is gone. The next request starts another."""
        process, self._process = self._process, None
        if process is None:
            return
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in the driver.
            process.wait(_EXIT_LIMIT_S)
        for stream in (process.stdin, process.stdout, self._stderr):
            if stream:
                stream.close()

    def ask(self, key: str, on_poll: Callable[[], None]) -> Answer:
        """Send a request. `on_poll` is called throughout the wait, and may end it by raising."""
        if self._failed_start:  # Another start would fail in the same way, and as slowly.
            return self._failed_start
        process, settings = self.start(), self._settings
        if not self._is_ready:
            if failure := self._receive(process, settings.timeout_s, on_poll).get("failed"):
                doing = "importing PyTorch" if self._needs_torch else "starting"
                self._failed_start = {"failed": f"While {doing}: {failure}"}
                self.stop()
                return self._failed_start
            self._is_ready = True
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(f"{key}\n".encode())
        trials_s = _MOST_TRIALS * (settings.warmup_ms + settings.rep_ms) / 1e3
        answer = self._receive(process, settings.timeout_s + trials_s, on_poll)
        if "failed" in answer and not answer.get("context_is_usable"):
            self.stop()
        return answer

    def _receive(
        self, process: subprocess.Popen[bytes], limit_s: float, on_poll: Callable[[], None]
    ) -> Answer:
        assert process.stdout
        waited_s = 0.0
        while waited_s < limit_s:
            line, has_line, rest = self._unread.partition(b"\n")
            if has_line:
                self._unread = rest
                # Python's start-up files may print before the worker has moved standard output.
                with contextlib.suppress(ValueError):
                    answer: Answer = json.loads(line)
                    if isinstance(answer, dict):
                        return answer
                continue
            began = time.monotonic()
            on_poll()
            if select.select([process.stdout], [], [], _POLL_S)[0]:
                if not (more := process.stdout.read(1 << 16)):
                    return {"failed": self._cause_of_death(process)}
                self._unread += more
            waited_s += min(time.monotonic() - began, _LONGEST_POLL_S)
        return {"failed": f"No answer in {limit_s:.0f} s. Check the GPU, or raise --timeout."}

    def _cause_of_death(self, process: subprocess.Popen[bytes]) -> str:
        try:
            status = process.wait(_EXIT_LIMIT_S)
        except subprocess.TimeoutExpired:
            return "Its process stopped answering."
        how = f"status {status}"
        if status < 0:
            how = f"signal {-status} ({signal.strsignal(-status)})"
        stderr = self._stderr.fileno()
        start = max(os.fstat(stderr).st_size - _STDERR_TAIL_BYTES, 0)
        tail = os.pread(stderr, _STDERR_TAIL_BYTES, start)
        last_line = tail.decode(errors="replace").strip().rpartition("\n")[2]
        return f"Its process ended with {how}" + (f": {last_line}" if last_line else ".")

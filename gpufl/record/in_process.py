"""Starts and stops a capture of the calling process, for `gpufl.capture()`."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from gpufl.errors import NotReadyError, UsageError
from gpufl.record import native
from gpufl.record.job import identify
from gpufl.record.output import Output
from gpufl.record.settings import NVTX_VARIABLE, Settings

if TYPE_CHECKING:
    from gpufl.record.telemetry import TelemetryRecorder

# The GPU is waited for in slices, since Python handles Ctrl-C only between native calls.
_WAIT_SLICE_MS = 50
# The GPU has been waited for, but other threads may have launched more since.
_LAST_WAIT_MS = 10_000


def _wait_for_gpu() -> None:
    try:
        while not native.wait_for_gpu(_WAIT_SLICE_MS):
            pass
    finally:
        native.abandon_wait()  # Otherwise the capture after a Ctrl-C would resume this wait.


def _offer_to_nvtx() -> None:
    # NVTX looks for a tool at its first call, so the variable stays set after the capture.
    if not os.environ.get(NVTX_VARIABLE):
        os.environ[NVTX_VARIABLE] = str(native.library_path())
    if missed := native.missed_nvtx():
        warnings.warn(
            f"gpufl: the NVTX ranges of {missed} cannot be recorded, since NVTX was in use before "
            "the first capture. Enter that sooner, or use `gpufl launch`.",
            RuntimeWarning,
            stacklevel=4,
        )


class InProcessCapture:
    def __init__(self, settings: Settings, output: Path | None, job: str | None) -> None:
        settings.check([settings.passes])
        if job is not None and not (isinstance(job, str) and job and output):
            raise UsageError("job= takes a name, as a str, and needs the output= that ranks share.")
        self._job = job
        self._settings = settings
        self._recorder: TelemetryRecorder | None = None
        self._requested_path = output
        self._output: Output | None = None
        self._pid = 0
        self.ended = False

    @property
    def output(self) -> Output:
        if self._output is None:
            raise UsageError("The capture has not started. Use it in a `with` statement.")
        return self._output

    def start(self) -> None:
        if self._output is not None:
            raise UsageError("This capture has been used. Call gpufl.capture() for each block.")
        # Earlier work must not end up in the samples.
        _wait_for_gpu()
        passes = self._settings.passes
        if "kernel" in passes:
            _offer_to_nvtx()
        member = identify(self._job) if self._requested_path else None
        path = self._requested_path or Path(tempfile.mkdtemp(prefix="gpufl-"))
        output = Output(path, [passes], member=member)
        output.runs[0]["started"] = True
        try:
            self._arm(output)
        except BaseException as error:
            self._stop_telemetry()
            if isinstance(error, NotReadyError):
                output.discard()
                if self._requested_path is None:
                    with contextlib.suppress(OSError):
                        output.path.rmdir()
            raise
        self._output, self._pid = output, os.getpid()

    def _arm(self, output: Output) -> None:
        if self._settings.telemetry.series:
            from gpufl.record.telemetry import TelemetryRecorder

            self._recorder = TelemetryRecorder(self._settings.telemetry, output, 0)
            if failure := self._recorder.await_start():
                raise failure
        output.save()
        place = {"GPUFL_OUTPUT": str(output.path), "GPUFL_LAUNCH": output.launch}
        try:
            native.start({**self._settings.variables(self._settings.passes), **place})
        except KeyboardInterrupt:
            # Python raises it only after the capture has started, and no __exit__ will follow.
            native.stop(0)
            raise

    def _stop_telemetry(self, after_failure: bool = False) -> None:
        if recorder := self._recorder:
            self._recorder = None
            recorder.stop(after_failure)

    def stop(self, unwinding: BaseException | None) -> None:
        """End the capture. If the block is `unwinding` with an exception, raise no other."""
        if os.getpid() != self._pid:
            return  # A forked child left the block; the capture is its parent's.
        last_wait_ms = _WAIT_SLICE_MS
        try:
            if not isinstance(unwinding, KeyboardInterrupt):
                _wait_for_gpu()
                last_wait_ms = _LAST_WAIT_MS
        finally:
            was_ready = native.is_ready()
            self.ended = True
            try:
                failure = native.stop(last_wait_ms)
            finally:
                self._stop_telemetry(after_failure=isinstance(unwinding, Exception))
        if failure is None or unwinding is not None:
            return
        if not was_ready:
            raise failure
        warnings.warn(f"gpufl: the capture is incomplete: {failure}", RuntimeWarning, stacklevel=3)

"""Runs a command once per planned run, with the library injected."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpufl.errors import UsageError
from gpufl.format.file_names import FILE_PATTERN
from gpufl.record import native
from gpufl.record.command_errors import check_interpreter
from gpufl.record.job import own_rank_and_size
from gpufl.record.leftovers import Leftovers
from gpufl.record.output import Output
from gpufl.record.settings import NVTX_VARIABLE, Settings
from gpufl.record.target import Target
from gpufl.record.telemetry import TelemetryPlan, TelemetryRecorder, has_nvml
from gpufl.record.watchdog import Event, Watchdog
from gpufl.record.windows import Switch, WindowPlan

STATUS_INIT_TIMEOUT = 124
STATUS_NOT_READY = 125

Voice = Callable[[str], None]

_KEPT_EVENT_KEYS = ("event", "pid", "file", "reason", "message")
_PASSING_EVENTS = ("switched", "detached")
_ALERTS = ("hang", "deadlock", "conflict", "problem")
_DEADLOCK_RETRIES = 3


class Launch(NamedTuple):
    """All that `gpufl launch` has been asked to run, and how."""

    command: Sequence[str]
    settings: Settings
    runs: Sequence[Sequence[str]]  # the passes of each run
    windows: WindowPlan
    telemetry: TelemetryPlan
    manual: bool
    stop_on_failure: bool
    kill_after_s: float

    @property
    def can_detach_cupti(self) -> bool:
        return self.windows.source == "launcher" and self.settings.passes == ("kernel",)

    def check(self) -> None:
        """Raise UsageError for what would spoil every run."""
        self.windows.check()
        if self.settings.given.get("detach_cupti") and not self.can_detach_cupti:
            raise UsageError(
                "--detach-cupti acts between windows of the kernel pass. Give it with that pass "
                "alone, and with --light, --every, --paused, --delay or --duration."
            )
        self.settings.check(self.runs)
        if not self.command:
            raise UsageError("No command was given. Try `gpufl launch ./app`.")
        if not self.kill_after_s >= 0:
            raise UsageError("--kill-after must be 0 or more seconds, or inf.")
        if other := os.environ.get("CUDA_INJECTION64_PATH"):
            raise UsageError(
                f"CUDA_INJECTION64_PATH is already set, to {other}, and the driver takes one tool "
                "at a time. Unset it, or run outside the other profiler."
            )


class Outcome(NamedTuple):
    status: int
    stopped: bool = False  # by us, for a failure that has been reported


def run_all(launch: Launch, output: Output, progress: Voice, warn: Voice) -> Outcome:
    """A run that fails, or that the user interrupts, ends the later ones."""
    check_interpreter(launch.command)
    rank, size = own_rank_and_size()
    if (size or 0) > 1:
        output.details.update(rank=rank, world_size=size)
    if (every_s := launch.windows.every_s) and (duration_s := launch.windows.duration_s):
        output.details["duty_cycle"] = {"every_s": every_s, "duration_s": duration_s}
    # A socket's path holds 107 bytes, and LD_PRELOAD splits on spaces and colons.
    base = tempfile.gettempdir()
    usable = len(os.fsencode(base)) < 70 and not {" ", ":"} & set(base)
    with tempfile.TemporaryDirectory(prefix="gpufl-", dir=base if usable else "/tmp") as private:
        for index, run in enumerate(output.runs):
            if len(output.runs) > 1:
                progress(f"run {index + 1} of {len(output.runs)}: {' + '.join(run['passes'])}")
            outcome = _Run(launch, output, index, private, warn).execute()
            if outcome.status != 0:
                break
    return outcome


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    """In the C locale Python sets LC_CTYPE for itself (PEP 538); the target must not get it."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        environment.pop("LC_CTYPE", None)
        if given:
            environment["LC_CTYPE"] = os.fsdecode(given[0].partition(b"=")[2])


class _Run:
    def __init__(
        self, launch: Launch, output: Output, index: int, private: str, warn: Voice
    ) -> None:
        self._launch = launch
        self._output = output
        self._index = index
        self._entry = output.runs[index]
        self._private = private
        self._warn = warn
        self._said: set[str] = set()
        self._deadlocking: list[str] = []
        self._attempts = 0
        self._recorder: TelemetryRecorder | None = None

    def execute(self) -> Outcome:
        target, fatal = self._attempt()
        while fatal and fatal["event"] == "deadlock" and not target.interrupted_by:
            self._deadlocking += fatal["symbols"]
            for pattern in (FILE_PATTERN, f"{self._output.launch}.telemetry"):
                for file in self._output.path.glob(f"run{self._index}-{pattern}"):
                    file.unlink()
            self._entry["events"].clear()
            target, fatal = self._attempt()
        outcome = self._outcome(target, fatal)
        self._entry["exit_status"] = target.status
        self._output.details["ended"] = bool(outcome.status) or not self._has_successor
        self._save()
        return outcome

    @contextlib.contextmanager
    def _telemetry(self) -> Iterator[list[int]]:
        """Gives the pids of what it has started."""
        # Later runs repeat the first one's work, at a pace that their pass distorts.
        plan = TelemetryPlan() if self._index else self._launch.telemetry
        if not plan.series and not has_nvml():
            yield []
            return
        self._recorder = TelemetryRecorder(plan, self._output, self._index)
        try:
            # Otherwise it starts beside the target, whose cuInit waits for it.
            if plan.series or self._launch.manual:
                failure = self._recorder.await_start()
                if failure and plan.series:
                    self._warn(f"warning: the target runs without telemetry. {failure.message}")
            yield self._recorder.pids
        finally:
            self._recorder.stop()

    @property
    def _has_successor(self) -> bool:
        return self._index + 1 < len(self._output.runs)

    def _outcome(self, target: Target, fatal: Event | None) -> Outcome:
        if fatal:
            timed_out = fatal.get("reason") == "init_timeout"
            return Outcome(STATUS_INIT_TIMEOUT if timed_out else STATUS_NOT_READY, stopped=True)
        if not target.status and target.interrupted_by and self._has_successor:
            return Outcome(128 + target.interrupted_by)
        return Outcome(target.status or 0)

    def _attempt(self) -> tuple[Target, Event | None]:
        self._attempts += 1
        self._socket = os.path.join(self._private, f"run{self._index}-{self._attempts}")
        self._switch = None
        if self._launch.windows.source == "launcher":
            self._switch = Switch(
                self._launch.windows, f"{self._socket}.switch", self._output, self._save
            )
        self._watchdog = Watchdog(self._socket, self._launch.stop_on_failure, self._on_event)
        with (
            contextlib.closing(self._watchdog),
            self._telemetry() as ours,
            Target(self._launch.command, self._environment(), self._private, ours) as target,
        ):
            self._entry["started"] = True
            self._save()
            self._watchdog.watch(target, self._switch.tick if self._switch else None)
            leftovers = Leftovers(target, self._watchdog, self._switch, self._warn)
            for pid in leftovers.settle(self._launch.kill_after_s):
                self._on_event({"event": "left_running", "pid": pid})
            if self._recorder:  # here, where a late signal cannot yet cost the summary
                self._recorder.stop(after_failure=bool(target.status))
        for pid in sorted({event["pid"] for event in self._entry["events"]} & target.ended.keys()):
            code = target.ended[pid]
            how = {"status": code} if code >= 0 else {"signal": -code}
            self._entry["events"].append({"event": "exited", "pid": pid, **how})
        return target, self._watchdog.fatal

    def _environment(self) -> dict[str, str]:
        environment = {
            **os.environ,
            **self._launch.settings.variables(self._entry["passes"]),
            "GPUFL_OUTPUT": str(self._output.path),
            "GPUFL_RUN": str(self._index),
            "GPUFL_LAUNCH": self._output.launch,
            "GPUFL_SOCKET": self._socket,
            "GPUFL_SWITCH": f"{self._socket}.switch" if self._switch else "",
            "GPUFL_PROFILER_API": str(int(self._launch.windows.profiler_api)),
            "GPUFL_DEADLOCKING": "\n".join(self._deadlocking),
            "GPUFL_AWAIT_LAUNCHER": str(int(bool(self._recorder))),
        }
        library = str(native.library_path())
        environment["CUDA_INJECTION64_PATH"] = library
        if "kernel" in self._entry["passes"]:
            self._offer_to_nvtx(environment, library)
        _undo_locale_coercion(environment)
        if not self._launch.manual:
            environment.pop("GPUFL_INJECT_MANUAL_INIT", None)
            return environment
        if {" ", ":"} & set(library):
            link = os.path.join(self._private, f"libgpufl-{self._index}.so")
            with contextlib.suppress(FileExistsError):
                os.symlink(library, link)
            library = link
        preload = f"{environment.get('LD_PRELOAD', '')}:{library}".lstrip(":")
        return {**environment, "LD_PRELOAD": preload, "GPUFL_INJECT_MANUAL_INIT": "1"}

    def _offer_to_nvtx(self, environment: dict[str, str], library: str) -> None:
        other = environment.get(NVTX_VARIABLE)
        if other and not os.path.basename(other).startswith("libgpufl"):
            self._warn(
                f"warning: {NVTX_VARIABLE} is set to {other}, which will get the NVTX ranges. "
                "Unset it to have them in the capture."
            )
        else:
            environment[NVTX_VARIABLE] = library

    def _on_event(self, event: Event) -> None:
        if self._recorder:
            self._recorder.await_start()
        if self._switch:
            self._switch.hear(event)
        if event["event"] in _PASSING_EVENTS:
            return
        self._entry["events"].append({key: event[key] for key in _KEPT_EVENT_KEYS if key in event})
        if event["event"] == "deadlock" and self._may_retry():
            self._warn(
                f"warning: {event['message']} Starting the run again without the two. If they are "
                "only slow, give --hang-after 0."
            )
            self._watchdog.halt(event)
        elif event["event"] in _ALERTS:
            self._save()
            self._warn_once(event, f"warning: process {event['pid']}: {event['message']}")
        elif event["event"] == "failed":
            self._save()
            stops = self._launch.stop_on_failure or "deadline_ms" in event
            verdict = "error: the target is stopped" if stops else "warning: the target runs on"
            self._warn_once(
                event,
                f"{verdict}, as process {event['pid']} cannot be captured "
                f"({event['reason']}). {event['message']}",
            )

    def _may_retry(self) -> bool:
        """One rank of a job cannot start again on its own."""
        alone = own_rank_and_size()[1] in (None, 1) and not self._output.member
        return self._launch.stop_on_failure and alone and self._attempts <= _DEADLOCK_RETRIES

    def _warn_once(self, event: Event, text: str) -> None:
        # Every rank of a job fails alike.
        if event["message"] not in self._said:
            self._said.add(event["message"])
            self._warn(text)

    def _save(self) -> None:
        # A full disk ends the recording, not the job.
        try:
            self._output.save()
        except OSError as error:
            self._warn(f"warning: cannot update the manifest: {error}")

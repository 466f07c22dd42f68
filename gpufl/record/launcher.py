"""Runs a command once for each planned run, with the library injected into its processes."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from gpufl.format.file_names import FILE_PATTERN, telemetry_name
from gpufl.format.writing.manifest import EventJson
from gpufl.record import native
from gpufl.record.command_errors import check_interpreter
from gpufl.record.launch_plan import Launch
from gpufl.record.leftovers import Leftovers
from gpufl.record.output import Output, own_rank_and_size
from gpufl.record.settings import NVTX_VARIABLE, TelemetryPlan
from gpufl.record.target import Target
from gpufl.record.telemetry import TelemetryRecorder
from gpufl.record.watchdog import Event, Watchdog
from gpufl.record.windows import Switch

STATUS_INIT_TIMEOUT = 124
STATUS_NOT_READY = 125

# These events matter only to the window switch, and the manifest does not keep them.
_WINDOW_EVENTS = ("switched", "detached")
# The user is told of these events at once.
_ALERTS = ("hang", "deadlock", "conflict", "problem")
_DEADLOCK_RETRIES = 3


class Hooks(NamedTuple):
    """What the caller does during a launch."""

    progress: Callable[[str], None]
    warn: Callable[[str], None]
    # The launcher forks between runs, so the caller's threads may live only inside this context.
    # It is given the target's pid.
    beside_target: Callable[[int], AbstractContextManager[None]]


class Outcome(NamedTuple):
    status: int
    stopped: bool = False  # The launcher stopped the target, and has said why.


def run_all(launch: Launch, output: Output, hooks: Hooks) -> Outcome:
    """Make the planned runs. One that fails, or that the user interrupts, is the last."""
    check_interpreter(launch.command)
    rank, size = own_rank_and_size()
    if (size or 0) > 1:
        output.manifest.update({"rank": rank, "world_size": size})
    if (every_s := launch.windows.every_s) and (duration_s := launch.windows.duration_s):
        output.manifest["duty_cycle"] = {"every_s": every_s, "duration_s": duration_s}
    # A socket's path holds 107 bytes, and LD_PRELOAD splits on spaces and colons.
    base = tempfile.gettempdir()
    usable = len(os.fsencode(base)) < 70 and not {" ", ":"} & set(base)
    with tempfile.TemporaryDirectory(prefix="gpufl-", dir=base if usable else "/tmp") as scratch:
        for index, passes in enumerate(launch.runs):
            if len(launch.runs) > 1:
                hooks.progress(f"run {index + 1} of {len(launch.runs)}: {' + '.join(passes)}")
            outcome = _Run(launch, output, index, scratch, hooks).execute()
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
    """One run of the command. It takes several attempts if the sass pass deadlocks two kernels."""

    def __init__(
        self, launch: Launch, output: Output, index: int, scratch: str, hooks: Hooks
    ) -> None:
        self._launch = launch
        self._output = output
        self._index = index
        self._entry = output.runs[index]
        self._scratch = scratch
        self._warn = hooks.warn
        self._beside_target = hooks.beside_target
        self._messages_shown: set[str] = set()
        self._deadlocking: list[str] = []
        self._attempts = 0

    def execute(self) -> Outcome:
        target, fatal = self._attempt()
        while fatal and fatal["event"] == "deadlock" and not target.interrupted_by:
            self._deadlocking += fatal["symbols"]
            self._discard_attempt()
            target, fatal = self._attempt()
        outcome = self._outcome(target, fatal)
        self._entry["exit_status"] = target.status
        self._output.manifest["ended"] = bool(outcome.status) or not self._has_successor
        self._save()
        return outcome

    def _discard_attempt(self) -> None:
        directory = self._output.path
        for file in directory.glob(f"run{self._index}-{FILE_PATTERN}"):
            file.unlink()
        (directory / telemetry_name(self._output.launch, self._index)).unlink(missing_ok=True)
        self._entry["events"].clear()

    @contextlib.contextmanager
    def _recording_telemetry(self) -> Iterator[int | None]:
        """Run the telemetry process during the block, and give its pid."""
        # Later runs repeat the first one's work at a distorted pace, so they only listen for Xids.
        plan = TelemetryPlan() if self._index else self._launch.settings.telemetry
        self._recorder = TelemetryRecorder(plan, self._output, self._index, fork=True)
        try:
            # A listener for Xids alone starts beside the target, whose cuInit waits for it. With
            # --manual, the library does not hold the program for it.
            if plan.series or self._launch.manual:
                failure = self._recorder.await_start()
                if failure and plan.series:
                    self._warn(f"warning: the target runs without telemetry. {failure.message}")
            yield self._recorder.pid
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
        """Run the command to its end. Return it, and the event for which it was stopped, if any."""
        self._attempts += 1
        self._socket = os.path.join(self._scratch, f"run{self._index}-{self._attempts}")
        self._switch = None
        if self._launch.windows.source == "launcher":
            self._switch = Switch(
                self._launch.windows, f"{self._socket}.switch", self._output, self._save
            )
        self._watchdog = Watchdog(self._socket, self._launch.stop_on_failure, self._on_event)
        with (
            contextlib.closing(self._watchdog),
            self._recording_telemetry() as helper,
            Target(self._launch.command, self._environment(), self._scratch, helper) as target,
            self._beside_target(target.pid),
        ):
            self._entry["started"] = True
            self._save()
            self._watchdog.watch(target, self._switch.tick if self._switch else None)
            leftovers = Leftovers(target, self._watchdog, self._switch, self._warn)
            for pid in leftovers.settle(self._launch.kill_after_s):
                self._on_event({"event": "left_running", "pid": pid})
            # Stopping can take seconds, so it is done while no signal can end the launcher.
            self._recorder.stop(after_failure=bool(target.status))
        for pid in sorted({event["pid"] for event in self._entry["events"]} & target.ended.keys()):
            code = target.ended[pid]
            how: EventJson = {"status": code} if code >= 0 else {"signal": -code}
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
            "GPUFL_AWAIT_LAUNCHER": "1",
            "GPUFL_PYTHON_PACKAGE": os.path.dirname(os.path.dirname(os.path.abspath(__file__))),
        }
        library = str(native.library_path())
        environment["CUDA_INJECTION64_PATH"] = library
        if "kernel" in self._entry["passes"]:
            self._offer_to_nvtx(environment, library)
        _undo_locale_coercion(environment)
        if not self._launch.manual:
            environment.pop("GPUFL_INJECT_MANUAL_INIT", None)
            return environment
        if {" ", ":"} & set(library):  # LD_PRELOAD would split this path.
            link = os.path.join(self._scratch, f"libgpufl-{self._index}.so")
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
        # A process that starts CUDA is held until this returns, so that no Xid of its is missed.
        self._recorder.await_start()
        if self._switch:
            self._switch.note_event(event)
        if event["event"] in _WINDOW_EVENTS:
            return
        kept: EventJson = {"event": event["event"], "pid": event["pid"]}
        for key in ("file", "reason", "message"):
            if key in event:
                kept[key] = event[key]
        self._entry["events"].append(kept)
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
        # One rank of a job cannot start again on its own.
        alone = own_rank_and_size()[1] in (None, 1) and not self._output.member
        return self._launch.stop_on_failure and alone and self._attempts <= _DEADLOCK_RETRIES

    def _warn_once(self, event: Event, text: str) -> None:
        # Every rank of a job tends to fail with the same message.
        if event["message"] not in self._messages_shown:
            self._messages_shown.add(event["message"])
            self._warn(text)

    def _save(self) -> None:
        # A full disk ends the recording, not the job.
        try:
            self._output.save()
        except OSError as error:
            self._warn(f"warning: cannot update the manifest: {error}")

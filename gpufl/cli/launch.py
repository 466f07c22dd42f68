"""Run a program, unmodified, and capture its GPU work."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import time
from pathlib import Path

import gpufl
from gpufl.cli.closing_summary import summarize
from gpufl.model.names.patterns import library_pattern
from gpufl.model.series import GROUPS, SERIES
from gpufl.record import launcher
from gpufl.record.command_errors import CommandError
from gpufl.record.job import identify
from gpufl.record.output import Output
from gpufl.record.run_plan import can_run_again, plan_in_words, plan_runs
from gpufl.record.settings import KILL_AFTER_S, Settings, parse_passes, split_names
from gpufl.record.telemetry import INTERVAL_S, plan_telemetry
from gpufl.record.windows import LIGHT_DURATION_S, LIGHT_EVERY_S, WindowPlan
from gpufl.tools.output import say

_LIGHT = {"every": LIGHT_EVERY_S, "duration": LIGHT_DURATION_S, "max_size": "256M"}
_LIGHT_INTERVAL_S = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gpufl launch [--pass PASS]... [-o DIR] [options] [--] COMMAND [ARG...]"
    add = parser.add_argument
    add(
        "--pass",
        dest="passes",
        action="append",
        metavar="PASS",
        help="kernel (the default), pcsampling, sass or all; repeat it or give a comma list",
    )
    add("-o", "--output", metavar="DIR", help="a new or empty directory (default: a new one here)")
    add("--job", metavar="ID", help="let the ranks that give this ID share the -o directory")
    add(
        "--kill-after",
        metavar="SECONDS",
        type=float,
        default=KILL_AFTER_S,
        help="how long the rest of an interrupted job may take to end (default: %(default)g)",
    )
    add(
        "--isolate",
        action=argparse.BooleanOptionalAction,
        help="give each pass a run of its own, or let kernel and pcsampling share one, which can "
        "skew samples (default: isolate, except under --paused, --delay, --duration, --every and "
        "--light, and with a launcher for each rank)",
    )
    add("--strict", action="store_true", help="exit 125 if the capture is empty or incomplete")
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")

    add = parser.add_argument_group("readiness").add_argument
    add(
        "--manual",
        action="store_true",
        help="the program calls GpuFlightInitializeInjectionAfterCuda itself",
    )
    add("--init-timeout", metavar="SECONDS", help="the deadline for initialization")
    add(
        "--on-failure",
        choices=("stop", "continue"),
        default="stop",
        help="what becomes of a program that cannot be captured (default: stop)",
    )

    add = parser.add_argument_group("telemetry").add_argument
    add(
        "--telemetry",
        nargs="?",
        action="append",
        metavar="=SERIES",
        help="sample utilization, memory, power, clocks and link rates from outside the program; "
        "or, as --telemetry=default,gpm, the series named (see `gpufl monitor --help`)",
    )
    add(
        "--telemetry-interval",
        metavar="SECONDS",
        help=f"between samples (default: {INTERVAL_S}; {_LIGHT_INTERVAL_S} with --light)",
    )

    add = parser.add_argument_group("when to record").add_argument
    add("--delay", metavar="SECONDS", type=float, help="start this long after the launch")
    add("--duration", metavar="SECONDS", type=float, help="stop after this long; the job runs on")
    add("--every", metavar="SECONDS", type=float, help="repeat the --duration window this often")
    add(
        "--light",
        action="store_true",
        help=f"sample a long job: --every {_LIGHT['every']:g} --duration {_LIGHT['duration']} "
        f"--max-size {_LIGHT['max_size']} --keep-last, unless those are given",
    )
    add(
        "--detach-cupti",
        action="store_true",
        help="run at full speed between windows, unless the job uses CUDA graphs; this can crash "
        "a job that uses CUDA from several threads at once",
    )
    add("--paused", action="store_true", help="only between `gpufl start` and `gpufl stop`")
    add(
        "--capture-range",
        choices=("cuda-profiler-api",),
        help="only between cudaProfilerStart and cudaProfilerStop",
    )

    add = parser.add_argument_group("limits, for each process").add_argument
    add("--max-size", metavar="SIZE", help="end the recording at this size on disk, such as 500M")
    add("--keep-last", action="store_true", help="go on, and keep the newest --max-size")
    add("--max-memory", metavar="SIZE", help="for records not yet on disk (default: 256M)")
    add(
        "--hang-after",
        metavar="SECONDS",
        help="name GPU work that stands still this long (default: 60; 0 for never)",
    )

    add = parser.add_argument_group("kernel pass").add_argument
    add(
        "--no-host-calls",
        action="store_true",
        help="leave out launch and synchronization calls; ranges then own no work",
    )
    add(
        "--exclusive",
        action="store_true",
        help="record those calls by callbacks, and lock other profilers out of the process",
    )

    add = parser.add_argument_group("pcsampling pass").add_argument
    add("--sampling-period", metavar="N", help="sample every 2^N cycles, N from 5 to 31")

    add = parser.add_argument_group("sass pass").add_argument
    add(
        "--sass-metrics",
        action="append",
        metavar="NAMES",
        help="more metrics, such as sectors_mem_global",
    )
    add(
        "--no-memory-metrics",
        action="store_true",
        help="do not count the sectors and wavefronts of memory accesses",
    )
    add(
        "--kernel",
        metavar="REGEX",
        help="count only the kernels that match, or that a report calls so",
    )
    add("--skip-kernel", metavar="REGEX", help="count no kernel whose name has a match")
    add("--launch-skip", metavar="N", help="skip the first N launches of each kernel")
    add("--launch-count", metavar="N", help="count at most N launches of each kernel")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """A bare --telemetry must not take the command for its value, nor be changed within it."""
    spelled = ["--telemetry=default" if word == "--telemetry" else word for word in words]
    arguments = parser.parse_args(spelled)
    arguments.command = words[len(words) - len(arguments.command) :]
    return arguments


def _refuse_series_as_command(word: str) -> None:
    import shutil

    if set(split_names(word) or [""]) <= {*SERIES, *GROUPS} and not shutil.which(word):
        raise gpufl.UsageError(f"{word!r} is not a command. Write --telemetry={word}, with the =.")


def _keeping_sources(settings: Settings, output: Output) -> contextlib.AbstractContextManager[None]:
    if settings.passes == ("kernel",):  # The other passes store the cubins that name the files.
        return contextlib.nullcontext()
    from gpufl.source.kept_sources import keeping_sources

    return keeping_sources(output.path)


def run(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if arguments.telemetry and command:
        _refuse_series_as_command(command[0])
    if arguments.light:
        if arguments.telemetry and arguments.telemetry_interval is None:
            arguments.telemetry_interval = _LIGHT_INTERVAL_S
        arguments.keep_last = True
        for option, value in _LIGHT.items():
            if getattr(arguments, option) is None:
                setattr(arguments, option, value)
    settings = Settings(
        passes=parse_passes(arguments.passes or "kernel"),
        init_timeout=arguments.init_timeout,
        sampling_period=arguments.sampling_period,
        sass_metrics=split_names(arguments.sass_metrics or ()),
        kernel=library_pattern(arguments.kernel),
        launch_skip=arguments.launch_skip,
        launch_count=arguments.launch_count,
        skip_kernel=library_pattern(arguments.skip_kernel),
        hang_after=arguments.hang_after,
        max_size=arguments.max_size,
        keep_last=arguments.keep_last,
        max_memory=arguments.max_memory,
        host_calls=not arguments.no_host_calls,
        memory_metrics=not arguments.no_memory_metrics,
        exclusive=arguments.exclusive,
        detach_cupti=arguments.detach_cupti,
    )
    windows = WindowPlan(
        arguments.paused,
        arguments.delay,
        arguments.duration,
        bool(arguments.capture_range),
        arguments.every,
    )
    windows.check()
    if settings.detach_cupti and (windows.source != "launcher" or settings.passes != ("kernel",)):
        raise gpufl.UsageError(
            "--detach-cupti acts between windows of the kernel pass. Give it with that pass "
            "alone, and with --light, --every, --paused, --delay or --duration."
        )
    if arguments.isolate is None:
        arguments.isolate = can_run_again(windows, arguments.job)
    plan = plan_runs(settings.passes, arguments.isolate)
    settings.check(plan[0])
    telemetry = plan_telemetry(
        arguments.telemetry, arguments.telemetry_interval, settings.max_bytes
    )
    if not command:
        raise gpufl.UsageError("No command was given. Try `gpufl launch ./app`.")
    if arguments.output == "":
        raise gpufl.UsageError("-o is empty. Name a directory, or leave the option out.")
    if arguments.job is not None and not (arguments.job and arguments.output):
        raise gpufl.UsageError("--job takes a name, and needs the -o directory that ranks share.")
    if not arguments.kill_after >= 0:
        raise gpufl.UsageError("--kill-after must be 0 or more seconds, or inf.")
    launcher.check_environment()

    path = Path(arguments.output or f"gpufl-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    output = Output(
        path, plan, command, identify(arguments.job) if arguments.output else None, windows.source
    )
    if windows.every_s:
        output.details["duty_cycle"] = {
            "every_s": windows.every_s,
            "duration_s": windows.duration_s,
        }
    tell = (lambda message: None) if arguments.quiet else say
    tell(plan_in_words(plan))
    if windows.paused:
        tell(f"paused; record with `gpufl start {shlex.quote(str(path))}`")
    if windows.every_s and settings.passes == ("kernel",) and not settings.detach_cupti:
        tell("CUPTI slows launches between windows too, unless --detach-cupti is given")
    stops = arguments.on_failure == "stop"
    launch = launcher.Launch(
        command, settings, arguments.manual, stops, windows, arguments.kill_after, telemetry
    )
    try:
        with _keeping_sources(settings, output):
            outcome = launcher.run_all(launch, output, tell, say)
    except CommandError:
        if not output.runs[0]["started"]:
            output.discard()
        raise

    complete = False
    if not output.has_files() and not any(run["events"] for run in output.runs):
        say(
            "warning: nothing was captured: the target never initialized CUDA. "
            "If it should have, run `gpufl doctor`."
        )
        if not arguments.output:
            output.discard()
    # If a later run had to be stopped, the earlier ones are still worth their summary.
    elif not outcome.stopped or any(run["started"] for run in output.runs[1:]):
        complete = summarize(path, output, arguments.quiet)
    if outcome.status == 0 and arguments.strict and not complete:
        say("error: the capture is empty or incomplete, and --strict was given")
        return launcher.STATUS_NOT_READY
    return outcome.status

"""Run a program, unmodified, and capture its GPU work."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import shutil
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from gpufl.cli.closing_summary import importing_ahead, summarize
from gpufl.errors import UsageError
from gpufl.format.file_names import FILE_PATTERN
from gpufl.model.passes import PASSES
from gpufl.model.series import GROUPS, SERIES
from gpufl.record import launcher, options
from gpufl.record.command_errors import CommandError
from gpufl.record.launch_plan import (
    Launch,
    can_run_again,
    plan_in_words,
    plan_runs,
    why_all_omits_counters,
)
from gpufl.record.options import OPTIONS, Option, parse_passes, split_names, with_implied_passes
from gpufl.record.output import Output, identify
from gpufl.record.process_tree import KILL_AFTER_S
from gpufl.record.settings import Settings
from gpufl.record.windows import LIGHT_DURATION_S, LIGHT_EVERY_S, WindowPlan
from gpufl.source.keeping import Keeping
from gpufl.tools.output import say

_LIGHT = {"every": LIGHT_EVERY_S, "duration": LIGHT_DURATION_S, "max_size": "256M"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the flags that only the launcher has, then those that capture() has as keywords."""
    parser.usage = "gpufl launch [--pass PASS]... [-o DIR] [options] [--] COMMAND [ARG...]"
    titles = [options.READINESS, options.TELEMETRY, options.WINDOWS, options.LIMITS]
    titles += [*(f"{name} pass" for name in PASSES), options.KERNELS]
    sections = {title: parser.add_argument_group(title) for title in titles}
    _add_run_flags(parser, sections[options.READINESS])
    _add_window_flags(sections[options.WINDOWS])
    for name, option in OPTIONS.items():
        title = f"{option.passes[0]} pass" if option.passes else None
        _add_option(sections.get(option.section or title or "", parser), name, option)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_option(section: argparse._ActionsContainer, name: str, option: Option) -> None:
    flag = ("--no-" if option.default else "--") + name.replace("_", "-")
    if option.metavar:
        action = "append" if option.repeats else "store"
        nargs = "?" if option.may_be_bare else None
        section.add_argument(
            flag, action=action, nargs=nargs, metavar=option.metavar, help=option.help
        )
    else:
        action = "store_false" if option.default else "store_true"
        section.add_argument(flag, dest=name, action=action, help=option.help)


def _add_run_flags(parser: argparse.ArgumentParser, readiness: argparse._ActionsContainer) -> None:
    add = parser.add_argument
    default, *others = PASSES
    add(
        "--pass",
        dest="passes",
        action="append",
        metavar="PASS",
        help=f"what to measure: {default} (the default), {', '.join(others)} or all, in any case; "
        "repeat the option or give a comma list",
    )
    add(
        "-o",
        "--output",
        metavar="DIR",
        help="write the capture to this new or empty directory (default: gpufl-DATE-TIME-PID, "
        "which is removed if nothing was captured)",
    )
    add(
        "--kill-after",
        metavar="SECONDS",
        type=float,
        default=KILL_AFTER_S,
        help="how long the rest of an interrupted job may take to end before it gets SIGKILL "
        f"(default: {KILL_AFTER_S:g})",
    )
    sharing = ", or ".join(
        f"let {' and '.join(each.shares_run_with)} and {name} share one, "
        f"which {each.harm_of_sharing}"
        for name, each in PASSES.items()
        if each.harm_of_sharing
    )
    add(
        "--isolate",
        action=argparse.BooleanOptionalAction,
        help=f"keep passes in separate runs, or {sharing} (default: isolate, except under "
        "--paused, --delay, --duration, --every and --light, and with a launcher for each rank)",
    )
    add(
        "--strict",
        action="store_true",
        help="exit 125 if the program succeeded but the capture is empty or incomplete",
    )
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")
    readiness.add_argument(
        "--manual",
        action="store_true",
        help="leave it to the program to start the capture, by calling "
        "GpuFlightInitializeInjectionAfterCuda",
    )
    readiness.add_argument(
        "--on-failure",
        choices=("stop", "continue"),
        default="stop",
        help="whether a program that cannot be captured is stopped or runs on (default: stop)",
    )


def _add_window_flags(section: argparse._ActionsContainer) -> None:
    add = section.add_argument
    for flag, words in (
        ("--delay", "start recording this long after the launch"),
        ("--duration", "stop recording after this long, and let the job run on"),
        ("--every", "repeat the --duration window this often"),
    ):
        add(flag, metavar="SECONDS", type=float, help=words)
    add(
        "--light",
        action="store_true",
        help=f"sample a long job: --every {_LIGHT['every']:g} --duration {_LIGHT['duration']} "
        f"--max-size {_LIGHT['max_size']} --keep-last, unless those are given; the counters pass "
        "goes without --keep-last",
    )
    add("--paused", action="store_true", help="record only between `gpufl start` and `gpufl stop`")
    add(
        "--capture-range",
        choices=("cuda-profiler-api",),
        help="record only between cudaProfilerStart and cudaProfilerStop",
    )


def parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    """Parse the command line, so that a bare --telemetry does not take COMMAND for its value."""
    spelled = ["--telemetry=default" if word == "--telemetry" else word for word in words]
    arguments = parser.parse_args(spelled)
    # The target gets its own words as they were typed, even if --telemetry is among them.
    arguments.command = words[len(words) - len(arguments.command) :]
    return arguments


def _apply_light_defaults(arguments: argparse.Namespace) -> None:
    if arguments.telemetry and arguments.telemetry_interval is None:
        arguments.telemetry_interval = options.LIGHT_TELEMETRY_INTERVAL_S
    for name, value in _LIGHT.items():
        if getattr(arguments, name) is None:
            setattr(arguments, name, value)


def _refuse_series_as_command(word: str) -> None:
    if set(split_names(word) or [""]) <= {*SERIES, *GROUPS} and not shutil.which(word):
        raise UsageError(f"{word!r} is not a command. Write --telemetry={word}, with the =.")


def plan_launch(arguments: argparse.Namespace) -> Launch:
    """Return the launch that the flags ask for. Raise UsageError before anything is written."""
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if arguments.telemetry and command:
        _refuse_series_as_command(command[0])
    names = with_implied_passes(arguments.passes or "kernel", vars(arguments))
    passes = parse_passes(names)
    counters_by_name = "counters" in map(str.lower, names)
    if arguments.light:
        _apply_light_defaults(arguments)
        arguments.keep_last |= not counters_by_name
    windows = WindowPlan(
        paused=arguments.paused,
        delay_s=arguments.delay,
        duration_s=arguments.duration,
        every_s=arguments.every,
        profiler_api=bool(arguments.capture_range),
    )
    isolate = arguments.isolate
    if isolate is None:
        isolate = can_run_again(windows, arguments.job)
    remark = None
    by_all = "counters" in passes and not counters_by_name
    if by_all and (why := why_all_omits_counters(isolate, arguments.keep_last)):
        passes = tuple(name for name in passes if name != "counters")
        remark = f"the counters pass is left out, since {why}. Capture it with --pass counters."
    given = {name: getattr(arguments, name) for name in OPTIONS}
    launch = Launch(
        command=command,
        settings=Settings(passes, given, optional_counters=by_all),
        runs=plan_runs(passes, isolate),
        windows=windows,
        manual=arguments.manual,
        stop_on_failure=arguments.on_failure == "stop",
        kill_after_s=arguments.kill_after,
        remark=remark,
    )
    launch.check()
    if arguments.output == "":
        raise UsageError("-o is empty. Name a directory, or leave the option out.")
    if arguments.job is not None and not (arguments.job and arguments.output):
        raise UsageError("--job takes a name, and needs the -o directory that ranks share.")
    return launch


def _process_files(output: Output) -> Iterable[Path]:
    if not output.member:
        return output.path.glob(FILE_PATTERN)
    # A thousand ranks must not each list the directory that they share twice a second.
    events = (event for run in output.runs for event in list(run["events"]))
    return {output.path / file for event in events if (file := event.get("file"))}


def run(arguments: argparse.Namespace) -> int:
    launch = plan_launch(arguments)
    path = Path(arguments.output or f"gpufl-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")
    member = identify(arguments.job) if arguments.output else None
    output = Output(path, launch.runs, launch.command, member, launch.windows.source)
    tell = (lambda message: None) if arguments.quiet else say
    tell(plan_in_words(launch.runs))
    if launch.remark:
        tell(launch.remark)
    if arguments.paused:
        tell(f"paused; record with `gpufl start {shlex.quote(str(path))}`")
    if arguments.every and launch.can_detach_cupti and not arguments.detach_cupti:
        tell("CUPTI slows launches between windows too, unless --detach-cupti is given")
    keeping = Keeping(output.path, launch.settings.max_size, partial(_process_files, output))

    @contextlib.contextmanager
    def beside_target(pid: int) -> Iterator[None]:
        # Windows are for long jobs, and an import would hold up the thread that times them.
        ahead = contextlib.nullcontext() if launch.windows.source else importing_ahead(output)
        with ahead, keeping.beside_target(launch.command, pid):
            yield

    hooks = launcher.Hooks(tell, say, beside_target)
    try:
        outcome = launcher.run_all(launch, output, hooks)
    except CommandError:
        if not output.runs[0]["started"]:
            output.discard()
        raise
    keeping.finish()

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

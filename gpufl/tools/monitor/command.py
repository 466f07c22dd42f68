"""Run `gpufl monitor`: check the options, choose the outputs, and give them each tick.

An output's module is imported only if it is chosen, since each needs a different library.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpufl.device.identity import Gpu, choose_gpus
from gpufl.device.sampler import Sampler, Tick, ticks
from gpufl.device.xids import XidListener
from gpufl.errors import UsageError
from gpufl.model.series import DEFAULT, parse_series
from gpufl.record.options import split_names
from gpufl.tools.monitor.formatting import describe_failure
from gpufl.tools.output import can_redraw, say
from gpufl.tools.signals import ENDING_SIGNALS, not_ignored

_Output = Callable[[Tick], None]

_ADDRESS = r"(?:\[([^][\s]+)\]:|([^][:\s]+):)?([0-9]{1,5})"  # This is [IPV6]:PORT or [HOST:]PORT.


class Options(NamedTuple):
    """The options as the user gave them. Times are in seconds."""

    device: list[str] | None
    series: list[str] | None
    interval: float | None
    duration: float | None
    once: bool
    format: str | None
    prometheus: str | None


def run_monitor(options: Options) -> None:
    """Return when the duration is over, the user quits, or a signal comes."""
    _check(options)
    address = None if options.prometheus is None else _parse_address(options.prometheus)
    series = parse_series(split_names(options.series)) if options.series else None
    interval_s = options.interval or 1.0
    is_live = can_redraw(sys.stdout) and not (options.once or options.format or address)
    gpus = choose_gpus(split_names(options.device or ()))
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(contextlib.closing(XidListener(gpus)))
        notices = list(_notices(gpus, listener))
        if is_live and not series:
            from gpufl.tools.monitor.live import load_choice

            series = load_choice(notices.append)
        for notice in notices:
            say(f"note: {notice}")
        sampler = stack.enter_context(contextlib.closing(Sampler(gpus, series or DEFAULT)))
        stack.enter_context(_ending_quietly())
        sampler.prime()
        outputs: list[_Output]
        wait: Callable[[float], object] = time.sleep
        if is_live:
            from gpufl.tools.monitor.live import LiveView
            from gpufl.tools.monitor.terminal import Terminal

            view = LiveView(gpus, sampler, stack.enter_context(Terminal()), interval_s, notices)
            outputs, wait = [view], view.wait
        else:
            outputs = [_failure_warner()]
            if address:
                from gpufl.tools.monitor.prometheus import Exporter

                exporter = Exporter(gpus, interval_s, *address)
                outputs.append(stack.enter_context(contextlib.closing(exporter)))
            if options.format or not address:
                outputs.append(_printer(gpus, options.format))
        for _ in ticks(interval_s, 0 if options.once else options.duration, wait):
            tick = Tick(sampler.read(), listener.poll(), listener.unavailable)
            for output in outputs:
                output(tick)


def _check(options: Options) -> None:
    for flag, seconds, least, most in (
        ("--interval", options.interval, 0.01, 86_400),
        ("--duration", options.duration, 0.001, 1_000_000_000),
    ):
        if seconds is not None and not least <= seconds <= most:
            raise UsageError(f"{flag} must be from {least} to {most:,} seconds, not {seconds:g}.")
    for name in ("interval", "duration", "prometheus"):
        if options.once and getattr(options, name) is not None:
            raise UsageError(f"--once ends after one tick, so --{name} has no use. Drop either.")
    if options.device and not split_names(options.device):
        raise UsageError("--device is empty. Give a CUDA ordinal, nvml:INDEX, a UUID, or all.")


def _parse_address(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(_ADDRESS, text)) or int(found[3]) > 0xFFFF:
        raise UsageError(
            f"--prometheus {text[:80]!r} is not [HOST:]PORT. Give 9400 for loopback, "
            "0.0.0.0:9400 for every interface, or [::1]:9400."
        )
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _notices(gpus: Sequence[Gpu], listener: XidListener) -> Iterator[str]:
    if any(gpu.guessed for gpu in gpus):
        yield "CUDA could not be asked, so its ordinals are a guess. A UUID is certain."
    why_not = listener.unavailable
    if cards := {
        gpu.nvml_index: why_not[gpu.card_uuid] for gpu in gpus if gpu.card_uuid in why_not
    }:
        reasons = ", ".join(sorted(set(cards.values())))
        yield f"Xids cannot be heard on GPU {', '.join(map(str, cards))} ({reasons})."


def _printer(gpus: Sequence[Gpu], row_format: str | None) -> _Output:
    if row_format is None:
        from gpufl.tools.monitor.tables import SnapshotWriter

        return SnapshotWriter(gpus)
    from gpufl.tools.monitor.rows import CsvWriter, write_jsonl

    return CsvWriter() if row_format == "csv" else write_jsonl


def _failure_warner() -> _Output:
    """Return an output that warns once of each different error of each GPU."""
    warned: set[tuple[int, str]] = set()

    def warn(tick: Tick) -> None:
        for at, reading in enumerate(tick.readings):
            if reading.error and (at, reading.error) not in warned:
                warned.add((at, reading.error))
                say(f"warning: {describe_failure(reading)}")

    return warn


@contextlib.contextmanager
def _ending_quietly() -> Iterator[None]:
    """Treat a signal, a closed pipe or a lost terminal as the normal end of monitoring.

    The handlers stay installed afterwards, so that a second signal cannot cut the cleanup short.
    """
    has_ended = False

    def end(*_: object) -> None:
        nonlocal has_ended
        if not has_ended:
            has_ended = True
            raise KeyboardInterrupt  # Unlike a flag, this also ends a write to a full pipe.

    for number in not_ignored(ENDING_SIGNALS):
        signal.signal(number, end)
    try:
        yield
    except (KeyboardInterrupt, BrokenPipeError):
        return
    except OSError as error:
        # EIO means a hangup on a terminal, but a real failure on a disk.
        if error.errno != errno.EIO or not stat.S_ISCHR(os.fstat(sys.stdout.fileno()).st_mode):
            raise
    finally:
        has_ended = True

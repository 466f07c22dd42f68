"""Watch the GPUs: a live view, rows for scripts, or metrics for Prometheus."""

from __future__ import annotations

import argparse
import contextlib
import errno
import os
import re
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from gpufl.errors import UsageError
from gpufl.model.series import DEFAULT, GPM, GROUPS, parse_series
from gpufl.record.options import split_names
from gpufl.tools.output import say

if TYPE_CHECKING:
    from gpufl.device.identity import Gpu
    from gpufl.device.sampler import Sampler
    from gpufl.tools.monitor.tick import Tick

    _Form = Callable[[Tick], None]

_INTERVALS_S = (0.01, 86_400)
_DURATIONS_S = (0.001, 1_000_000_000)
_ADDRESS = r"(?:\[([^][\s]+)\]:|([^][:\s]+):)?([0-9]{1,5})"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--device",
        metavar="GPU",
        action="append",
        help="a CUDA ordinal, nvml:INDEX, a UUID or its start, or all; repeat it or give a comma "
        "list (default: those that CUDA_VISIBLE_DEVICES leaves)",
    )
    add(
        "--series",
        metavar="NAMES",
        action="append",
        help=f"a comma list of series, or of the groups {', '.join(GROUPS)}. default,gpm adds "
        f"{', '.join(GPM)}",
    )
    add("--interval", metavar="SECONDS", type=float, help="between ticks (default: 1)")
    add("--duration", metavar="SECONDS", type=float, help="end after so long")
    add("--once", action="store_true", help="print one tick and end")
    add("--format", choices=("jsonl", "csv"), type=str.lower, help="a row for each GPU and tick")
    add(
        "--prometheus",
        metavar="[HOST:]PORT",
        help="serve /metrics with dcgm-exporter's names, on loopback unless HOST is given",
    )


def _check(arguments: argparse.Namespace) -> None:
    for name, (least, most) in (("interval", _INTERVALS_S), ("duration", _DURATIONS_S)):
        seconds = getattr(arguments, name)
        if seconds is not None and not least <= seconds <= most:
            raise UsageError(f"--{name} must be from {least} to {most:,} seconds, not {seconds:g}.")
    for name in ("interval", "duration", "prometheus"):
        if arguments.once and getattr(arguments, name) is not None:
            raise UsageError(f"--once ends after one tick, so --{name} has no use. Drop either.")
    if arguments.device and not split_names(arguments.device):
        raise UsageError("--device is empty. Give a CUDA ordinal, nvml:INDEX, a UUID, or all.")


def _address(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(_ADDRESS, text)) or int(found[3]) > 0xFFFF:
        raise UsageError(
            f"--prometheus {text[:80]!r} is not [HOST:]PORT. Give 9400 for loopback, "
            "0.0.0.0:9400 for every interface, or [::1]:9400."
        )
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    address = None if arguments.prometheus is None else _address(arguments.prometheus)
    series = parse_series(split_names(arguments.series)) if arguments.series else None
    from gpufl.device.identity import choose_gpus
    from gpufl.device.sampler import Sampler, ticks
    from gpufl.device.xids import XidListener
    from gpufl.tools.monitor.tick import Tick

    interval_s = arguments.interval or 1.0
    can_draw = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    is_live = can_draw and not (arguments.once or arguments.format or address)
    gpus = choose_gpus(split_names(arguments.device or ()))
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(contextlib.closing(XidListener(gpus)))
        notices = list(_caveats(gpus, listener.unavailable))
        if is_live and not series:
            from gpufl.tools.monitor.remembered import recall

            series = recall(notices.append)
        for notice in notices:
            say(f"note: {notice}")
        sampler = stack.enter_context(contextlib.closing(Sampler(gpus, series or DEFAULT)))
        stack.enter_context(_until_told_to_end())
        sampler.prime()
        wait: Callable[[float], object] = time.sleep
        if is_live:
            forms, wait = _live(gpus, sampler, interval_s, notices, stack)
        else:
            forms = [_warning_of_failures()]
            forms += [_exporter(gpus, address, interval_s, stack)] if address else []
            forms += [_printer(gpus, arguments.format)] if arguments.format or not address else []
        for _ in ticks(interval_s, 0 if arguments.once else arguments.duration, wait):
            tick = Tick(sampler.read(), listener.poll(), listener.unavailable)
            for form in forms:
                form(tick)
    return 0


def _caveats(gpus: Sequence[Gpu], deaf: dict[str | None, str]) -> Iterator[str]:
    if any(gpu.guessed for gpu in gpus):
        yield "CUDA could not be asked, so its ordinals are a guess. A UUID is certain."
    cards = {gpu.nvml_index: deaf[gpu.card_uuid] for gpu in gpus if gpu.card_uuid in deaf}
    if cards:
        reasons = ", ".join(sorted(set(cards.values())))
        yield f"Xids cannot be heard on GPU {', '.join(map(str, cards))} ({reasons})."


def _live(
    gpus: Sequence[Gpu],
    sampler: Sampler,
    interval_s: float,
    notices: Sequence[str],
    stack: contextlib.ExitStack,
) -> tuple[list[_Form], Callable[[float], bool]]:
    from gpufl.tools.monitor.live import LiveView
    from gpufl.tools.monitor.screen import Screen

    view = LiveView(gpus, sampler, stack.enter_context(Screen()), interval_s, notices)
    return [view], view.wait


def _printer(gpus: Sequence[Gpu], form: str | None) -> _Form:
    if form is None:
        from gpufl.tools.monitor.snapshot import SnapshotWriter

        return SnapshotWriter(gpus)
    from gpufl.tools.monitor.rows import CsvWriter, write_jsonl

    return CsvWriter() if form == "csv" else write_jsonl


def _exporter(
    gpus: Sequence[Gpu], address: tuple[str, int], interval_s: float, stack: contextlib.ExitStack
) -> _Form:
    from gpufl.tools.monitor.metrics import Metrics
    from gpufl.tools.monitor.server import MetricsServer

    metrics = Metrics(gpus, interval_s)
    server = stack.enter_context(MetricsServer(*address, metrics.text))

    def export(tick: Tick) -> None:
        metrics.update(tick)
        if not server.is_started:  # only now, so that the first scrape has values
            server.start()
            say(f"serving {server.url}")

    return export


def _warning_of_failures() -> _Form:
    from gpufl.tools.monitor.words import failure

    told: set[tuple[int, str]] = set()

    def warn(tick: Tick) -> None:
        for at, reading in enumerate(tick.readings):
            if reading.error and (at, reading.error) not in told:
                told.add((at, reading.error))
                say(f"warning: {failure(reading)}")

    return warn


@contextlib.contextmanager
def _until_told_to_end() -> Iterator[None]:
    """A signal, or the loss of its reader, is how a monitor ordinarily ends."""
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
    # Under nohup, SIGHUP stays ignored.
    numbers = [number for number in ending if signal.getsignal(number) != signal.SIG_IGN]
    has_ended = False

    def end(*_: object) -> None:
        # An exception also ends a write to a full pipe. A second one would cut the tidying short.
        nonlocal has_ended
        if not has_ended:
            has_ended = True
            raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    except (KeyboardInterrupt, BrokenPipeError):
        return
    except OSError as error:
        if error.errno != errno.EIO or not _is_terminal_gone():
            raise
    finally:
        has_ended = True


def _is_terminal_gone() -> bool:
    """A disk can fail with the same error."""
    return stat.S_ISCHR(os.fstat(sys.stdout.fileno()).st_mode)

"""Handle the signals that end a command, for the length of a `with` block."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterable, Iterator

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@contextlib.contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], object]) -> Iterator[None]:
    """Call `handler` with the number of each of these signals that arrives inside the block."""
    with contextlib.ExitStack() as restoring:
        for number in numbers:
            previous = signal.signal(number, lambda number, frame: handler(number))
            # None stands for a preloaded library's handler, which Python cannot put back.
            restoring.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield


def not_ignored(numbers: Iterable[int]) -> list[int]:
    """Leave out the signals that this process was told to ignore, as SIGHUP is under nohup."""
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


def catching_interrupts(
    handler: Callable[[int], object],
) -> contextlib.AbstractContextManager[None]:
    """Pass Ctrl-C, SIGTERM and SIGHUP to `handler`, so that a command can save its results."""
    return handling(not_ignored((signal.SIGINT, signal.SIGTERM, signal.SIGHUP)), handler)


@contextlib.contextmanager
def postponing_signals() -> Iterator[None]:
    """Delay the ending signals until the block is over."""
    # A signal mask would cover only this thread, and any of Arrow's threads could take the signal.
    arrived: list[int] = []
    try:
        with handling(ENDING_SIGNALS, arrived.append):
            yield
    finally:
        for number in arrived:
            signal.raise_signal(number)

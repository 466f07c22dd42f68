"""Runs the work on a thread, so that a signal or a dead rank ends even a call that is stuck."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator

from gpufl.errors import GpuflError
from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.vigil import START_ALLOWANCE_S, Vigil

_TICK_S = 0.05
_STOPPING_S = 10.0  # well within the 30 s after which torchrun and Kubernetes kill


@contextlib.contextmanager
def noting_signals(vigil: Vigil) -> Iterator[None]:
    # One that is ignored, as under nohup, stays so.
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {
        number: signal.signal(number, lambda number, _: vigil.interrupt(number))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def supervise(work: Callable[[], None], ranks: Ranks, vigil: Vigil, timeout_s: float) -> bool:
    """False if the work did not end in order. Python's own exit may then hang."""

    def guarded() -> None:
        try:
            work()
        except Exception as error:
            if not isinstance(error, GpuflError | RuntimeError):  # which is what PyTorch raises
                traceback.print_exc()
            fail(f"Failed while {vigil.activity}: " + str(error).strip().partition("\n")[0])

    def fail(message: str) -> None:
        vigil.fail(f"Rank {ranks.rank}: {message}" if ranks.size > 1 else message)

    thread = threading.Thread(target=guarded, daemon=True)
    thread.start()
    # Counted in ticks, so that time spent suspended by Ctrl-Z is not taken for a hang.
    advances, stuck_s, stopping_s = 0, 0.0, 0.0
    limit_s = timeout_s + START_ALLOWANCE_S
    while thread.is_alive() and not vigil.error and stopping_s < _STOPPING_S:
        thread.join(_TICK_S)
        stuck_s = stuck_s + _TICK_S if advances == vigil.advances else 0.0
        stopping_s += _TICK_S if vigil.signal else 0.0
        advances = vigil.advances
        ranks.look_for_silence()
        if stuck_s > limit_s:
            fail(
                f"Stuck for {limit_s:g} s while {vigil.activity}. Check the GPUs and the network, "
                "or raise --timeout."
            )
    if vigil.error:
        ranks.pass_on_error()
    return not (vigil.error or thread.is_alive())

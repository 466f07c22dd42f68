"""Keep a GPU's queue full for the length of a phase, and no longer."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable

from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.regimes import Workload
from gpufl.tools.load.supervision import RunState

# Batches are sized by time and not by steps, so that a slow GPU has no backlog when the phase ends.
_BATCH_S = 0.1
_BATCHES_QUEUED = 4
_POLL_S = 0.002
_IDLE_POLL_S = 0.05

# This is called with the seconds so far, and with the rate once one is known.
OnProgress = Callable[[float, float | None], None]


def warm_up(workload: Workload) -> None:
    """Run one untimed step, since the first may load kernels or connect the ranks."""
    workload.step()
    is_done = workload.mark()
    while not is_done():
        time.sleep(_POLL_S)


def hold(
    workload: Workload, seconds: float, ranks: Ranks, state: RunState, on_progress: OnProgress
) -> float | None:
    """Run the workload for so many seconds, and return its rate.

    The host only polls the GPU. If it waited for the GPU, the queue would run empty.
    """
    began = done_at = time.monotonic()
    batches: deque[tuple[int, Callable[[], bool]]] = deque()
    queued = done = 0
    rate, is_over = None, False
    while batches or not is_over:
        while batches and batches[0][1]():
            done, done_at = done + batches.popleft()[0], time.monotonic()
            rate = done * workload.per_step / (done_at - began)
            state.advance()
        now, steps = time.monotonic(), 0
        on_progress(now - began, rate)
        if not is_over and len(batches) < _BATCHES_QUEUED:
            is_over = bool(state.signal) or (now >= began + seconds and queued > 0)
            steps = int(queued == 0)  # The first batch is one step, which gives a first timing.
            if done:
                step_s = (done_at - began) / done
                drained_at = max(now, done_at + (queued - done) * step_s)
                wanted_s = min(_BATCH_S, began + seconds - drained_at)
                # A batch at most doubles the work so far, in case the early timings were too short.
                steps = min(max(math.ceil(wanted_s / step_s), 0), queued)
            if workload.is_collective:  # A rank that took one step more would wait for ever.
                votes = ranks.all_gather([is_over, steps])
                is_over, steps = any(vote[0] for vote in votes), min(vote[1] for vote in votes)
        if steps and not is_over:
            for _ in range(steps):
                workload.step()
            batches.append((steps, workload.mark()))
            queued += steps
        elif batches or not is_over:
            time.sleep(_POLL_S)
    return rate


def idle(seconds: float, state: RunState, on_progress: OnProgress) -> None:
    """Do nothing for so many seconds, or until a signal comes."""
    began = time.monotonic()
    while (passed := time.monotonic() - began) < seconds and not state.signal:
        state.advance()
        on_progress(passed, None)
        time.sleep(min(_IDLE_POLL_S, seconds - passed))

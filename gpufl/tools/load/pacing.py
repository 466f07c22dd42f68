"""Keeps a GPU's queue full for a given time, and not for longer."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable

from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.vigil import Vigil
from gpufl.tools.load.workload import Workload

# Work is queued by time, so that a slow GPU is left with no backlog at the end.
_BATCH_S = 0.1
_BATCHES_QUEUED = 4
_POLL_S = 0.002
_REST_POLL_S = 0.05

Tell = Callable[[float, float | None], None]  # the seconds so far, and the rate


def warm_up(workload: Workload) -> None:
    """The first step may load kernels or connect ranks, which is no part of the rate."""
    workload.step()
    is_done = workload.mark()
    while not is_done():
        time.sleep(_POLL_S)


def hold(
    workload: Workload, seconds: float, ranks: Ranks, vigil: Vigil, tell: Tell
) -> float | None:
    """Gives the rate. The host never waits for the GPU, which would then wait for the host."""
    began = done_at = time.monotonic()
    batches: deque[tuple[int, Callable[[], bool]]] = deque()
    queued = done = 0
    rate, is_over = None, False
    while batches or not is_over:
        while batches and batches[0][1]():
            done, done_at = done + batches.popleft()[0], time.monotonic()
            rate = done * workload.per_step / (done_at - began)
            vigil.advance()
        now, steps = time.monotonic(), 0
        tell(now - began, rate)
        if not is_over and len(batches) < _BATCHES_QUEUED:
            is_over = bool(vigil.signal) or (now >= began + seconds and queued > 0)
            steps = int(queued == 0)
            if done:
                step_s = (done_at - began) / done
                drained_at = max(now, done_at + (queued - done) * step_s)
                wanted_s = min(_BATCH_S, began + seconds - drained_at)
                steps = min(max(math.ceil(wanted_s / step_s), 0), queued)
            if workload.is_collective:  # one call too many would wait for ever
                votes = ranks.exchange([is_over, steps])
                is_over, steps = any(vote[0] for vote in votes), min(vote[1] for vote in votes)
        if steps and not is_over:
            for _ in range(steps):
                workload.step()
            batches.append((steps, workload.mark()))
            queued += steps
        elif batches or not is_over:
            time.sleep(_POLL_S)
    return rate


def rest(seconds: float, vigil: Vigil, tell: Tell) -> None:
    began = time.monotonic()
    while (passed := time.monotonic() - began) < seconds and not vigil.signal:
        vigil.advance()
        tell(passed, None)
        time.sleep(min(_REST_POLL_S, seconds - passed))

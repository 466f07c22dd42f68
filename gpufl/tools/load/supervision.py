"""End a run that is stuck, has been signalled, or has lost a rank.

A call into CUDA or NCCL can block for ever, so the work runs on its own thread. The main thread
watches it, and under torchrun a third thread exchanges heartbeats with the other ranks.
"""

from __future__ import annotations

import threading
import time
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from gpufl.errors import GpuflError
from gpufl.tools.load.plan import TorchrunEnvironment

if TYPE_CHECKING:
    from torch.distributed import Store

# This is added to --timeout for steps that are slow without being stuck, such as importing PyTorch.
START_ALLOWANCE_S = 30.0

_POLL_S = 0.05
# torchrun and Kubernetes kill a process 30 s after signalling it, so the results must come sooner.
_STOPPING_S = 10.0
_BEAT_S = 0.2
# When a rank dies, torchrun signals the node's other ranks and soon kills them too.
_SILENCE_AFTER_SIGNAL_S = 5.0


class RunState:
    """What the working thread shares with the threads that watch it."""

    def __init__(self) -> None:
        self.signal: int | None = None  # This is the first signal that any rank received.
        self.error: str | None = None
        self.activity = "starting"  # Messages say "Stuck ... while {activity}".
        self.progress_count = 0
        self.heartbeat: Heartbeat | None = None

    def advance(self, activity: str | None = None) -> None:
        """Show that the work is not stuck."""
        self.activity = activity or self.activity
        self.progress_count += 1

    def interrupt(self, signal: int) -> None:
        self.signal = self.signal or signal

    def fail(self, error: str) -> None:
        """Keep only the first error, since the later ones follow from it."""
        self.error = self.error or error


def supervise(work: Callable[[], None], state: RunState, timeout_s: float, prefix: str) -> bool:
    """Run `work` on a thread, and record its failure in `state` after `prefix`.

    Return False if it did not end cleanly. A normal exit of Python may then hang.
    """

    def run() -> None:
        try:
            work()
        except Exception as error:
            # PyTorch raises RuntimeError. Any other class of error is a bug in gpufl.
            if not isinstance(error, GpuflError | RuntimeError):
                traceback.print_exc()
            first_line = str(error).strip().partition("\n")[0]
            state.fail(f"{prefix}Failed while {state.activity}: {first_line}")

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    # Time is counted in polls, so that time spent suspended by Ctrl-Z is not taken for a hang.
    progress_count, stuck_s, stopping_s = 0, 0.0, 0.0
    limit_s = timeout_s + START_ALLOWANCE_S
    while thread.is_alive() and not state.error and stopping_s < _STOPPING_S:
        thread.join(_POLL_S)
        stuck_s = stuck_s + _POLL_S if progress_count == state.progress_count else 0.0
        stopping_s += _POLL_S if state.signal else 0.0
        progress_count = state.progress_count
        if state.heartbeat:
            state.heartbeat.check_store()
        if stuck_s > limit_s:
            state.fail(
                f"{prefix}Stuck for {limit_s:g} s while {state.activity}. Check the GPUs and the "
                "network, or raise --timeout."
            )
    if state.error and state.heartbeat:
        state.heartbeat.wait_until_error_is_shared()
    return not (state.error or thread.is_alive())


class Heartbeat:
    """Detects a dead or frozen rank, and shares signals and errors, through torchrun's store.

    Each rank watches only the next one, so the load on the store grows linearly with the job.
    """

    def __init__(
        self, store: Store, torchrun: TorchrunEnvironment, timeout_s: float, state: RunState
    ) -> None:
        self._store, self._torchrun = store, torchrun
        self._timeout_s, self._state = timeout_s, state
        self._watched_rank = (torchrun.rank + 1) % torchrun.world_size
        self._watched_beats = 0
        self._watched_beat_at = self._store_answered_at = time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def wait_until_error_is_shared(self) -> None:
        """Give the other ranks time to learn of this rank's error before the process ends."""
        self._thread.join(10 * _BEAT_S)

    def check_store(self) -> None:
        """Fail the run if the store is silent. The heartbeat's own thread is then blocked in it."""
        silent_s = time.monotonic() - self._store_answered_at
        if self._thread.is_alive() and silent_s > self._timeout_s:
            self._lose_store(f"has not answered for {self._timeout_s:g} s")

    def _lose_store(self, how: str) -> None:
        self._state.fail(
            f"torchrun's store at {self._torchrun.master_address} {how}. Look for an earlier error "
            "on that node."
        )

    def _run(self) -> None:
        try:
            while not self._state.error:
                self._beat()
                if self._stopped.wait(_BEAT_S):
                    return
            self._store.compare_set("alarm", "", self._state.error)
            self._store.add("alarms", 1)
            # The store may live in this process, so the others must read the alarm before it ends.
            time.sleep(3 * _BEAT_S)
        except RuntimeError:
            self._lose_store("is gone")

    def _beat(self) -> None:
        store, state = self._store, self._state
        store.add(f"beats/{self._torchrun.rank}", 1)
        # get() blocks on a key that is not set, whereas adding 0 reads a counter at once.
        if store.add("alarms", 0):
            state.fail(store.get("alarm").decode())
        if store.add("signals", 0):
            state.interrupt(int(store.get("signal")))
        elif state.signal:
            store.set("signal", str(state.signal))
            store.add("signals", 1)
        beats = store.add(f"beats/{self._watched_rank}", 0)
        now = self._store_answered_at = time.monotonic()
        if beats != self._watched_beats:
            self._watched_beats, self._watched_beat_at = beats, now
        limit_s = self._timeout_s + (0 if beats else START_ALLOWANCE_S)
        if state.signal:
            limit_s = min(limit_s, _SILENCE_AFTER_SIGNAL_S)
        if now - self._watched_beat_at > limit_s:
            state.fail(
                f"Rank {self._watched_rank} has not answered for {limit_s:g} s: it is dead or "
                "frozen. Look at its node."
            )

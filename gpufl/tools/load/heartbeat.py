"""Finds a dead or frozen rank, whatever the others are doing, and spreads signals and errors."""

from __future__ import annotations

import threading
import time
from typing import Any

from gpufl.tools.load.plan import Seat
from gpufl.tools.load.vigil import START_ALLOWANCE_S, Vigil

_BEAT_S = 0.2
# When a rank dies, torchrun signals its neighbours, and soon kills them too.
_LIMIT_AFTER_SIGNAL_S = 5.0


class Heartbeat:
    """Each rank watches only the next, so the store's load grows no faster than the job."""

    def __init__(self, store: Any, seat: Seat, timeout_s: float, vigil: Vigil) -> None:
        self._store, self._seat, self._timeout_s, self._vigil = store, seat, timeout_s, vigil
        self._next = (seat.rank + 1) % seat.world_size
        self._beats = 0
        self._next_beat_at = self._store_answered_at = time.monotonic()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def await_alarm(self) -> None:
        self._thread.join(10 * _BEAT_S)

    def look_for_silence(self) -> None:
        silent_s = time.monotonic() - self._store_answered_at
        if self._thread.is_alive() and silent_s > self._timeout_s:
            self._lose_store(f"has not answered for {self._timeout_s:g} s")

    def _lose_store(self, how: str) -> None:
        self._vigil.fail(
            f"torchrun's store at {self._seat.master_address} {how}. Look for an earlier error "
            "on that node."
        )

    def _run(self) -> None:
        try:
            while not self._vigil.error:
                self._beat()
                if self._stopped.wait(_BEAT_S):
                    return
            self._store.compare_set("alarm", "", self._vigil.error)
            self._store.add("alarms", 1)
            time.sleep(3 * _BEAT_S)  # the store may end with this process
        except RuntimeError:
            self._lose_store("is gone")

    def _beat(self) -> None:
        store, vigil = self._store, self._vigil
        store.add(f"beats/{self._seat.rank}", 1)
        if store.add("alarms", 0):
            vigil.fail(store.get("alarm").decode())
        if store.add("signals", 0):
            vigil.interrupt(int(store.get("signal")))
        elif vigil.signal:
            store.set("signal", str(vigil.signal))
            store.add("signals", 1)
        beats = store.add(f"beats/{self._next}", 0)
        now = self._store_answered_at = time.monotonic()
        if beats != self._beats:
            self._beats, self._next_beat_at = beats, now
        limit_s = self._timeout_s + (0 if beats else START_ALLOWANCE_S)
        if vigil.signal:
            limit_s = min(limit_s, _LIMIT_AFTER_SIGNAL_S)
        if now - self._next_beat_at > limit_s:
            vigil.fail(
                f"Rank {self._next} has not answered for {limit_s:g} s: it is dead or frozen. "
                "Look at its node."
            )

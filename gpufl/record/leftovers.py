"""What becomes of the processes that outlive the target."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

from gpufl.record.target import Target
from gpufl.record.watchdog import TICK_S, Watchdog
from gpufl.record.windows import Switch

# Helpers often end just after their parent. Daemons never do, so the wait is short.
_STRAGGLER_GRACE_S = 2.0
_PIDS_SHOWN = 8


def _listed(pids: Iterable[int]) -> str:
    ordered = sorted(pids)
    return ", ".join(map(str, ordered[:_PIDS_SHOWN])) + ", ..." * (len(ordered) > _PIDS_SHOWN)


class Leftovers:
    """Gives them a moment to end, or ends them if the job was interrupted or has failed."""

    def __init__(
        self, target: Target, watchdog: Watchdog, switch: Switch | None, warn: Callable[[str], None]
    ) -> None:
        self._target = target
        self._watchdog = watchdog
        self._switch = switch
        self._warn = warn

    def settle(self, kill_after_s: float) -> list[int]:
        """Return the pids of the processes that are left running."""
        if not self._target.ended_by_interruption:
            self._wait_while(self._pids)
        elif not self._watchdog.fatal and self._pids():
            self._end(kill_after_s)
        # A process may have reported just before it exited.
        while self._watchdog.receive():
            pass
        if self._watchdog.fatal:
            self._target.stop()
        left = self._pids()
        if left and self._switch and self._switch.close_for_good():
            self._wait_while(self._switch.is_pending)
            self._warn(
                f"warning: the target has ended, so no more is recorded of {_listed(left)}. For "
                "windows, keep the program in the foreground."
            )
        return left

    def _pids(self) -> list[int]:
        return [process.pid for process in self._target.descendants()]

    def _wait_while(self, condition: Callable[[], object]) -> None:
        patience = time.monotonic() + _STRAGGLER_GRACE_S
        while not self._watchdog.fatal and condition() and time.monotonic() < patience:
            self._watchdog.receive(TICK_S)
            if self._switch:
                self._switch.tick()

    def _end(self, kill_after_s: float) -> None:
        explain_at = time.monotonic() + _STRAGGLER_GRACE_S

        def is_urgent() -> bool:
            nonlocal explain_at
            self._watchdog.receive()
            # A signal counts only after the message below. An earlier one may be a copy of the
            # first, which a wrapper script has passed on.
            urgent = self._target.signalled_again() and explain_at == float("inf")
            if time.monotonic() > explain_at:
                explain_at = float("inf")
                self._warn(
                    f"waiting up to {kill_after_s:g} s (--kill-after) for the rest of the job: "
                    f"{_listed(self._pids())}. Another Ctrl-C or SIGTERM kills it now."
                )
            return urgent

        if killed := self._target.end_orphans(kill_after_s, is_urgent):
            self._warn(
                f"warning: killed {_listed(killed)}. --kill-after gives a job longer to end."
            )

"""Walks through the regimes, cycle after cycle. Every rank takes each turn together."""

from __future__ import annotations

import contextlib
import time
from typing import Any, Protocol

from gpufl.errors import GpuflError
from gpufl.tools.load import checks, pacing
from gpufl.tools.load.plan import IDLE, Plan
from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.site import Site
from gpufl.tools.load.telemetry import Seen, Telemetry, nothing_seen
from gpufl.tools.load.vigil import Vigil
from gpufl.tools.load.workload import CannotRunError, Workload

Phase = dict[str, Any]

_PHASE_KEYS = ("skipped", "start_ns", "seconds", "rate", "unit", "buffer_bytes", "means", "checks")
_SLIVER_S = 0.5


class Observer(Protocol):
    def begin(self, cycle: int, regime: str, seconds: float, unit: str | None) -> None: ...
    def advance(self, seconds: float, rate: float | None) -> None: ...
    def end(self, of_ranks: list[Phase]) -> None: ...
    def warn(self, message: str) -> None: ...


class Walk:
    def __init__(
        self, plan: Plan, ordinal: int, ranks: Ranks, vigil: Vigil, observer: Observer
    ) -> None:
        self._plan, self._ordinal, self._ranks = plan, ordinal, ranks
        self._vigil, self._observer = vigil, observer
        self._telemetry: Telemetry | None = None
        self._blindness = ""
        self._began: float | None = None
        self._cycle = 0
        self.members: list[dict[str, Any]] = []
        self.phases: list[list[Phase]] = []  # each as every rank saw it
        self.is_whole = False  # no signal came in time to cut it short

    def run(self) -> None:
        self._ranks.join()
        plans = self._ranks.exchange(self._plan)
        if any(plan != plans[0] for plan in plans):
            raise GpuflError("The ranks were given different options. Use the same on each node.")
        self._vigil.advance("opening the GPU")
        self._site = Site(self._ordinal, self._ranks, self._plan.backend)
        self.members = self._site.members
        if self._plan.verify:
            self._start_telemetry()
        while self._cycle != self._plan.cycles:
            self._cycle += 1
            if not self._walk_cycle():
                break
        self._vigil.advance("closing")
        self.is_whole = not self._agree_on_signal()
        if self._telemetry:
            self._telemetry.close()
        self._ranks.leave()

    def _start_telemetry(self) -> None:
        try:
            if self._site.lack:
                raise GpuflError(self._site.lack)
            self._telemetry = Telemetry(self._ordinal)
        except GpuflError as error:
            self._blindness = str(error)
            self._observer.warn(f"Nothing can be verified. {error}")

    def _walk_cycle(self) -> bool:
        """False when the run is over."""
        plan, worked = self._plan, False
        for regime in plan.regimes:
            if not (seconds := self._agree_on_length(plan.phase_s)):
                return False
            if regime == IDLE:
                self._rest(seconds, after=None)
            elif self._work(regime):
                worked = True
                if plan.idle_s:
                    if not (seconds := self._agree_on_length(plan.idle_s)):
                        return False
                    self._rest(seconds, after=regime)
        return worked or set(plan.regimes) == {IDLE}

    def _agree_on_length(self, seconds: float) -> float:
        """Of the next phase, or 0 if there is to be none."""
        if self._plan.duration_s is not None and self._began is None:
            seconds = min(seconds, self._plan.duration_s)
        elif self._plan.duration_s is not None and self._began is not None:
            left_s = self._began + self._plan.duration_s - time.monotonic()
            seconds = min(seconds, left_s) if left_s >= min(seconds, _SLIVER_S) else 0
        return 0 if self._agree_on_signal() else float(min(self._ranks.exchange(seconds)))

    def _agree_on_signal(self) -> bool:
        if signal := next(filter(None, self._ranks.exchange(self._vigil.signal)), None):
            self._vigil.interrupt(signal)
        return bool(signal)

    def _work(self, regime: str) -> bool:
        """False if it is skipped."""
        self._vigil.advance(f"preparing {regime}")
        # It stays open after an error: freeing waits for a GPU that may never finish.
        held, reason = contextlib.ExitStack(), None
        try:
            workload = self._site.prepare(regime, held)
        except CannotRunError as error:
            reason = str(error)
        if skipped := _reason_of_all(self._ranks.exchange(reason)):
            self._record(regime, skipped=skipped)
        else:
            self._vigil.advance(f"starting {regime}")
            workload.connect()
            pacing.warm_up(workload)
            if seconds := self._agree_on_length(self._plan.phase_s):
                self._hold(regime, workload, seconds)
        held.close()
        return not skipped

    def _hold(self, regime: str, workload: Workload, seconds: float) -> None:
        start = self._begin(regime, seconds, workload.unit)
        rate = pacing.hold(workload, seconds, self._ranks, self._vigil, self._observer.advance)
        found, seen = self._end(*start)
        workload.check()
        if seen and workload.is_collective and self._plan.backend == "gloo":
            found["checks"] = [checks.unverified(regime, "gloo does not use the GPU.")]
        elif seen and workload.is_collective and self._ranks.size == 1:
            found["checks"] = [checks.unverified(regime, "One rank sends nothing over a link.")]
        elif seen:
            found["checks"] = checks.check_regime(regime, rate, seen)
        found.update(unit=workload.unit, buffer_bytes=workload.buffer_bytes)
        self._record(regime, rate=rate and float(f"{rate:.6g}"), **found)

    def _rest(self, seconds: float, after: str | None) -> None:
        start = self._begin(IDLE, seconds, None)
        pacing.rest(seconds, self._vigil, self._observer.advance)
        found, seen = self._end(*start)
        self._record(IDLE, checks=seen and checks.check_idle(after, seen), **found)

    def _begin(self, regime: str, seconds: float, unit: str | None) -> tuple[int, float]:
        self._vigil.advance(f"running {regime}")
        self._observer.begin(self._cycle, regime, seconds, unit)
        self._began = self._began or time.monotonic()
        if self._telemetry:
            self._telemetry.begin_phase()
        return time.time_ns(), time.monotonic()

    def _end(self, start_ns: int, began: float) -> tuple[Phase, Seen | None]:
        found: Phase = {"start_ns": start_ns, "seconds": round(time.monotonic() - began, 3)}
        if not self._plan.verify:
            return found, None
        seen = self._telemetry.end_phase() if self._telemetry else nothing_seen(self._blindness)
        return {**found, "means": seen.means}, seen

    def _record(self, regime: str, **found: Any) -> None:
        own = {"cycle": self._cycle, "regime": regime, **dict.fromkeys(_PHASE_KEYS), **found}
        self.phases.append(self._ranks.exchange(own))
        self._observer.end(self.phases[-1])


def _reason_of_all(reasons: list[str | None]) -> str | None:
    """What one rank cannot run, none does."""
    if len(set(reasons)) == 1:
        return reasons[0]
    return next(f"Rank {rank}: {reason}" for rank, reason in enumerate(reasons) if reason)

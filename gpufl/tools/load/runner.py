"""Run the plan's regimes, cycle after cycle. All ranks begin and end each phase together."""

from __future__ import annotations

import contextlib
import math
import socket
import time
from collections import deque
from collections.abc import Callable

from gpufl.device.cuda import Device, why_no_device
from gpufl.errors import GpuflError
from gpufl.tools.load import verification
from gpufl.tools.load.plan import IDLE, Plan
from gpufl.tools.load.ranks import Ranks
from gpufl.tools.load.regimes import SINGLE_RANK_WORKLOADS, Allreduce, Workload
from gpufl.tools.load.results import Phase, Progress, RankIdentity
from gpufl.tools.load.supervision import RunState
from gpufl.tools.load.verification import PhaseTelemetry, TelemetryLog
from gpufl.tools.resources import CannotRunError

# With less of --duration left than this, no further phase begins.
_SHORTEST_LAST_PHASE_S = 0.5

# Batches are sized by time and not by steps, so that a slow GPU has no backlog when the phase ends.
_BATCH_S = 0.1
_BATCHES_QUEUED = 4
_POLL_S = 0.002
_IDLE_POLL_S = 0.05

# This is called with the seconds so far, and with the rate once one is known.
OnProgress = Callable[[float, float | None], None]


class Runner:
    def __init__(
        self, plan: Plan, ordinal: int, ranks: Ranks, state: RunState, progress: Progress
    ) -> None:
        self._plan, self._ordinal, self._ranks = plan, ordinal, ranks
        self._state, self._progress = state, progress
        self._device: Device | None = None
        self._why_no_device: str | None = None
        self._telemetry: TelemetryLog | None = None
        self._why_no_telemetry = ""
        self._first_phase_at: float | None = None
        self._phase_at = 0.0
        self._cycle = 0
        self.identities: list[RankIdentity] = []
        self.phases: list[list[Phase]] = []  # Each finished phase has an entry for every rank.
        self.finished = False  # This stays False if a signal cuts the run short.

    def run(self) -> None:
        self._ranks.join()
        plans = self._ranks.all_gather(self._plan)
        if any(plan != plans[0] for plan in plans):
            raise GpuflError("The ranks were given different options. Use the same on each node.")
        self._state.advance("opening the GPU")
        self._open_device()
        if self._plan["verify"]:
            self._start_telemetry()
        while self._cycle != self._plan["cycles"]:
            self._cycle += 1
            if not self._run_cycle():
                break
        self._state.advance("closing")
        self.finished = not self._any_rank_was_signalled()
        if self._telemetry:
            self._telemetry.close()
        self._ranks.leave()

    def _open_device(self) -> None:
        """Open this rank's GPU. A rank without one can still idle, and all-reduce with gloo."""
        self._why_no_device = why_no_device(self._ordinal)
        self._device = device = None if self._why_no_device else Device(self._ordinal)
        identity = RankIdentity(
            rank=self._ranks.rank,
            host=socket.gethostname(),
            device=device.ordinal if device else None,
            name=device.name if device else None,
            uuid=device.uuid if device else None,
        )
        self.identities = self._ranks.all_gather(identity)

    def _start_telemetry(self) -> None:
        try:
            if self._why_no_device:
                raise GpuflError(self._why_no_device)
            self._telemetry = TelemetryLog(self._ordinal)
        except GpuflError as error:
            self._why_no_telemetry = str(error)
            self._progress.line(f"gpufl: warning: Nothing can be verified. {error}")

    def _run_cycle(self) -> bool:
        """Return whether another cycle may follow."""
        plan, any_ran = self._plan, False
        for regime in plan["regimes"]:
            if not (seconds := self._agree_on_length(plan["phase_s"])):
                return False
            if regime == IDLE:
                self._idle(seconds, after=None)
            elif self._run_regime(regime):
                any_ran = True
                if plan["idle_s"]:
                    if not (seconds := self._agree_on_length(plan["idle_s"])):
                        return False
                    self._idle(seconds, after=regime)
        return any_ran or set(plan["regimes"]) == {IDLE}

    def _agree_on_length(self, seconds: float) -> float:
        """Return how long the next phase lasts on all ranks, or 0 if the run is over."""
        duration_s = self._plan["duration_s"]
        if duration_s is not None and self._first_phase_at is None:
            seconds = min(seconds, duration_s)
        elif duration_s is not None and self._first_phase_at is not None:
            left_s = self._first_phase_at + duration_s - time.monotonic()
            is_worthwhile = left_s >= min(seconds, _SHORTEST_LAST_PHASE_S)
            seconds = min(seconds, left_s) if is_worthwhile else 0
        return 0 if self._any_rank_was_signalled() else float(min(self._ranks.all_gather(seconds)))

    def _any_rank_was_signalled(self) -> bool:
        if signal := next(filter(None, self._ranks.all_gather(self._state.signal)), None):
            self._state.interrupt(signal)
        return bool(signal)

    def _run_regime(self, regime: str) -> bool:
        """Return False if the regime is skipped, as it is on all ranks if one cannot run it."""
        self._state.advance(f"preparing {regime}")
        # An error leaves the buffers allocated, since freeing waits for a GPU that may be hung.
        cleanup, reason = contextlib.ExitStack(), None
        try:
            workload = self._make_workload(regime, cleanup)
        except CannotRunError as error:
            reason = str(error)
        if skipped := _reason_to_skip(self._ranks.all_gather(reason)):
            self._record({**self._new_phase(regime), "skipped": skipped})
        else:
            self._state.advance(f"starting {regime}")
            workload.connect()
            _warm_up(workload)
            if seconds := self._agree_on_length(self._plan["phase_s"]):
                self._hold(regime, workload, seconds)
        cleanup.close()
        return not skipped

    def _make_workload(self, regime: str, cleanup: contextlib.ExitStack) -> Workload:
        if regime == "allreduce" and self._plan["backend"] is None:
            raise CannotRunError("It needs ranks. Start it with `torchrun ... -m gpufl load`.")
        if regime == "allreduce" and self._plan["backend"] == "gloo":
            return Allreduce(self._ranks, None, cleanup)
        if self._device is None:
            raise CannotRunError(self._why_no_device)
        if regime != "allreduce":
            return SINGLE_RANK_WORKLOADS[regime](self._device, cleanup)
        uuids = [identity["uuid"] for identity in self.identities]
        if uuids.count(uuids[self._ranks.rank]) > 1:
            raise CannotRunError("NCCL needs a GPU for each rank. Drop --device, or use gloo.")
        return Allreduce(self._ranks, self._device, cleanup)

    def _hold(self, regime: str, workload: Workload, seconds: float) -> None:
        phase = self._begin_phase(regime, seconds, workload.unit)
        rate = _keep_busy(workload, seconds, self._ranks, self._state, self._progress.update)
        telemetry = self._end_phase(phase)
        workload.check()
        if telemetry and workload.is_collective and self._plan["backend"] == "gloo":
            phase["checks"] = [verification.unverified(regime, "gloo does not use the GPU.")]
        elif telemetry and workload.is_collective and self._ranks.size == 1:
            reason = "One rank sends nothing over a link."
            phase["checks"] = [verification.unverified(regime, reason)]
        elif telemetry:
            phase["checks"] = verification.check_regime(regime, rate, telemetry)
        phase["rate"] = rate and float(f"{rate:.6g}")
        phase["unit"], phase["buffer_bytes"] = workload.unit, workload.buffer_bytes
        self._record(phase)

    def _idle(self, seconds: float, after: str | None) -> None:
        phase = self._begin_phase(IDLE, seconds, None)
        idle(seconds, self._state, self._progress.update)
        if telemetry := self._end_phase(phase):
            phase["checks"] = verification.check_idle(after, telemetry)
        self._record(phase)

    def _new_phase(self, regime: str) -> Phase:
        return Phase(
            cycle=self._cycle,
            regime=regime,
            skipped=None,
            start_ns=None,
            seconds=None,
            rate=None,
            unit=None,
            buffer_bytes=None,
            means=None,
            checks=None,
        )

    def _begin_phase(self, regime: str, seconds: float, unit: str | None) -> Phase:
        self._state.advance(f"running {regime}")
        self._progress.begin(self._cycle, regime, seconds, unit)
        self._first_phase_at = self._first_phase_at or time.monotonic()
        if self._telemetry:
            self._telemetry.begin_phase()
        self._phase_at = time.monotonic()
        return {**self._new_phase(regime), "start_ns": time.time_ns()}

    def _end_phase(self, phase: Phase) -> PhaseTelemetry | None:
        """Fill in the phase's length and means. Return its telemetry if --verify was given."""
        phase["seconds"] = round(time.monotonic() - self._phase_at, 3)
        if not self._plan["verify"]:
            return None
        if self._telemetry:
            telemetry = self._telemetry.end_phase()
        else:
            telemetry = verification.no_telemetry(self._why_no_telemetry)
        phase["means"] = telemetry.means
        return telemetry

    def _record(self, phase: Phase) -> None:
        self.phases.append(self._ranks.all_gather(phase))
        self._progress.end(self.phases[-1])


def _reason_to_skip(reasons_by_rank: list[str | None]) -> str | None:
    if len(set(reasons_by_rank)) == 1:
        return reasons_by_rank[0]
    return next(f"Rank {rank}: {reason}" for rank, reason in enumerate(reasons_by_rank) if reason)


def _warm_up(workload: Workload) -> None:
    """Run one untimed step, since the first may load kernels or connect the ranks."""
    workload.step()
    is_done = workload.mark()
    while not is_done():
        time.sleep(_POLL_S)


def _keep_busy(
    workload: Workload, seconds: float, ranks: Ranks, state: RunState, on_progress: OnProgress
) -> float | None:
    """Keep the GPU's queue full for so many seconds and no longer, and return the rate.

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

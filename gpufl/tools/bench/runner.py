"""Check that the GPU is free, then run each benchmark in a worker while sampling the SM clock."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence

import pynvml

from gpufl.device.identity import Gpu, find_cuda_device
from gpufl.device.sampler import Sampler
from gpufl.errors import GpuflError
from gpufl.tools.bench.catalog import DESCRIBE, Benchmark, Measurement, Settings
from gpufl.tools.bench.progress import Progress
from gpufl.tools.bench.results import Outcome, Results, share_of_peak
from gpufl.tools.bench.worker_client import WorkerClient

_IDLE_PERCENT = 5
# NVML averages utilization over up to a second, so it stays high after a job has just ended.
_SETTLING_S, _POLL_S = 2.5, 0.1


class CannotMeasureError(GpuflError):
    status = 1


class _InterruptedError(Exception):
    """Unwinds the run after a signal."""


class Runner:
    def __init__(self, benchmarks: Sequence[Benchmark], settings: Settings) -> None:
        self._benchmarks, self._settings = benchmarks, settings
        self._gpu: Gpu | None = None  # This stays None if NVML does not know the device.
        self.results: Results | None = None  # This is set once CUDA has described the device.
        self.signal: int | None = None

    def interrupt(self, signal: int) -> None:
        """Make run() return early, with the results so far."""
        self.signal = self.signal or signal

    def run(self, allow_busy: bool, progress: Progress) -> None:
        """Fill in `results`. Raise CannotMeasureError if the GPU is busy or missing."""
        plain = WorkerClient(self._settings, needs_torch=False)
        with_torch = WorkerClient(self._settings, needs_torch=True)
        with contextlib.suppress(_InterruptedError), contextlib.ExitStack() as workers:
            workers.callback(plain.stop)
            workers.callback(with_torch.stop)
            plain.start()
            if any(each.needs_torch for each in self._benchmarks):
                with_torch.start()
            warnings = self._check_gpu_is_free(allow_busy)
            answer = plain.ask(DESCRIBE, self._raise_if_interrupted)
            if "failed" in answer:
                raise CannotMeasureError(answer["failed"])
            nvml_index = self._gpu.nvml_index if self._gpu else None
            results = self.results = Results(
                self._benchmarks, self._settings, answer["card"], nvml_index, warnings
            )
            progress.show_card(results.card)
            for benchmark in self._benchmarks:
                if benchmark.needs_torch:
                    plain.stop()  # In exclusive mode, a GPU takes one context at a time.
                progress.begin(benchmark)
                worker = with_torch if benchmark.needs_torch else plain
                results.outcomes.append(self._measure(benchmark, worker, results))
                progress.end(results.outcomes[-1])

    def _raise_if_interrupted(self) -> None:
        if self.signal:
            raise _InterruptedError

    def _check_gpu_is_free(self, allow_busy: bool) -> list[str]:
        """Return any warnings. No worker may have a context yet, or it would count as a user."""
        ordinal = self._settings.device
        try:
            gpu = find_cuda_device(ordinal)
            if gpu is None or gpu.guessed:
                raise GpuflError(f"NVML lists no GPU with the UUID of CUDA's device {ordinal}.")
            self._gpu = gpu
            busy, doubt = self._wait_until_free(gpu)
        except GpuflError as error:
            busy, doubt = None, str(error)
        if busy and not allow_busy:
            raise CannotMeasureError(
                f"GPU {ordinal} is busy: {busy}. Wait for it, choose another with --device, or add "
                "--allow-busy."
            )
        if busy:
            return [f"The GPU was busy ({busy}), so it may be faster than this."]
        return [f"The GPU may have been busy. {doubt}"] if doubt else []

    def _wait_until_free(self, gpu: Gpu) -> tuple[str | None, str | None]:
        sampler, deadline = Sampler([gpu], ["utilization"]), time.monotonic() + _SETTLING_S
        while True:
            is_last = time.monotonic() >= deadline
            busy, doubt = _signs_of_use(gpu, sampler)
            if is_last or not busy:
                return busy, doubt
            self._raise_if_interrupted()
            time.sleep(_POLL_S)

    def _measure(self, benchmark: Benchmark, worker: WorkerClient, results: Results) -> Outcome:
        key, needed, capability = benchmark.key, benchmark.since, results.card["capability"]
        if float(capability) < needed:
            reason = f"It needs compute capability {needed}, not {capability}."
            return Outcome(benchmark, skipped=reason)
        # NVML takes locks in the driver, which would slow launches down. Only the arithmetic rates
        # need the clock, so it is sampled only for them.
        gpus = [self._gpu] if self._gpu and benchmark.is_arithmetic else []
        sampler, clocks = Sampler(gpus, ["sm_clock"]), []

        def sample_clock() -> None:
            self._raise_if_interrupted()
            for reading in sampler.read():
                if mhz := reading.values["sm_clock"]:
                    clocks.append((reading.time_ns, mhz))

        answer = worker.ask(key, sample_clock)
        if "measured" not in answer:
            return Outcome(benchmark, skipped=answer.get("skipped"), failed=answer.get("failed"))
        measured = Measurement(*answer["measured"])  # JSON has turned it into a list.
        if measured.warning:
            results.warnings.append(f"{key}: {measured.warning}")
        if not benchmark.is_arithmetic:
            return Outcome(benchmark, measured)
        start_ns, end_ns = measured.timed_ns or (0, 0)
        clocks_mhz = [mhz for time_ns, mhz in clocks if start_ns <= time_ns <= end_ns]
        share = share_of_peak(key, measured.value, results.card, clocks_mhz)
        if share["status"] == "faulty":
            results.warnings.append(
                f"{key}: {share['percent']}% of the peak at {share['clock_mhz']} MHz is a faulty "
                "measurement, of the rate or of the clock. Run it again."
            )
        return Outcome(benchmark, measured, share)


def _signs_of_use(gpu: Gpu, sampler: Sampler) -> tuple[str | None, str | None]:
    """Return the evidence that the GPU is busy, if any, and what NVML could not tell, if any."""
    (reading,) = sampler.read()
    utilization = reading.values["utilization"]
    # The sampler survives a GPU that hangs, but the query for processes would block.
    pids = None if reading.error else _compute_pids(gpu)
    signs = []
    if utilization is not None and utilization > _IDLE_PERCENT:
        signs.append(f"its utilization is {utilization:.0f}%")
    if pids:
        others = f" and {len(pids) - 1} more are" if pids[1:] else " is"
        signs.append(f"process {pids[0]}{others} computing on it")
    parts = (("utilization", utilization), ("processes", pids))
    unknown = " or ".join(name for name, found in parts if found is None)
    doubt = f"NVML does not give this GPU's {unknown}." if unknown else None
    return ", and ".join(signs) or None, doubt


def _compute_pids(gpu: Gpu) -> list[int] | None:
    """Leave out graphics processes, or a GPU that drives a display could never be measured."""
    try:
        return [each.pid for each in pynvml.nvmlDeviceGetComputeRunningProcesses(gpu.handle)]
    except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
        return None

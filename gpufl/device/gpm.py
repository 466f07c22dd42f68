"""Read NVML's GPU performance monitoring (GPM), which Hopper and later GPUs have.

GPM gives the activity of SMs, tensor cores, DRAM and links as the difference of two samples.
"""

from __future__ import annotations

import math
import time

import pynvml

from gpufl.device.identity import Gpu

LEAST_GAP_S = 0.101  # NVML needs more than 100 ms between the two samples.
LAG_S = 0.15  # A sample shows the GPU as it was up to this long before.

_MIB = 1 << 20
# For each series: its nvmlGpmMetricId_t, and the factor that converts the metric to its unit.
_METRICS = {
    "sm_active": (2, 1),
    "sm_occupancy": (3, 1),
    "tensor_active": (5, 1),
    "dram_active": (10, 1),
    "pcie_tx": (20, _MIB),
    "pcie_rx": (21, _MIB),
    "nvlink_rx": (60, _MIB),
    "nvlink_tx": (61, _MIB),
}


class Gpm:
    """One GPU's GPM samples. It calls NVML only between the first read() and close()."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._samples: list[pynvml.c_nvmlGpmSample_t] = []  # The older one comes first.
        self._older_at: float | None = None
        self._values: dict[str, float | None] | None = None

    def read(self) -> dict[str, float | None] | None:
        """Return the metrics that this GPU has, or None the first time. Raise NVMLError on failure.

        If the previous sample is too recent, return the previous values again.
        """
        if self._older_at is not None and time.monotonic() < self._older_at + LEAST_GAP_S:
            return self._values
        while len(self._samples) < 2:
            self._samples.append(pynvml.nvmlGpmSampleAlloc())
        (older, newer), had_older = self._samples, self._older_at is not None
        self._older_at = self._values = None
        if self._gpu.gpu_instance is None:
            pynvml.nvmlGpmSampleGet(self._gpu.handle, newer)
        else:
            pynvml.nvmlGpmMigSampleGet(self._gpu.card_handle, self._gpu.gpu_instance, newer)
        self._older_at = time.monotonic()
        self._samples.reverse()
        if had_older:
            self._values = _difference(older, newer)
        return self._values

    def close(self) -> None:
        self._older_at = self._values = None
        while self._samples:
            pynvml.nvmlGpmSampleFree(self._samples.pop())


def _difference(
    older: pynvml.c_nvmlGpmSample_t, newer: pynvml.c_nvmlGpmSample_t
) -> dict[str, float | None]:
    request = pynvml.c_nvmlGpmMetricsGet_t()
    request.version, request.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_METRICS)
    request.sample1, request.sample2 = older, newer
    for at, (number, _) in enumerate(_METRICS.values()):
        request.metrics[at].metricId = number
    pynvml.nvmlGpmMetricsGet(request)
    values: dict[str, float | None] = {}
    for at, (name, (_, factor)) in enumerate(_METRICS.items()):
        metric = request.metrics[at]
        if metric.nvmlReturn == pynvml.NVML_ERROR_NOT_SUPPORTED:
            continue
        if metric.nvmlReturn or not math.isfinite(metric.value):
            values[name] = None
        elif factor == 1:
            # A counter can run a little ahead of the clock that divides it, and so pass 100%.
            values[name] = round(min(max(metric.value, 0.0), 100.0), 2)
        else:
            values[name] = round(metric.value * factor)
    return values

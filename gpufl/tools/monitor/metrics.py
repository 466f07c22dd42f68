"""The readings as Prometheus metrics, with dcgm-exporter's names, units and labels."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Iterator, Sequence

import pynvml
from prometheus_client import CollectorRegistry, Metric, generate_latest

from gpufl.device import nvml
from gpufl.device.identity import Gpu
from gpufl.model.series import GPM, SERIES
from gpufl.tools.monitor.tick import Tick

DCGM_NAMES = {
    "utilization": "DCGM_FI_DEV_GPU_UTIL",
    "sm_active": "DCGM_FI_PROF_SM_ACTIVE",
    "tensor_active": "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
    "sm_occupancy": "DCGM_FI_PROF_SM_OCCUPANCY",
    "dram_active": "DCGM_FI_PROF_DRAM_ACTIVE",
    "memory_utilization": "DCGM_FI_DEV_MEM_COPY_UTIL",
    "memory_used": "DCGM_FI_DEV_FB_USED",
    "memory_free": "DCGM_FI_DEV_FB_FREE",
    "power": "DCGM_FI_DEV_POWER_USAGE",
    "power_limit": "DCGM_FI_DEV_ENFORCED_POWER_LIMIT",
    "energy": "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
    "temperature": "DCGM_FI_DEV_GPU_TEMP",
    "memory_temperature": "DCGM_FI_DEV_MEMORY_TEMP",
    "sm_clock": "DCGM_FI_DEV_SM_CLOCK",
    "memory_clock": "DCGM_FI_DEV_MEM_CLOCK",
    "throttle_reasons": "DCGM_FI_DEV_CLOCKS_EVENT_REASONS",
    "pcie_tx": "DCGM_FI_PROF_PCIE_TX_BYTES",
    "pcie_rx": "DCGM_FI_PROF_PCIE_RX_BYTES",
    "nvlink_tx": "DCGM_FI_PROF_NVLINK_TX_BYTES",
    "nvlink_rx": "DCGM_FI_PROF_NVLINK_RX_BYTES",
}
_XID_NAME = "DCGM_FI_DEV_XID_ERRORS"
_LATENESS_S = 3.0  # a tick waits for 2 s at most on a GPU that hangs


def _labels(gpu: Gpu) -> dict[str, str]:
    minor = nvml.ask(pynvml.nvmlDeviceGetMinorNumber, gpu.card_handle)
    model, _, profile = (gpu.name or "").partition(" MIG ")
    labels = {
        "gpu": str(gpu.nvml_index),
        "UUID": gpu.card_uuid or "",
        "pci_bus_id": gpu.pci_bus_id or "",
        "device": "" if minor is None else f"nvidia{minor}",
        "modelName": model,
        **dict.fromkeys(("hostname", "Hostname"), socket.gethostname()),
    }
    if gpu.is_instance:
        labels["GPU_I_PROFILE"] = re.sub(r"^\d+c\.", "", profile)
        labels["GPU_I_ID"] = str(gpu.gpu_instance)
    return labels


class Metrics:
    """One thread calls update(), and any may call text()."""

    def __init__(self, gpus: Sequence[Gpu], interval_s: float) -> None:
        self._lifetime_s = 2 * interval_s + _LATENESS_S
        # As in dcgm-exporter, GPU instances stand for their card and for their compute instances.
        split = {gpu.card_uuid for gpu in gpus if gpu.is_instance}
        places = {
            (gpu.card_uuid, gpu.gpu_instance): at
            for at, gpu in enumerate(gpus)
            if gpu.uuid and gpu.uuid not in split
        }
        self._labels = {at: _labels(gpus[at]) for at in places.values()}
        self._last_xids: dict[int, int] = {}
        self._latest: tuple[Tick, dict[int, int], float] | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def update(self, tick: Tick) -> None:
        for at in self._labels:
            if (codes := tick.codes(tick.readings[at].gpu)) is not None:
                self._last_xids[at] = codes[-1] if codes else self._last_xids.get(at, 0)
        self._latest = tick, dict(self._last_xids), time.monotonic()

    def collect(self) -> Iterator[Metric]:
        if self._latest is None:
            return
        tick, last_xids, taken = self._latest
        if time.monotonic() > taken + self._lifetime_s:  # as when standard output is blocked
            return
        for name, exported in DCGM_NAMES.items():
            unit, divisor = ("0 to 1", 100) if name in GPM else (SERIES[name].unit, 1)
            metric = Metric(exported, f"{SERIES[name].title} ({unit}).", "gauge")
            for at, labels in self._labels.items():
                if (value := tick.readings[at].values.get(name)) is not None:
                    metric.add_sample(exported, labels, round(value / divisor, 6))
            if metric.samples:
                yield metric
        metric = Metric(_XID_NAME, "The last Xid since the monitor started, or 0.", "gauge")
        for at, code in last_xids.items():
            metric.add_sample(_XID_NAME, self._labels[at], code)
        if metric.samples:
            yield metric

    def text(self) -> bytes:
        # The client would add _total to a counter's name, and no dashboard would find it.
        energy = f"# TYPE {DCGM_NAMES['energy']} ".encode()
        return generate_latest(self._registry).replace(energy + b"gauge", energy + b"counter")

"""Serve the readings as Prometheus metrics, with dcgm-exporter's names, units and labels."""

from __future__ import annotations

import errno
import re
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import pynvml
from prometheus_client import CollectorRegistry, Metric, generate_latest

from gpufl.device import nvml
from gpufl.device.identity import Gpu
from gpufl.device.sampler import Tick
from gpufl.errors import UsageError
from gpufl.model.series import GPM, SERIES
from gpufl.tools.output import say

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
_LATENESS_S = 3.0  # A tick can be 2 s late, for which it waits on a GPU that hangs.
# OpenMetrics is never offered, since it forbids the name that dcgm-exporter gives its counter.
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_REMEDIES = {
    errno.EADDRINUSE: "Stop what listens there, or give another port; 0 takes a free one.",
    errno.EACCES: "Give a port from 1024 up.",
}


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


class Exporter:
    """The output for --prometheus. One thread gives it the ticks, and any thread may scrape."""

    def __init__(self, gpus: Sequence[Gpu], interval_s: float, host: str, port: int) -> None:
        self._lifetime_s = 2 * interval_s + _LATENESS_S
        # As in dcgm-exporter, MIG is reported by GPU instance, and not by card or compute instance.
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
        self._server = _Server(host, port, self._text)

    def __call__(self, tick: Tick) -> None:
        is_first = self._latest is None
        for at in self._labels:
            if (codes := tick.xid_codes(tick.readings[at].gpu)) is not None:
                self._last_xids[at] = codes[-1] if codes else self._last_xids.get(at, 0)
        self._latest = tick, dict(self._last_xids), time.monotonic()
        # Serving begins after the first tick, so that the first scrape has values.
        if is_first:
            # The thread ends with the process, so it need not wake up to look for a shutdown.
            threading.Thread(target=self._server.serve_forever, args=(3600,), daemon=True).start()
            say(f"serving {self._server.url}")

    def close(self) -> None:
        self._server.server_close()

    def collect(self) -> Iterator[Metric]:
        if self._latest is None:
            return
        tick, last_xids, taken = self._latest
        # Stale values are withheld. The ticks stall when standard output is a full pipe.
        if time.monotonic() > taken + self._lifetime_s:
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

    def _text(self) -> bytes:
        # The energy is collected as a gauge and relabelled here, because prometheus_client would
        # add _total to a counter's name, and no dashboard would find it.
        energy = f"# TYPE {DCGM_NAMES['energy']} ".encode()
        return generate_latest(self._registry).replace(energy + b"gauge", energy + b"counter")


class _Scrape(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10  # Otherwise a client that sends nothing would keep its thread for ever.

    def do_GET(self) -> None:
        if self.path.partition("?")[0] not in ("/", "/metrics"):
            self.send_error(HTTPStatus.NOT_FOUND, "The metrics are at /metrics")
            return
        body = self.server.text()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _CONTENT_TYPE)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        """Log nothing, since a line for each scrape would bury the warnings."""


class _Server(socketserver.ThreadingTCPServer):
    """Binds its port at once, so that a bad address is refused before the first tick."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, text: Callable[[], bytes]) -> None:
        self.text = text
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            # For a name such as localhost, the IPv4 address is preferred.
            self.address_family, *_, address = min(found, key=lambda each: each[0])
            assert isinstance(address[0], str)  # Only a family other than IP's has a number here.
            # Unlike (host, port), this address keeps the interface of a host such as fe80::1%eth0.
            super().__init__(address, _Scrape)
        except (OSError, UnicodeError) as error:
            remedy = _REMEDIES.get(getattr(error, "errno", 0), "Give an address of this machine.")
            why = getattr(error, "strerror", None) or "not a host name"
            raise UsageError(f"Cannot listen on port {port} of {host}: {why}. {remedy}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}/metrics"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # A client that hangs up is no error.
            super().handle_error(request, client_address)

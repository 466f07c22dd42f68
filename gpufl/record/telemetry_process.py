"""The process that samples the GPUs and listens for Xids, beside the target.

NVML can hang or crash on the very faults that it is asked about, so it runs in neither the target
nor the launcher. Its standard input is a socket to its owner's TelemetryRecorder. It sends one byte
before it starts NVML, then a line of JSON that is empty or gives a failure. The owner asks it to
end with a line that says how many seconds to wait for late Xids.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import signal
import struct
import threading
import time
from collections.abc import Mapping, Sequence
from typing import TypedDict

from gpufl.device.identity import Gpu, cuda_gpus, machine_gpus
from gpufl.device.queries import GPM_LAG_S
from gpufl.device.sampler import Reading, Sampler, limits, ticks
from gpufl.device.xids import Xid, XidListener
from gpufl.errors import GpuflError
from gpufl.format.chunks import HEADER, NOTE, SAMPLES, TELEMETRY_MAGIC, ChunkWriter
from gpufl.model.series import GPM

_LINK = 0
_MOST_XIDS = 1000
_XID_POLL_S = 0.1
_ORPHAN_GRACE_S = 3.0


class _Orders(TypedDict):
    """The fields of a TelemetryPlan, the file to write, and the pid of the owner."""

    series: list[str]
    interval_s: float
    max_bytes: int | None
    path: str
    owner: int


class _TelemetryWriter:
    """Writes a run's telemetry file, as docs/format.md describes it."""

    def __init__(self, path: str, gpus: Sequence[Gpu], series: Sequence[str]) -> None:
        self._gpus, self._series = gpus, series
        # Rows and notes name a GPU by its "place", which is its index in the header's list.
        self._places = {gpu.uuid: at for at, gpu in enumerate(gpus)}
        self._row = struct.Struct(f"<qq{len(series)}d")
        self._noted: set[tuple[int, str]] = set()
        self._xids = 0
        self.chunks = ChunkWriter(path, TELEMETRY_MAGIC)

    def begin(
        self, sampled: Sequence[Gpu], deaf: Mapping[str | None, str], interval_s: float
    ) -> None:
        uuids = {gpu.uuid for gpu in sampled}
        header = {
            "realtime_ns": time.time_ns(),
            "monotonic_raw_ns": time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
            "series": self._series,
            "interval_s": interval_s,
            "gpus": [
                {
                    "gpu": gpu.nvml_index,
                    "uuid": gpu.uuid,
                    "card_uuid": gpu.card_uuid,
                    "gpu_instance": gpu.gpu_instance,
                    "name": gpu.name,
                    "hears_xids": gpu.card_uuid not in deaf,
                    **(limits(gpu)._asdict() if gpu.uuid in uuids else {}),
                }
                for gpu in self._gpus
            ],
        }
        self.chunks.write_json(HEADER, header)

    def _note(self, kind: str, **fields: object) -> None:
        self.chunks.write_json(NOTE, {"note": kind, **fields})

    def add_readings(self, readings: Sequence[Reading]) -> None:
        rows = []
        for reading in readings:
            place = self._places[reading.gpu.uuid]
            values = (math.nan if value is None else value for value in reading.values.values())
            rows.append(self._row.pack(reading.time_ns, place, *values))
            if reading.error and (place, reading.error) not in self._noted:
                self._noted.add((place, reading.error))
                self._note("trouble", place=place, message=reading.error)
        self.chunks.write(SAMPLES, b"".join(rows))

    def add_xid(self, xid: Xid) -> None:
        """Write an Xid. Past the limit, only the first of each code on each card is written."""
        key = self._places[xid.card_uuid], f"Xid {xid.code}"
        self._xids += 1
        if self._xids <= _MOST_XIDS or key not in self._noted:
            places = [at for at, gpu in enumerate(self._gpus) if xid.concerns(gpu)]
            self._note("xid", code=xid.code, time_ns=xid.time_ns, places=places)
        self._noted.add(key)


class _Recording:
    def __init__(self, plan: _Orders) -> None:
        self._plan = plan
        gpus = machine_gpus()
        self._listener = XidListener(gpus)
        sampled = [gpu for gpu in cuda_gpus(gpus) if gpu.uuid] if plan["series"] else []
        self._sampler = Sampler(sampled, plan["series"]) if sampled else None
        self._writer = _TelemetryWriter(plan["path"], gpus, plan["series"])
        self._writer.begin(sampled, self._listener.unavailable, plan["interval_s"])
        self._linger_s = 0.0
        if self._sampler:
            self._sampler.prime()
            self._sample()

    def _sample(self) -> None:
        if self._sampler:
            self._writer.add_readings(self._sampler.read())

    def _record_xids(self) -> None:
        for xid in self._listener.poll():
            self._writer.add_xid(xid)

    def _is_asked_to_end(self, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while True:
            self._record_xids()
            left = max(deadline - time.monotonic(), 0)
            if select.select([_LINK], [], [], min(left, _XID_POLL_S))[0]:
                with contextlib.suppress(ConnectionError):
                    self._linger_s = float(os.read(_LINK, 64) or 0)
                return True
            # A killed owner's forked children keep the socket open.
            if os.getppid() != self._plan["owner"]:
                return True
            if left <= _XID_POLL_S:
                return False

    def run(self) -> None:
        room = self._plan["max_bytes"] or math.inf
        for tick, _ in enumerate(ticks(self._plan["interval_s"], None, self._is_asked_to_end)):
            # Under --max-size, the interval doubles each time that the room left halves, so that
            # the samples cover the whole run.
            left = room - self._writer.chunks.size
            stride = 1 if room == math.inf else 1 << int(math.log2(room / max(left, 1)))
            if tick and tick % stride == 0 and left > 0:
                self._sample()
        # GPM's counters trail the work, so the last sample waits for them.
        lags = self._sampler and not set(GPM).isdisjoint(self._sampler.series)
        time.sleep(max(self._linger_s, GPM_LAG_S if lags else 0))
        self._sample()
        self._record_xids()
        self._writer.chunks.close()


def _answer(**fields: str) -> None:
    with contextlib.suppress(OSError):
        os.write(_LINK, json.dumps(fields).encode() + b"\n")


def _exit_after_owner(owner: int) -> None:
    """End this process soon after its owner dies, even if the main thread is stuck in NVML."""
    while os.getppid() == owner:
        time.sleep(_ORPHAN_GRACE_S)
    time.sleep(_ORPHAN_GRACE_S)
    os._exit(1)


def main(orders: str) -> None:
    plan: _Orders = json.loads(orders)
    threading.Thread(target=_exit_after_owner, args=(plan["owner"],), daemon=True).start()
    # Schedulers signal every process of a job, and what the GPU does next is still wanted.
    for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2"):
        signal.signal(signal.Signals[name], signal.SIG_IGN)
    os.write(_LINK, b".")  # From here on, the owner counts the time against NVML.
    try:
        recording = _Recording(plan)
    except GpuflError as error:
        return _answer(reason="nvml_unavailable", message=str(error))
    except OSError as error:
        message = f"Cannot write the telemetry: {error.strerror}. Choose a writable directory."
        return _answer(reason="output_unwritable", message=message)
    _answer()
    recording.run()
    os._exit(0)  # The owner is waiting, and an orderly shutdown of NVML would add nothing.

"""The process that samples the GPUs and listens for Xids, beside the target.

NVML can hang or crash on the very faults that it is asked about, so it runs in neither the target
nor the launcher. Standard input is a socket to telemetry.py. A line there asks it to end.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import select
import signal
import threading
import time
from typing import Any

from gpufl.device.gpm import LAG_S
from gpufl.device.identity import cuda_gpus, machine_gpus
from gpufl.device.sampler import Sampler, ticks
from gpufl.device.xids import XidListener
from gpufl.errors import GpuflError
from gpufl.model.series import GPM
from gpufl.record.telemetry_writer import TelemetryWriter

_LINK = 0
_XID_POLL_S = 0.1
_ORPHAN_S = 3.0


class _Recording:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan
        gpus = machine_gpus()
        self._listener = XidListener(gpus)
        sampled = [gpu for gpu in cuda_gpus(gpus) if gpu.uuid] if plan["series"] else []
        self._sampler = Sampler(sampled, plan["series"]) if sampled else None
        self._writer = TelemetryWriter(plan["path"], gpus, plan["series"])
        self._writer.begin(sampled, self._listener.unavailable, plan["interval_s"])
        self._linger_s = 0.0
        if self._sampler:
            self._sampler.prime()
            self._sample()

    def _sample(self) -> None:
        if self._sampler:
            self._writer.add_readings(self._sampler.read())

    def _hear_xids(self) -> None:
        for xid in self._listener.poll():
            self._writer.add_xid(xid)

    def _is_asked_to_end(self, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while True:
            self._hear_xids()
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
            # The interval doubles each time the room halves, so that the samples never run out.
            left = room - self._writer.size
            stride = 1 if room == math.inf else 1 << int(math.log2(room / max(left, 1)))
            if tick and tick % stride == 0 and left > 0:
                self._sample()
        lags = self._sampler and not set(GPM).isdisjoint(self._sampler.series)
        time.sleep(max(self._linger_s, LAG_S if lags else 0))
        self._sample()
        self._hear_xids()
        self._writer.close()


def _answer(**fields: str) -> None:
    with contextlib.suppress(OSError):
        os.write(_LINK, json.dumps(fields).encode() + b"\n")


def _outlive_briefly(owner: int) -> None:
    """The main thread may be stuck in NVML, and then nobody else would end this process."""
    while os.getppid() == owner:
        time.sleep(_ORPHAN_S)
    time.sleep(_ORPHAN_S)
    os._exit(1)


def main(told: str) -> None:
    plan = json.loads(told)
    threading.Thread(target=_outlive_briefly, args=(plan["owner"],), daemon=True).start()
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
    os._exit(0)  # the owner is waiting, and an orderly shutdown of NVML adds nothing

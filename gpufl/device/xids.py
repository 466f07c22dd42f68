"""Listen for Xids, the driver's reports of GPU faults."""

from __future__ import annotations

import time
from collections.abc import Sequence
from ctypes import c_void_p, cast
from typing import NamedTuple

import pynvml

from gpufl.device import nvml
from gpufl.device.identity import Gpu

_XID_EVENTS = pynvml.nvmlEventTypeXidCriticalError
_NO_INSTANCE = 0xFFFFFFFF
_MOST_AT_ONCE = 256  # A failing GPU can report without end.


class Xid(NamedTuple):
    """One fault report. The driver says which GPU it concerns, but not which process."""

    code: int
    time_ns: int  # This is the Unix time at which gpufl fetched it.
    card_uuid: str | None
    gpu_instance: int | None

    def concerns(self, gpu: Gpu) -> bool:
        instances = {self.gpu_instance, gpu.gpu_instance} - {None}
        return gpu.card_uuid == self.card_uuid and len(instances) < 2


class XidListener:
    """Collects the Xids that occur after it was created.

    `unavailable` maps the UUID of each card that cannot report Xids to the reason.
    """

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.unavailable: dict[str | None, str] = {}
        self._cards: dict[int | None, str | None] = {}
        self._events: pynvml.c_nvmlEventSet_t | None = None
        for uuid, handle in {gpu.card_uuid: gpu.card_handle for gpu in gpus}.items():
            try:
                if handle is None:
                    raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
                self._register(handle)
                self._cards[cast(handle, c_void_p).value] = uuid
            except pynvml.NVMLError as error:
                self.unavailable[uuid] = nvml.describe(error)

    def _register(self, handle: nvml.Handle) -> None:
        if not pynvml.nvmlDeviceGetSupportedEventTypes(handle) & _XID_EVENTS:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        if self._events is None:
            self._events = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(handle, _XID_EVENTS, self._events)

    def poll(self) -> list[Xid]:
        """Return the Xids since the last call, without waiting."""
        heard = []
        for _ in range(_MOST_AT_ONCE if self._cards else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
            except pynvml.NVMLError_Timeout:
                break
            except pynvml.NVMLError:
                # A lost GPU fails the call, but the other GPUs' events may be queued behind it.
                continue
            card = cast(event.device, c_void_p).value
            if event.eventType & _XID_EVENTS and card in self._cards:
                instance = None if event.gpuInstanceId == _NO_INSTANCE else event.gpuInstanceId
                heard.append(Xid(event.eventData, time.time_ns(), self._cards[card], instance))
        return heard

    def close(self) -> None:
        if self._events is not None:
            nvml.ask(pynvml.nvmlEventSetFree, self._events)
        self._events, self._cards = None, {}

"""Joins a run's telemetry, by UUID, to the devices on which its processes worked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpufl.format.capture_file import CaptureFile
from gpufl.format.manifest import Run
from gpufl.format.telemetry_file import Gpu, TelemetryFile, cuda_uuid
from gpufl.model.arrays import Array
from gpufl.model.series import SERIES


@dataclass(eq=False)
class Track:
    """The telemetry and Xids of one device of one process, on the clock of its kernels.

    Processes that share a GPU have the same samples, since NVML sees only the whole GPU.
    """

    process: int  # An index into the capture's files.
    device: int  # The CUDA ordinal, or -1 for a GPU on which the process recorded no work.
    place: int  # An index into the GPUs of the telemetry file.
    source: TelemetryFile
    shift_ns: int  # Adding this to a wall-clock time gives a time on the process's clock.

    @property
    def gpu(self) -> Gpu:
        return self.source.header.gpus[self.place]

    @property
    def interval_s(self) -> float:
        return self.source.header.interval_s

    @property
    def troubles(self) -> list[str]:
        """NVML's messages for the queries that failed."""
        return [each.message for each in self.source.troubles if each.place == self.place]

    @property
    def began_ns(self) -> int:
        return self.source.header.realtime_ns + self.shift_ns

    @cached_property
    def _rows(self) -> Array:
        own = self.source.rows[self.source.rows["place"] == self.place]
        # The wall clock can step back, so the file's order may not be that of the times.
        in_order: Array = own[np.argsort(own["time_ns"], kind="stable")]
        return in_order

    @cached_property
    def time_ns(self) -> Array:
        """The time of each sample. Activity and rates are means over the interval before it."""
        times: Array = self._rows["time_ns"] + self.shift_ns
        return times

    @cached_property
    def series(self) -> dict[str, Array]:
        """The samples of each recorded series, in the order of SERIES. A failed read is NaN."""
        names = self.source.header.series
        return {n: self._rows["values"][:, names.index(n)] for n in SERIES if n in names}

    @property
    def xids(self) -> list[tuple[int, int]]:
        """The time and the code of each Xid on this device."""
        own = (xid for xid in self.source.xids if self.place in xid.places)
        return [(xid.time_ns + self.shift_ns, xid.code) for xid in own]


def _shift_ns(file: CaptureFile, source: TelemetryFile) -> int:
    """Tell the process's clock by its first time. Under WSL, CUPTI uses the raw monotonic one."""
    wall, raw = source.header.realtime_ns, source.header.monotonic_raw_ns
    first = file.first_ns
    return raw - wall if first is not None and abs(first - raw) < abs(first - wall) else 0


def find_tracks(runs: Sequence[Run], files: Sequence[CaptureFile]) -> Iterator[Track]:
    """Yield a track for each device on which a process worked and that its run sampled."""
    positions = {file: position for position, file in enumerate(files)}
    for run in runs:
        if not (source := run.telemetry_file):
            continue
        places = {cuda_uuid(gpu.uuid): at for at, gpu in enumerate(source.header.gpus)}
        for file in run.files:
            for device, uuid in file.used_uuids.items():
                if uuid in places:
                    shift_ns = _shift_ns(file, source)
                    yield Track(positions[file], device, places[uuid], source, shift_ns)


def unused_tracks(
    runs: Iterable[Run], used: Sequence[Track], files: Sequence[CaptureFile]
) -> Iterator[Track]:
    """Yield a track for each card that had Xids and that a run could see, but no rank `used`.

    The track is given to the run's first process that did not close its file, or else to its first.
    """
    taken = {(files[track.process].metadata.run, _card(track.gpu)) for track in used}
    for run in runs:
        if not (source := run.telemetry_file) or not run.files:
            continue
        file = min(run.files, key=lambda each: each.closed)
        visible = {device.get("uuid") for each in run.files for device in each.metadata.devices}
        with_xids = {place for xid in source.xids for place in xid.places}
        for place, gpu in enumerate(source.header.gpus):
            key, is_visible = (run.index, _card(gpu)), not visible or cuda_uuid(gpu.uuid) in visible
            if place in with_xids and is_visible and key not in taken:
                taken.add(key)
                yield Track(files.index(file), -1, place, source, _shift_ns(file, source))


def _card(gpu: Gpu) -> str | None:
    return gpu.card_uuid or gpu.uuid

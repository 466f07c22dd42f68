"""What every form of the monitor is given at each tick."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from gpufl.device.identity import Gpu
from gpufl.device.sampler import Reading
from gpufl.device.xids import Xid


class Tick(NamedTuple):
    readings: Sequence[Reading]  # one for each GPU, always in the same order
    xids: Sequence[Xid]  # since the tick before
    deaf: Collection[str | None]  # the cards whose Xids cannot be heard

    def codes(self, gpu: Gpu) -> list[int] | None:
        """None where silence proves nothing."""
        if gpu.card_uuid in self.deaf:
            return None
        return [xid.code for xid in self.xids if xid.concerns(gpu)]


def iso_time(time_ns: int) -> str:
    seconds, rest = divmod(time_ns, 10**9)
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%S}.{rest // 10**6:03}Z"

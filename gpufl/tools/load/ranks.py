"""How the ranks of a job agree.

They talk through torchrun's key-value store and keep NCCL for the load itself: the store is
reachable wherever torchrun works, and still answers while a GPU or a collective is stuck.
"""

from __future__ import annotations

import datetime
import json
import os
import time
from typing import Any

from gpufl.errors import GpuflError
from gpufl.tools.load.heartbeat import Heartbeat
from gpufl.tools.load.plan import Seat
from gpufl.tools.load.vigil import START_ALLOWANCE_S, Vigil
from gpufl.tools.load.workload import CannotRunError, import_torch

_FIRST_POLL_S, _LAST_POLL_S = 0.001, 0.05


class Ranks:
    """A process on its own, which agrees with itself."""

    rank, size = 0, 1

    def join(self) -> None:
        pass

    def exchange(self, value: Any) -> list[Any]:
        """Waits for every rank to call it, and gives their values in order."""
        return [value]

    def open_process_group(self, backend: str) -> None:
        raise NotImplementedError

    def look_for_silence(self) -> None:
        """For a thread that cannot be stuck in the store itself."""

    def pass_on_error(self) -> None:
        """Gives the others time to learn of the error, before this process ends."""

    def leave(self) -> None:
        """On rank 0, it returns once no rank uses the group any more."""


class TorchrunRanks(Ranks):
    def __init__(self, seat: Seat, timeout_s: float, vigil: Vigil) -> None:
        self.rank, self.size = seat.rank, seat.world_size
        self._seat, self._timeout_s, self._vigil = seat, timeout_s, vigil
        # Later than our own limits, which name the rank and leave the results.
        self._torch_limit = datetime.timedelta(seconds=timeout_s + 2 * START_ALLOWANCE_S)
        self._heartbeat: Heartbeat | None = None
        self._round = 0

    def join(self) -> None:
        try:
            self._distributed = distributed = import_torch(None).distributed
        except CannotRunError as reason:
            raise GpuflError(f"The ranks cannot meet. {reason}") from None
        self._vigil.advance("connecting to torchrun's store")
        store, _, _ = next(distributed.rendezvous("env://", timeout=self._torch_limit))
        # The store outlives a restart, and an earlier run in the same script.
        prefix = f"gpufl-load/{store.add(f'gpufl-load/runs/{self.rank}', 1)}"
        self._store = distributed.PrefixStore(prefix, store)
        # A connection serves one call at a time, and opening a process group holds it for long.
        address = (self._seat.master_address, self._seat.master_port)
        second = distributed.TCPStore(*address, is_master=False, timeout=self._torch_limit)
        second = distributed.PrefixStore(prefix, second)
        self._heartbeat = Heartbeat(second, self._seat, self._timeout_s, self._vigil)

    def exchange(self, value: Any) -> list[Any]:
        self._round += 1
        self._store.set(f"{self._round}/{self.rank}", json.dumps(value))
        self._store.add(str(self._round), 1)
        self._await_all(str(self._round))
        values = self._store.multi_get([f"{self._round}/{rank}" for rank in range(self.size)])
        # Whoever has come to this round has read the last.
        self._store.delete_key(f"{self._round - 1}/{self.rank}")
        if self.rank == 0:
            self._store.delete_key(str(self._round - 1))
        return list(map(json.loads, values))

    def _await_all(self, counter: str) -> None:
        activity, pause_s = self._vigil.activity, _FIRST_POLL_S
        self._vigil.activity = "waiting for the other ranks"
        while self._store.add(counter, 0) < self.size:
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.25, _LAST_POLL_S)
        self._vigil.activity = activity

    def open_process_group(self, backend: str) -> None:
        if self._distributed.is_initialized():
            return
        # Or NCCL's watchdog would abort the process when a peer dies, and the results with it.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        self._distributed.init_process_group(
            backend,
            store=self._distributed.PrefixStore("group", self._store),
            rank=self.rank,
            world_size=self.size,
            timeout=self._torch_limit,
        )

    def look_for_silence(self) -> None:
        if self._heartbeat:
            self._heartbeat.look_for_silence()

    def pass_on_error(self) -> None:
        if self._heartbeat:
            self._heartbeat.await_alarm()

    def leave(self) -> None:
        if self._distributed.is_initialized():
            self._distributed.destroy_process_group()
        self.exchange(None)
        if self._heartbeat:
            self._heartbeat.stop()
        self._store.add("left", 1)
        if self.rank == 0:
            self._await_all("left")

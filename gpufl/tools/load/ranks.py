"""Share values among the ranks of a torchrun job.

The ranks talk through torchrun's key-value store, and use NCCL only for the load itself. The store
is reachable wherever torchrun works, and still answers while a GPU or a collective is stuck.
"""

from __future__ import annotations

import datetime
import json
import os
import time
from typing import TypeVar

from gpufl.errors import GpuflError
from gpufl.tools.load.plan import TorchrunEnvironment
from gpufl.tools.load.supervision import START_ALLOWANCE_S, Heartbeat, RunState
from gpufl.tools.resources import CannotRunError, import_torch

_FIRST_POLL_S, _LAST_POLL_S = 0.001, 0.05

_Value = TypeVar("_Value")


class Ranks:
    """The ranks of a job. This base class stands for a single process outside torchrun."""

    rank, size = 0, 1

    def join(self) -> None:
        """Connect to the other ranks."""

    def all_gather(self, value: _Value) -> list[_Value]:
        """Wait for all ranks to call this, and return their values, which must survive JSON."""
        return [value]

    def open_process_group(self, backend: str) -> None:
        """Set up torch.distributed for collectives, unless that has been done."""
        raise NotImplementedError

    def leave(self) -> None:
        """Disconnect. On rank 0, which may host the store, return once all others have left."""


class TorchrunRanks(Ranks):
    def __init__(self, torchrun: TorchrunEnvironment, timeout_s: float, state: RunState) -> None:
        self.rank, self.size = torchrun.rank, torchrun.world_size
        self._torchrun, self._timeout_s, self._state = torchrun, timeout_s, state
        # PyTorch's timeout comes after gpufl's own, which names the rank and keeps the results.
        self._torch_limit = datetime.timedelta(seconds=timeout_s + 2 * START_ALLOWANCE_S)
        self._round = 0

    def join(self) -> None:
        try:
            self._distributed = distributed = import_torch().distributed
        except CannotRunError as reason:
            raise GpuflError(f"The ranks cannot meet. {reason}") from None
        self._state.advance("connecting to torchrun's store")
        store, _, _ = next(distributed.rendezvous("env://", timeout=self._torch_limit))
        # The store keeps the keys of earlier runs, after a restart or in the same script, so each
        # run has its own prefix.
        prefix = f"gpufl-load/{store.add(f'gpufl-load/runs/{self.rank}', 1)}"
        self._store = distributed.PrefixStore(prefix, store)
        # The heartbeat needs its own connection. A connection serves one call at a time, and
        # opening a process group occupies it for long.
        address = (self._torchrun.master_address, self._torchrun.master_port)
        second = distributed.TCPStore(*address, is_master=False, timeout=self._torch_limit)
        second = distributed.PrefixStore(prefix, second)
        self._state.heartbeat = Heartbeat(second, self._torchrun, self._timeout_s, self._state)

    def all_gather(self, value: _Value) -> list[_Value]:
        self._round += 1
        self._store.set(f"{self._round}/{self.rank}", json.dumps(value))
        self._store.add(str(self._round), 1)
        self._await_all(str(self._round))
        values = self._store.multi_get([f"{self._round}/{rank}" for rank in range(self.size)])
        # Every rank has reached this round, so all have read the keys of the previous one.
        self._store.delete_key(f"{self._round - 1}/{self.rank}")
        if self.rank == 0:
            self._store.delete_key(str(self._round - 1))
        return list(map(json.loads, values))

    def _await_all(self, counter: str) -> None:
        activity, pause_s = self._state.activity, _FIRST_POLL_S
        self._state.activity = "waiting for the other ranks"
        while self._store.add(counter, 0) < self.size:
            time.sleep(pause_s)
            pause_s = min(pause_s * 1.25, _LAST_POLL_S)
        self._state.activity = activity

    def open_process_group(self, backend: str) -> None:
        if self._distributed.is_initialized():
            return
        # Otherwise NCCL's watchdog aborts the process when a peer dies, and the results are lost.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        self._distributed.init_process_group(
            backend,
            store=self._distributed.PrefixStore("group", self._store),
            rank=self.rank,
            world_size=self.size,
            timeout=self._torch_limit,
        )

    def leave(self) -> None:
        if self._distributed.is_initialized():
            self._distributed.destroy_process_group()
        self.all_gather(None)
        if self._state.heartbeat:
            self._state.heartbeat.stop()
        self._store.add("left", 1)
        if self.rank == 0:
            self._await_all("left")

"""Plays a program's launches on a made-up host and GPU, and keeps the program's own clock.

program = Program()
for _ in range(10):
    with program.step():
        program.upload(); program.launch("a", "b"); program.wait()
process = program.process()
"""

import contextlib

import numpy as np
from support.made_up import write_job
from support.made_up_stacks import Frames

from gpufl.engine.selection import view_of
from gpufl.format.directory import read_directories

CALL_NS, KERNEL_NS, ORIGIN_NS = 5_000, 20_000, 10**9
_TABLES = ("kernels", "memcpys", "host_calls", "ranges")


class Program:
    def __init__(self, seed=None):
        """With a seed, every duration varies by a few percent."""
        self._draw = None if seed is None else np.random.default_rng(seed)
        self.tables = {name: [] for name in _TABLES}
        self.frames, self._stack = Frames(), ()
        self.now, self._free, self._id = ORIGIN_NS, {}, 0
        self.first_ids, self.ends, self.notes = [], [], []
        self.is_recording = True

    @contextlib.contextmanager
    def step(self):
        """Note where a step begins, and when its work ends."""
        self.first_ids.append(self._id + 1)
        yield
        self.ends.append(max(self._free.values()))

    @contextlib.contextmanager
    def at(self, *frames):
        outer, self._stack = self._stack, (*self._stack, *frames)
        yield
        self._stack = outer

    @contextlib.contextmanager
    def range(self, name, **fields):
        start_ns = self.pause(10)
        yield
        number = len(self.tables["ranges"]) + 1
        row = {"name": name, "start_ns": start_ns, "end_ns": self.pause(10), "range_id": number}
        self._add("ranges", row | fields)

    def pause(self, ns):
        self.now += ns
        return self.now

    def record(self, is_on):
        """Open or close a recording window."""
        self.now, self.is_recording = max(self.now, *self._free.values(), 0) + 1, is_on
        self.notes.append({"note": "window", "open": is_on, "realtime_ns": self.now})

    def launch(self, *names, ns=KERNEL_NS, **fields):
        for name in names:
            self._call("cudaLaunchKernel")
            self._work("kernels", ns, symbol=name, **fields)

    def replay(self, *names, graph=1):
        self._call("cudaGraphLaunch")
        for node, name in enumerate(names, 1):
            self._work("kernels", KERNEL_NS, symbol=name, graph_id=graph, graph_node_id=node)

    def upload(self, kind="HtoD", **fields):
        self._call("cudaMemcpyAsync")
        self._work("memcpys", KERNEL_NS, kind=kind, bytes=4, **fields)

    def wait(self):
        self._call("cudaStreamSynchronize", max(self._free.values(), default=0) - self.now)

    def item(self):
        self.upload("DtoH")
        self.wait()

    def process(self, lacks=(), **fields):
        """`lacks` may name whole tables as well as columns."""
        tables = {name: rows for name, rows in self.tables.items() if name not in lacks}
        return self.frames.process(**tables, lacks=lacks, notes=tuple(self.notes), **fields)

    def _call(self, name, ns=0):
        self._id += 1
        start_ns = self.pause(1000)
        row = {"name": name, "start_ns": start_ns, "end_ns": self.pause(max(ns, 0) + CALL_NS)}
        site = self._site() if "Synchronize" in name else 0
        self._add("host_calls", row | {"correlation_id": self._id, "call_site": site})

    def _work(self, table, ns, stream=7, device=0, **fields):
        start_ns = max(self.now, self._free.get((device, stream), 0))
        ns = ns if self._draw is None else round(ns * self._draw.uniform(0.97, 1.03))
        self._free[device, stream] = start_ns + ns
        row = {"start_ns": start_ns, "end_ns": start_ns + ns, "stream": stream, "device": device}
        self._add(table, row | fields | {"correlation_id": self._id, "call_site": self._site()})

    def _site(self):
        return self.frames.site(*self._stack)

    def _add(self, table, row):
        if self.is_recording:
            self.tables[table].append(row)


def views(folder, processes):
    """Write one capture, and yield the view of each of its processes in turn."""
    return view_of(read_directories([write_job(folder, *processes)])).each_process()

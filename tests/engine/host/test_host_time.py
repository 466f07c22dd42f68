"""What the host was doing in a period, and the lines and causes that idle time gets from it."""

import random
from collections import Counter

import numpy as np
import pytest
from support.made_up import write_job
from support.made_up_stacks import Frames, backward, installed, line

import gpufl
from gpufl.engine.host import periods
from gpufl.engine.host.causes import Cause, State
from gpufl.engine.selection import view_of

MS, T0 = 1_000_000, 10**12
MAIN, AUTOGRAD, OTHER = 1, 2, 3


def own(number):
    return line("/app/train.py", number)


class Host:
    """Makes up a process. Times are in milliseconds."""

    def __init__(self):
        self.frames, self.kernels, self.calls, self.samples = Frames(), [], [], []

    @staticmethod
    def _span(start, end):
        return {"start_ns": T0 + round(start * MS), "end_ns": T0 + round(end * MS)}

    def call(self, start, end, name, *stack, thread=MAIN):
        row = {"name": name, "thread": thread, "correlation_id": len(self.calls) + 1}
        self.calls.append(row | self._span(start, end) | {"call_site": self.frames.site(*stack)})

    def launch(self, at, *stack, thread=MAIN, runs=None):
        self.call(at - 0.01, at, "cudaLaunchKernel", thread=thread)
        work = {"symbol": "k", "correlation_id": len(self.calls)}
        times = self._span(*runs or (at, at + 0.1))
        self.kernels.append(work | times | {"call_site": self.frames.site(*stack)})

    def sample(self, start, end, state, *stack, thread=MAIN):
        row = {"state": state, "thread": thread, "call_site": self.frames.site(*stack)}
        self.samples.append(row | self._span(start, end))

    def open(self, folder):
        tables = {"kernels": self.kernels, "host_calls": self.calls, "host_samples": self.samples}
        return gpufl.open(write_job(folder, self.frames.process(**tables)))

    def spent(self, folder, start, end, next_call=-1):
        """Return the milliseconds by the user's line and the cause."""
        process = view_of(self.open(folder)._stored).process(0)
        times = (np.array([each]) for each in (*self._span(start, end).values(), next_call))
        found, spent = Counter(), periods.host_time(process, *times)
        for frame, cause, ns in zip(spent.frame, spent.cause, spent.ns, strict=True):
            found[process.stacks[process.stacks.user_line[frame]].line, Cause(cause).key] += ns
        return {key: round(ns / MS, 2) for key, ns in found.items()}


LOADER = installed("torch/utils/data/dataloader.py", 7, "_BaseDataLoaderIter.__next__")
IMPORT = line("<frozen importlib._bootstrap>", 1, "_find_and_load")
DYNAMO = installed("torch/_dynamo/convert_frame.py", 1, "_compile")
CASES = [
    ("running", [], "own_python"),
    ("sleeping", [], "sleep"),
    ("blocked", [], "waiting"),
    ("running", [installed("pandas/core/frame.py", 1)], "library"),
    ("collecting", [LOADER], "garbage_collection"),
    ("blocked", [LOADER, line("/usr/lib/python3.12/queue.py", 1)], "data_loader"),
    ("running", [LOADER, installed("numpy/lib/_npyio_impl.py", 1)], "data_loader"),
    ("running", [LOADER, installed("transformers/tokenization_utils_base.py", 1)], "tokenizer"),
    ("running", [line("/usr/lib/python3.12/logging/__init__.py", 1)], "logging"),
    ("blocked", [installed("torch/serialization.py", 1, "save")], "checkpoint"),
    ("running", [line("/usr/lib/python3.12/shutil.py", 1)], "files"),
    ("running", [IMPORT, installed("torch/utils/data/__init__.py", 1)], "import"),
    ("running", [DYNAMO, IMPORT], "compilation"),
    ("blocked", [installed("jax/_src/compiler.py", 1, "backend_compile")], "compilation"),
    # These only run compiled code, or pass on the items of a loop.
    ("running", [installed("torch/_dynamo/eval_frame.py", 1, "compile_wrapper")], "library"),
    ("running", [installed("tqdm/std.py", 1, "tqdm.__iter__"), LOADER], "data_loader"),
]


def test_each_sample_gets_the_cause_that_its_state_and_libraries_show(tmp_path):
    host = Host()
    host.launch(0, own(100))
    for at, (state, stack, _) in enumerate(CASES):
        host.sample(at, at + 1, state, own(at + 1), *stack)
    host.launch(len(CASES) + 0.01, own(100))
    expected = {(at + 1, cause): 1 for at, (*_, cause) in enumerate(CASES)}
    assert host.spent(tmp_path, 0, len(CASES)) == expected


def test_samples_fill_their_pause_and_calls_keep_their_own_time(tmp_path):
    host = Host()
    host.launch(0, own(1))
    host.sample(0, 3, "running", own(2), LOADER)
    host.sample(5, 6, "sleeping", own(3))  # The sample between these two was torn.
    host.call(7, 9, "cudaMalloc", own(4))
    host.call(9.5, 12, "cudaStreamSynchronize", own(5))
    host.sample(10, 11, "blocked", own(9))
    host.call(20, 21, "cuModuleLoadData", own(6))
    assert host.spent(tmp_path, 1, 21) == {
        (2, "data_loader"): 4,
        (3, "sleep"): 2,
        (4, "allocator"): 2,
        (5, "launching"): 0.5,
        (5, "synchronization"): 2.5,
        (6, "unseen"): 8,
        (6, "compilation"): 1,
    }


def test_the_autograd_thread_is_its_callers_and_any_other_is_its_own(tmp_path):
    host = Host()
    for at in (-2, -1, 0):
        host.launch(at, own(1))
    host.launch(0, own(7), thread=OTHER)
    host.sample(0, 10, "running", own(2))
    host.sample(0, 30, "sleeping", own(8), thread=OTHER)
    host.launch(10.01, own(1), backward(), thread=AUTOGRAD)
    host.sample(10, 19, "blocked", own(3))
    host.sample(10.01, 20, "running", own(4), thread=AUTOGRAD)
    host.launch(20.01, own(1), backward(), thread=AUTOGRAD)
    host.launch(30.01, own(7), thread=OTHER)
    assert host.spent(tmp_path / "a", 0, 20, next_call=5) == {
        (2, "own_python"): 10,
        (1, "launching"): 0.01,
        (4, "own_python"): 9.99,
    }
    assert host.spent(tmp_path / "b", 0, 20, next_call=6) == {(8, "sleep"): 20}


def test_a_compilers_own_thread_is_not_the_main_one_and_waits_for_that(tmp_path):
    host, compiling = Host(), installed("jax/_src/compiler.py", 1, "backend_compile")
    host.launch(0, own(1))
    host.sample(0, 5, "running", own(2), LOADER)
    host.sample(5, 20, "blocked", own(3), compiling)
    for at in (10.01, 10.02, 10.03):
        host.launch(at, own(3), compiling, thread=OTHER)
    expected = {(2, "data_loader"): 5, (3, "compilation"): 5}
    assert host.spent(tmp_path / "a", 0, 10) == expected
    assert host.spent(tmp_path / "b", 0, 10, next_call=1) == expected


@pytest.mark.parametrize("seed", range(4))
def test_any_periods_add_up_whatever_overlaps(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(periods, "BLOCK_ROWS", 7)
    host, draw = Host(), random.Random(seed)
    for _ in range(60):
        at, thread = draw.uniform(0, 900), draw.choice([MAIN, AUTOGRAD, OTHER])
        host.launch(at, own(1), *[backward()] * (thread == AUTOGRAD), thread=thread)
        at, length = draw.uniform(0, 900), draw.expovariate(0.1)
        host.sample(at - 99, at - 99 + length, "running", own(2), thread=thread)
        host.call(at, at + length / 3, "cudaFree", own(3), thread=thread)
    process = view_of(host.open(tmp_path)._stored).process(0)
    start = T0 + np.array([draw.randrange(-400 * MS, 1200 * MS) for _ in range(50)])
    lengths = np.array([draw.choice([0, 1, MS, 500 * MS]) for _ in start])
    calls = np.array([draw.randrange(-1, 120) for _ in start])
    for split in (periods.host_time, periods.gap_time):
        spent = split(process, start, start + lengths, calls)
        assert (spent.ns > 0).all()
        assert np.bincount(spent.period, spent.ns, len(start)).tolist() == lengths.tolist()
        assert State.RUNNING in spent.state


def test_idle_time_gets_a_line_in_the_gaps_in_the_lines_and_under_one_line(tmp_path):
    host = Host()
    host.launch(0, own(1), runs=(0, 1))
    host.sample(0, 8, "running", own(2), LOADER)
    host.sample(8, 10, "collecting", own(2), LOADER)
    host.launch(10.01, own(3), runs=(10.01, 11))
    host.call(11, 11.2, "cudaMalloc", own(4))
    host.launch(11.21, own(5), runs=(11.21, 12))
    host.launch(11.3, own(6), runs=(12.002, 13))
    host.launch(18.01, own(7))
    capture = host.open(tmp_path)
    report = capture.summary(line="train.py:2")

    assert {e["line"]: (e["idle_ns"], e["cause"]) for e in report["idle_lines"]} == {
        2: (9 * MS, "data_loader"),
        3: (10_000, "launching"),
        4: (200_000, "allocator"),
        5: (10_000, "launching"),
        6: (2000, "queued"),
        7: (5_010_000, "unseen"),
    }
    assert sum(each["idle_ns"] for each in report["idle_lines"]) == report["time"][0]["idle_ns"]
    launching = {each["line"]: each["idle_ns"] for each in report["call_sites"]}
    assert launching == {1: 0, 3: 10_000, 5: 10_000, 6: 2000, 7: 5_010_000}
    assert report["line"]["idle"] == [
        {"cause": "data_loader", "ns": 7 * MS},
        {"cause": "garbage_collection", "ns": 2 * MS},
    ]
    loading, unseen = (gap["causes"][0] for gap in report["time"][0]["gaps"][:2])
    assert (loading["cause"], loading["call_site"]["line"]) == ("data_loader", 2)
    assert [unseen[key]["line"] for key in ("previous_call_site", "call_site")] == [6, 7]
    assert capture.host_samples["line"].to_pylist() == [2, 2]

"""The ways to cost less: recording calls from callbacks, a duty cycle, and detaching CUPTI."""

import math
from collections import Counter

import pytest

from scenarios.concurrency import BUSY_THREADS

STEADY = """
start(); launch("k"); more = MORE; began = time.monotonic(); steps = 0
while time.monotonic() < began + 3:
    launch("k", 2); more(); sync(); time.sleep(0.002); steps += 1
say(steps)
"""
STREAMS = STEADY.replace("MORE", "lambda stream=new_stream(): launch('a', 2, stream=stream)")
GRAPHS = STEADY.replace("MORE", "lambda replay=graph('a', 'b'): replay(1)")
BUSY_WITHOUT_GRAPHS = "graph = lambda *names: lambda times: launch('k')" + BUSY_THREADS
DUTY_CYCLE = ["--every", "0.6", "--duration", "0.15"]


def assert_joined(capture, at_the_edges=0):
    """Each kernel has one call, which began before it."""
    rows = capture.host_calls.to_pylist()
    calls = {call["correlation_id"]: call for call in rows}
    assert len(calls) == len(rows)
    kernels = capture.kernels.to_pylist()
    joined = [kernel for kernel in kernels if kernel["correlation_id"] in calls]
    assert len(joined) >= max(len(kernels) - at_the_edges, 1)
    for kernel in joined:
        call = calls[kernel["correlation_id"]]
        assert ("Graph" in call["name"]) == bool(kernel["graph_id"])
        assert -1e5 < kernel["start_ns"] - call["start_ns"] < 4e8


class Costs:
    def test_exclusive_records_the_same_calls_from_every_thread(self, machine):
        program = """
            import threading
            context = start(); launch("k"); graph("a", "b")(2); copy_and_fill(64, 1)
            work = lambda: (use(context), launch("k", 3000), say(threading.get_native_id()))
            threads = [threading.Thread(target=work) for _ in range(4)]
            [thread.start() for thread in threads]; [thread.join() for thread in threads]; sync()
        """
        usual, exclusive = (
            machine.launch(program, *more).whole() for more in ([], ["--exclusive"])
        )
        names = [
            Counter(each.capture.host_calls["name"].to_pylist()) for each in (usual, exclusive)
        ]
        assert names[0] == names[1]
        threads = Counter(exclusive.capture.host_calls["thread"].to_pylist())
        assert [threads[int(thread)] for thread in exclusive.out.split()] == [3000] * 4
        assert exclusive.summary["warnings"] == []
        assert_joined(exclusive.capture)

    @pytest.mark.parametrize("options", ["", "--detach-cupti"])
    @pytest.mark.parametrize("program", [STREAMS, GRAPHS], ids=["streams", "graphs"])
    def test_a_duty_cycle_records_its_windows_and_nothing_between(self, machine, program, options):
        result = machine.launch(program, *DUTY_CYCLE, *options.split()).whole()
        refused = bool(options) and program is GRAPHS
        assert result.warnings.count("stayed attached") == refused
        assert ("uses CUDA graphs" in result.warnings) == refused
        windows = result.process["windows"]
        kernels = result.capture.kernels.to_pylist()
        spans = [(each["start_ns"] - 5e7, (each["end_ns"] or math.inf) + 5e7) for each in windows]
        counts = [sum(start < each["start_ns"] < end for each in kernels) for start, end in spans]
        assert sum(counts) == len(kernels) < 4 * int(result.out) * 0.6
        assert len(counts) >= 4
        assert all(counts[1:-1])
        assert_joined(result.capture, at_the_edges=4 * len(windows))
        for key in ("context", "stream", "graph_id"):
            assert len({kernel[key] for kernel in kernels if kernel["name"] == "a"}) == 1, key

    def test_cupti_stays_attached_while_other_threads_launch(self, machine):
        program = f"{BUSY_WITHOUT_GRAPHS}\ntime.sleep(2.5); finish_threads()"
        options = ["--every", "60", "--duration", "0.2", "--detach-cupti"]
        # A busy machine may run none of those threads during a wait as short as the stand-in's.
        result = machine.launch(program, *options, FAKE_DELAY="cuCtxSynchronize=100")
        assert result.ok().warnings.count("other threads were busy") == 1

    @pytest.mark.parametrize("passes", ["kernel", "kernel,pcsampling", "sass"])
    def test_captures_that_detach_cupti_are_each_exact(self, machine, passes):
        key = "sass_launches" if passes == "sass" else "launches"
        machine.python(f"""
            start()
            for count in range(1, 5):
                launch(f"k{{count}}")
                with gpufl.capture({passes!r}, detach_cupti=True) as capture:
                    launch(f"k{{count}}", count, ms=10)
                summary = capture.result.summary()
                assert summary["complete"], summary["warnings"]
                assert "stayed attached" not in str(summary["warnings"])
                assert {{kernel[{key!r}] for kernel in summary["kernels"]}} == {{count}}
        """).ok()

    def test_a_capture_that_meets_a_graph_leaves_cupti_attached(self, machine):
        result = machine.python("""
            start(); replay = graph("k")
            with gpufl.capture("kernel", OUT, detach_cupti=True):
                replay(1)
            replay(1); sync()
        """)
        assert "uses CUDA graphs" in result.warnings
        assert result.whole().column("launches") == {"k": 1}

    def test_sampling_may_end_with_the_process_while_other_threads_launch(self, machine):
        result = machine.launch(f"{BUSY_THREADS}\ntime.sleep(0.5)", "--pass", "pcsampling").ok()
        assert result.process["end"] == "clean"
        assert result.column("samples")["k"] > 0

"""Each piece of work gets the stack of its own launch, or of the launch that a graph captured."""

from collections import Counter

import gpufl


def callers(capture, table, key="name"):
    """Count a table's rows by `key` and by the innermost function of the test's own program."""
    frames = {frame["frame_id"]: frame for frame in capture.frames.to_pylist()}

    def caller(frame_id):
        while frame_id and not frames[frame_id]["file"].rpartition("/")[2].startswith("program"):
            frame_id = frames[frame_id]["parent_id"]
        return frames[frame_id]["name"] if frame_id else None

    rows = getattr(capture, table).to_pylist()
    return Counter((row[key], caller(row["call_site"])) for row in rows)


GRAPHS = """
def first(stream): launch("a", stream=stream)
def second(stream): launch("a", stream=stream); launch("b", stream=stream)
def build():
    function("a"); function("b"); stream = begin_graph()
    first(stream); second(stream)
    return end_graph(stream)
def run(replay, times): replay(times); sync()
"""
NODES = {("a", "first"): 2, ("a", "second"): 2, ("b", "second"): 2}


class CallSites:
    def test_work_and_waits_from_many_threads_get_their_own_stacks(self, machine):
        result = machine.launch("""
            import threading
            context = start(); function("k0"); function("k1"); function("k2")
            def zero(): launch("k0")
            def one(): launch("k1", via="ex")
            def two(): launch("k2", via="ptsz")
            def work():
                start()
                for _ in range(300): zero(); one(); two()
            threads = [threading.Thread(target=work) for _ in range(4)]
            [each.start() for each in threads]; [each.join() for each in threads]
            def transfer(): copy_and_fill(64, 1)
            def wait(): sync()
            transfer(); wait()
        """).whole()
        capture = result.capture
        kernels = {("k0", "zero"): 1200, ("k1", "one"): 1200, ("k2", "two"): 1200}
        assert callers(capture, "kernels") == kernels
        assert callers(capture, "memcpys", "bytes") == {(64, "transfer"): 2}
        assert callers(capture, "memsets", "bytes") == {(64, "transfer"): 1}
        assert callers(capture, "host_calls")["cuCtxSynchronize", "wait"] == 1
        assert callers(capture, "host_calls")["cuMemAlloc", "transfer"] == 1

    def test_pauses_are_sampled_within_windows_alone_on_threads_that_come_and_go(self, machine):
        program = """
            import threading
            context = start(); function("k")
            def inside(): use(context); launch("k"); time.sleep(0.15); launch("k")
            def outside(): launch("k"); time.sleep(0.02)
            for _ in range(2):
                outside(); call("cuProfilerStart"); launch("k")
                (thread := threading.Thread(target=inside)).start(); thread.join()
                call("cuProfilerStop")
            outside()
        """
        capture = machine.launch(program, "--capture-range", "cuda-profiler-api").whole().capture
        sampled = callers(capture, "host_samples", "thread")
        assert len({thread for thread, function in sampled if function == "inside"}) == 2
        assert "outside" not in {function for _, function in sampled}

    def test_stacks_that_only_samples_saw_leave_the_launches_their_room(self, machine):
        program = """
            start(); launch("k")
            for at in range(12):
                name = f"f{at}" * 1500
                exec(f"def {name}(): time.sleep(0.01)\\n{name}()")
            def last(): launch("last")
            last()
        """
        result = machine.launch(program, "--max-size", "256K").whole()
        assert callers(result.capture, "kernels")["last", "last"] == 1
        assert result.warnings == ""
        # The names would have filled the 32 KiB that the launches' frames have.
        assert 0 < sum(len(name) > 1000 for name in result.capture.frames["name"].to_pylist()) < 4

    def test_the_samplers_thread_ends_with_the_capture(self, machine):
        result = machine.python("""
            def samplers():
                time.sleep(0.05)
                return os.popen(f"cat /proc/{os.getpid()}/task/*/comm").read().count("-sampler")
            start()
            with gpufl.capture(output=OUT):
                launch("k"); say(samplers())
            say(samplers())
        """).whole()
        assert result.out.split() == ["1", "0"]

    def test_stacks_need_no_host_calls_and_can_be_left_out(self, machine):
        program = "def work(): launch('k', 2)\nstart(); work(); sync()"
        without_calls = machine.launch(program, "--no-host-calls").whole()
        assert callers(without_calls.capture, "kernels") == {("k", "work"): 2}
        without_stacks = machine.launch(program, "--no-stacks").whole()
        assert callers(without_stacks.capture, "kernels") == {("k", None): 2}
        assert without_stacks.summary["call_sites"] is None

    def test_a_graph_from_before_the_window_has_the_lines_that_captured_it(self, machine):
        program = GRAPHS + "start(); replay = build(); run(replay, 1); call('cuProfilerStart')\n"
        options = ["--capture-range", "cuda-profiler-api"]
        capture = machine.launch(program + "run(replay, 2)", *options).whole().capture
        assert callers(capture, "kernels") == NODES
        assert callers(capture, "host_calls")["cuGraphLaunch", "run"] == 2

    def test_a_graph_keeps_its_lines_across_captures_and_an_unseen_one_has_its_replays(
        self, machine
    ):
        program = """
start(); unseen = graph("old")
with gpufl.capture(): replay = build()
with gpufl.capture(output=OUT): run(replay, 2); run(unseen, 3)
"""
        capture = machine.python(GRAPHS + program).whole().capture
        assert callers(capture, "kernels") == {**NODES, ("old", "run"): 3}

    def test_an_updated_graph_has_the_lines_of_what_each_replay_ran(self, machine):
        result = machine.launch("""
            def build(): return graph("a")
            def change(): update_graph(replay, "b")
            start(); replay = build(); replay(2); change(); replay(3); sync()
        """).whole()
        assert callers(result.capture, "kernels") == {("a", "build"): 2, ("b", "change"): 3}

    def test_the_newest_work_keeps_its_stack_when_older_parts_are_deleted(self, machine):
        program = "def work(): launch('k', 20_000); sync()\nstart(); work()"
        result = machine.launch(program, "--max-size", "256K", "--keep-last").ok()
        ((key, count),) = callers(gpufl.open(result.path), "kernels").items()
        assert key == ("k", "work")
        assert 0 < count < 20_000

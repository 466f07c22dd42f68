"""The tracing of peer copies starts in the middle of a run. One GPU shows that this is safe."""

PROGRAM = """
import threading
first = start(); own = allocate(1 << 20); replay = graph("old")
def work():
    use(first); stream = new_stream()
    while not done.is_set():
        call("cuMemsetD8Async", own, 0, c_size_t(64), stream); replay(1)
        turns.append(1)
done, turns = threading.Event(), []
(thread := threading.Thread(target=work)).start(); time.sleep(0.1)
second = new_context(); theirs = allocate(1 << 20); use(first)
stream = new_stream(); call("cuStreamBeginCapture_v2", stream, 1)
call("cuMemcpyDtoDAsync_v2", own, theirs, c_size_t(1 << 20), stream)
end_graph(stream)(2)
call("cuMemcpyPeer", own, first, theirs, second, c_size_t(1 << 20))
time.sleep(0.1); done.set(); thread.join(); sync(); say(len(turns))
"""


def test_a_copy_between_contexts_is_traced_beside_a_busy_thread(machine):
    for options in ([], ["--no-stacks"]):
        result = machine.launch(PROGRAM, *options).whole()
        assert sum(each["count"] for each in result.summary["memcpys"]) == 3
        assert result.column("launches") == {"old": int(result.out)}
        assert len(result.capture.memsets) == int(result.out)

"""Work that CUPTI's records misname, merge or leave out."""

import pytest

# As an autotuner does: load a module, run it, and unload it. `run` is a statement about `name`.
TUNE = """
for trial in range(12):
    name = f"try{trial}"
    for _ in range(trial % 3 + 1):
        RUN
    sync(); unload(name)
"""
TRUE_COUNTS = {f"try{trial}": trial % 3 + 1 for trial in range(12)}


def tuning(run="launch(name)"):
    return TUNE.replace("RUN", run)


def is_right_or_says_so(result, counts):
    """Where the true names cannot be known, a capture with a wrong one is never complete."""
    found = result.ok().column("launches")
    says_so = not result.summary["complete"] and "the name of an unloaded one" in result.warnings
    return found == counts or (says_so and sum(found.values()) == sum(counts.values()))


class Names:
    @pytest.mark.parametrize(
        ("run", "options"),
        [
            ("launch(name)", []),
            ("launch(name, via='ex')", ["--no-host-calls"]),
            ("launch(name)", ["--duration", "100"]),
            ("graph(name)(1)", []),
        ],
        ids=["plain", "no-calls", "window", "graph"],
    )
    def test_every_launch_has_its_true_name_after_unloads(self, machine, run, options):
        result = machine.launch("start()" + tuning(run), *options).whole()
        assert result.column("launches") == TRUE_COUNTS

    def test_names_are_true_after_an_unload_between_two_captures(self, machine):
        result = machine.python("""
            start()
            for trial in range(6):
                with gpufl.capture() as capture:
                    launch(f"try{trial}")
                say(*capture.result.kernels["name"].to_pylist())
                unload(f"try{trial}")
        """)
        assert result.ok().out.split() == [f"try{trial}" for trial in range(6)]

    def test_a_nested_graph_is_named_by_its_launch_shape(self, machine):
        program = """
            start()
            for trial in range(6):
                function(name := f"try{trial}")
                launch(name, grid=(trial + 1, 1, 1), stream=(stream := begin_graph()))
                end_graph(stream, nested=True)(2); sync(); unload(name)
        """
        counts = machine.launch(program).whole().column("launches")
        assert counts == {f"try{trial}": 2 for trial in range(6)}

    def test_nested_graphs_that_look_alike_are_never_misnamed_silently(self, machine):
        result = machine.launch("start()" + tuning("graph(name, nested=True)(1)"))
        assert is_right_or_says_so(result, TRUE_COUNTS)

    def test_each_replay_of_an_updated_graph_has_the_name_of_its_time(self, machine):
        result = machine.launch("""
            start(); replay = graph("try0"); replay(1)
            for trial in range(1, 6):
                update_graph(replay, f"try{trial}"); replay(trial + 1); sync()
                unload(f"try{trial - 1}")
        """)
        counts = {f"try{trial}": trial + 1 for trial in range(6)}
        assert is_right_or_says_so(result, counts)
        # Only CUPTI 12 keeps quiet about the nodes that an update changes.
        assert result.summary["complete"] or result.process["cupti_version"].startswith("12")

    def test_a_tool_that_subscribes_is_given_way_and_the_capture_goes_on(self, machine):
        result = machine.python("""
            start(); function("before"); function("after")
            with gpufl.capture(output=OUT):
                launch("before", 2); sync()
                say(subscribe())
                launch("after", 3); sync()
        """).ok()
        assert (result.out, result.column("launches")) == ("0\n", {"before": 2, "after": 3})
        assert "launched from the device is missing unnoticed" in result.warnings
        # Only CUPTI 13.0 is known to lose nothing at that moment.
        whole = result.process["cupti_version"] == "13.0"
        assert result.summary["complete"] == whole
        assert result.capture.host_calls.num_rows == 7 or "calls are missing" in result.warnings

    def test_a_graph_that_is_built_between_captures_is_never_misnamed_silently(self, machine):
        result = machine.python("""
            start()
            with gpufl.capture():
                for trial in range(6):
                    launch(f"try{trial}")
            for trial in range(6):
                unload(f"try{trial}")
            replay = graph(*(f"new{trial}" for trial in range(6)))
            with gpufl.capture(output=OUT):
                replay(3)
        """)
        assert is_right_or_says_so(result, {f"new{trial}": 3 for trial in range(6)})

    def test_a_graph_of_kernels_that_an_earlier_capture_met_is_not_doubted(self, machine):
        result = machine.python("""
            start()
            with gpufl.capture():
                launch("k")
            replay = graph("k")
            with gpufl.capture(output=OUT):
                replay(3)
        """).whole()
        assert result.column("launches") == {"k": 3}

    def test_unloads_beside_another_subscriber_are_never_misnamed_silently(self, machine):
        result = machine.launch("start(); assert subscribe() == 0" + tuning())
        assert is_right_or_says_so(result, TRUE_COUNTS)


class Identities(Names):
    def test_a_batch_of_copies_counts_each_of_them(self, machine):
        result = machine.launch("""
            start(); host, device = pinned_and_device(8 << 20)
            at = lambda base: (c_uint64 * 8)(*(base.value + (n << 20) for n in range(8)))
            in_stream_order = (ctypes.c_int * 8)(1)
            call(
                "cuMemcpyBatchAsync_v2", at(device), at(host), (c_size_t * 8)(*[1000] * 8),
                c_size_t(8), in_stream_order, byref(c_size_t()), c_size_t(1), new_stream(),
            )
            launch("k"); sync()
        """).whole()
        (uploads,) = result.summary["memcpys"]
        assert (uploads["kind"], uploads["count"], uploads["bytes"]) == ("HtoD", 8, 8000)

"""Streams, contexts and graphs."""

import pytest

from scenarios.basics import PASSES, assert_measured


class Concurrency:
    def test_overlapping_streams_keep_their_own_times(self, machine):
        result = machine.launch("""
            start(); function("k")
            for _ in range(3):
                launch("k", ms=200, stream=new_stream())
        """).whole()
        rows = result.capture.kernels.to_pydict()
        assert len(set(rows["stream"])) == 3
        assert max(rows["start_ns"]) < min(rows["end_ns"])

    def test_contexts_may_come_and_go(self, machine):
        program = """
            init()
            for _ in range(3):
                context = new_context()
                launch("k", 2, ms=5); sync()
                destroy(context)
        """
        assert_measured(machine.launch(program, "--pass", "all"), PASSES, "k", 6)

    def test_cooperative_and_cluster_launches_are_measured(self, machine):
        program = """
            start()
            launch("k", ms=5, via="cuLaunchCooperativeKernel"); launch("k", ms=5, via="cluster")
        """
        result = machine.launch(program, "--pass", "all")
        assert_measured(result, PASSES, "k", 2)
        assert 2 in result.capture.kernels["cluster_x"].to_pylist()

    def test_a_graph_built_before_the_capture_gives_a_record_per_node(self, machine):
        result = machine.python("""
            start()
            replay = graph("a", "b", "c")
            replay(1)
            with gpufl.capture("kernel", OUT):
                replay(100)
        """).whole()
        assert result.column("launches") == {"a": 100, "b": 100, "c": 100}

    @pytest.mark.skip_sanitized(reason="too slow there")
    def test_two_million_graph_kernels_lose_none(self, machine):
        result = machine.launch("start(); graph(*['a', 'b'] * 500)(2000); sync()").whole()
        assert result.column("launches") == {"a": 1_000_000, "b": 1_000_000}

    @pytest.mark.parametrize("context", ["start()", "init(); new_context()"])
    def test_leaving_waits_for_a_kernel_on_any_stream(self, machine, context):
        result = machine.python(f"""
            {context}
            with gpufl.capture("kernel", OUT):
                launch("k", ms=2500 if "new" in {context!r} else 300, stream=new_stream())
        """).whole()
        assert result.column("total_ns")["k"] > 290e6

    @pytest.mark.parametrize("passes", PASSES)
    def test_a_capture_may_start_and_end_while_a_graph_is_being_captured(self, machine, passes):
        result = machine.python(f"""
            start(); launch("k"); function("node")
            first = begin_graph()
            launch("node", stream=first)
            with gpufl.capture({passes!r}, OUT):
                launch("node", stream=first)
                older = end_graph(first)
                launch("k", 2, ms=20, stream=new_stream())
                second = begin_graph()
                launch("node", stream=second)
            launch("node", stream=second)
            end_graph(second)(1); older(1); sync()
        """)
        assert_measured(result, [passes], "k", 2)
        assert list(result.column("launches")) == ["k"]

    def test_a_capture_that_ends_inside_a_graph_never_finished_is_closed_at_exit(self, machine):
        result = machine.python("""
            start()
            with gpufl.capture("kernel,pcsampling", OUT):
                launch("k", 2, ms=5)
                launch("k", stream=begin_graph())
        """)
        assert result.ok().column("launches") == {"k": 2}

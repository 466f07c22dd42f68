"""The limits of keeping stacks until their records come, where only the stand-ins can show them."""

from scenarios.call_sites import callers
from support.native_programs import build, marked_stacks


def test_stacks_stay_right_while_correlation_ids_wrap(machine):
    result = machine.launch("""
        def build(): return graph("a")
        def change(): update_graph(replay, "b")
        def one(): launch("k1", 3)
        def two(): launch("k2", 3)
        start(); replay = build(); replay(1); change()
        for skipped in [2**28] * 15 + [2**28 - 250, 2**28]:
            library().fake_skip_calls(skipped)
            for _ in range(8): one(); two(); replay(1)
            sync(); loaded_cupti().cuptiActivityFlushAll(0)
    """).whole()
    assert callers(result.capture, "kernels") == {
        ("a", "build"): 1,
        ("b", "change"): 17 * 8,
        ("k1", "one"): 17 * 24,
        ("k2", "two"): 17 * 24,
    }


def test_a_stack_with_no_room_is_missing_and_not_charged_to_its_callers(machine):
    program = """
        def caller(number):
            exec(f"def f{number}(): launch('k{int(number > 0)}')\\nf{number}()", globals())
        start(); [caller(number) for number in [*range(500), 0]]; sync()
    """
    result = machine.launch(program, "--max-size", "256K").whole()
    counts = callers(result.capture, "kernels")
    assert counts["k0", "caller"] == 2
    assert counts["k1", "caller"] + counts["k1", None] == 499
    assert 0 < counts["k1", None] < 499
    functions = set(result.capture.kernels["function"].to_pylist())
    assert functions == {"call", None}  # Every stack that is there reaches the launch.
    assert "Some work has no stack" in result.warnings


def test_work_after_another_tool_has_subscribed_has_no_stack_and_the_report_says_so(machine):
    program = "def work(name): launch(name); sync()\nstart(); work('a'); subscribe(); work('b')"
    result = machine.launch(program).ok()
    assert callers(result.capture, "kernels") == {("a", "work"): 1, ("b", None): 1}
    assert "work from then on has no stack" in result.warnings


def test_a_refused_launch_lends_its_stack_to_none_after_cupti_was_detached(machine):
    program = """
        def work(): launch("k")
        def refused():
            too_large = function("k"), 1, 1, 1, 2048, 1, 1, 0, None, None, None
            for _ in range(100): library().cuLaunchKernel(*too_large)
        start(); work()
        attached = loaded_cupti().fake_attached
        for _ in range(2):
            while attached(): refused(); time.sleep(0.01)
            while not attached(): time.sleep(0.01)
            time.sleep(0.05); work(); sync()
    """
    options = "--every 0.6 --duration 0.2 --detach-cupti --no-host-calls"
    result = machine.launch(program, *options.split()).whole()
    assert ("k", "work") in set(callers(result.capture, "kernels")) <= {("k", "work"), ("k", None)}


def test_a_launch_does_not_wait_for_a_library_that_is_loading(machine):
    program = build("in_constructor.cpp", machine.folder / "program")
    flags = ["-g", "-shared", "-fPIC", "-DLIBRARY"]
    library = build("in_constructor.cpp", machine.folder / "library.so", *flags)
    result = machine.launch([program, library], "--no-host-calls").whole()
    assert marked_stacks(result) == {"k": ["work"]}


def test_a_fork_after_the_first_launch_leaves_both_processes_whole(machine):
    result = machine.launch("""
        import sys, threading
        context, forking = start(), True
        def work(): launch("k")
        def others():
            use(context)
            while forking: launch("other", 20); time.sleep(0.002)
        work(); function("other"); thread = threading.Thread(target=others); thread.start()
        for _ in range(5):
            if not (child := os.fork()):
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            work()
        forking = False; thread.join(); sync()
    """).whole()
    counts = callers(result.capture, "kernels")
    assert (set(counts), counts["k", "work"]) == ({("k", "work"), ("other", "others")}, 6)


def test_operators_are_refused_without_stacks(machine):
    result = machine.launch("start()", "--ops", "--no-stacks")
    assert result.status != 0
    assert "cannot go with --no-stacks" in result.err

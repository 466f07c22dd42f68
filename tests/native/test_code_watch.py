"""What the kernel pass learns about the program's code, where only the stand-ins can show it."""

import pytest
from scenarios.identities import TRUE_COUNTS, tuning
from support.compiled import compile_cubin
from support.machine import ONE_KERNEL

from gpufl.format.chunks import HELD
from gpufl.format.decoding.chunk_reader import whole_chunks

LAUNCHERS = """
__device__ __noinline__ void start_graph(cudaGraphExec_t graph) { cudaGraphLaunch(graph, 0); }
extern "C" __global__ void through_a_callee(cudaGraphExec_t graph) { start_graph(graph); }
extern "C" __global__ void child(int* out) { *out = 1; }
extern "C" __global__ void parent(int* out) { child<<<1, 1>>>(out); }
"""
TRANSFERS_IN_A_GRAPH = """
    start(); function("k"); function("memcpy128"); host, device = pinned_and_device(64)
    stream = begin_graph()
    launch("k", stream=stream); launch("memcpy128", stream=stream)
    call("cuMemcpyHtoDAsync_v2", device, host, c_size_t(64), stream)
    call("cuMemsetD8Async", device, 0, c_size_t(64), stream)
    end_graph(stream)(3); sync()
"""
MANAGED = "start(); memory = c_void_p(); call('cuMemAllocManaged', byref(memory), c_size_t(64), 1)"
PREFETCH = "call('cuMemPrefetchAsync', memory, c_size_t(64), 0, None)"


@pytest.fixture(scope="module")
def launchers(tmp_path_factory):
    path = tmp_path_factory.mktemp("launchers") / "launchers.cubin"
    path.write_bytes(compile_cubin(LAUNCHERS, "launchers.cu", "-rdc=true"))
    return f"load({str(path)!r}, 'parent', 'child', 'through_a_callee')"


@pytest.mark.parametrize("kernel", ["parent", "through_a_callee"])
def test_a_kernel_that_launches_from_the_device_makes_the_capture_incomplete(
    machine, launchers, kernel
):
    result = machine.launch(f"start(); {launchers}; launch({kernel!r}, 3); sync()").ok()
    assert (result.summary["complete"], result.column("launches")) == (False, {kernel: 3})
    (warning,) = result.summary["warnings"]
    assert f"{kernel} has code that launches kernels or graphs from the device" in warning


def test_the_other_kernels_of_its_module_leave_the_capture_whole(machine, launchers):
    assert machine.launch(f"start(); {launchers}; launch('child'); sync()").whole().warnings == ""


def test_such_a_kernel_is_found_in_a_module_that_is_older_than_the_capture(machine, launchers):
    result = machine.python(f"""
        start(); {launchers}; launch("parent")
        with gpufl.capture(output=OUT):
            launch("child"); time.sleep(0.5); launch("parent")
    """).ok()
    assert "parent has code that launches" in result.warnings


def test_launches_pay_for_callbacks_only_while_those_are_needed(machine):
    ask = "say(loaded_cupti().fake_slows_launches())"
    program = f"{ONE_KERNEL}{ask}; unload('k'); {ask}"
    assert machine.launch(program, "--no-stacks").whole().out.split() == ["0", "1"]
    settle = "while loaded_cupti().fake_slows_launches() > {}: time.sleep(0.02)\n"
    machine.launch(ONE_KERNEL + settle.format(0), "--duration", "0.3").whole()
    machine.python(f"""start()
with gpufl.capture(output=OUT):
    launch("k")
    {settle.format(1)}""").whole()


@pytest.mark.parametrize("options", [[], ["--no-host-calls"]], ids=str)
def test_stale_names_beside_another_subscriber_make_the_capture_incomplete(machine, options):
    result = machine.launch("start(); subscribe()" + tuning(), *options).ok()
    assert result.column("launches") != TRUE_COUNTS
    assert not result.summary["complete"]
    assert "holds CUPTI's subscription" in result.warnings


def test_a_tool_that_links_cupti_is_given_way_too(machine, fakes):
    source, tool = machine.folder / "tool.c", machine.folder / "tool.so"
    source.write_text("""
        int cuptiSubscribe(void**, void (*)(void), void*);
        static void ignore(void) {}
        int join(void) { void* handle; return cuptiSubscribe(&handle, ignore, 0); }
    """)
    folder = fakes / "cupti13"
    link = [f"-L{folder}", "-l:libcupti.so.13", f"-Wl,-z,now,-rpath,{folder}"]
    machine.run(["gcc", "-shared", "-fPIC", source, *link, "-o", tool]).ok()
    program = f"tool = ctypes.CDLL({str(tool)!r})\n{ONE_KERNEL}say(tool.join())"
    assert machine.launch(program).whole().out == "0\n"


def test_the_drivers_own_copy_and_fill_kernels_count_as_copies_of_unknown_size(machine):
    result = machine.launch(TRANSFERS_IN_A_GRAPH, FAKE_TRANSFER_KERNELS=1).whole()
    assert result.column("launches") == {"k": 3, "memcpy128": 3}  # the second is the program's
    (copies,), fills = result.summary["memcpys"], result.summary["memsets"]
    assert (copies["kind"], copies["count"], copies["bytes"]) == ("unknown", 3, None)
    assert (fills["count"], fills["bytes"]) == (3, None)
    assert result.capture.memcpys["bytes"].to_pylist() == [None] * 3


@pytest.mark.parametrize("options", [[], ["--no-host-calls"], ["--exclusive"]], ids=str)
def test_managed_memory_is_noticed_when_it_is_allocated(machine, options):
    result = machine.launch(f"{MANAGED}; launch('k')", *options).whole()
    assert "page migrations are not in the capture" in result.warnings


@pytest.mark.parametrize("use", [PREFETCH, "call('cuMemsetD8_v2', memory, 0, c_size_t(64))"])
def test_older_managed_memory_is_noticed_when_it_is_used(machine, use):
    result = machine.python(f"{MANAGED}\nwith gpufl.capture(output=OUT): {use}; launch('k')")
    assert "page migrations are not in the capture" in result.whole().warnings


def test_a_managed_variable_is_noticed(machine):
    source = '__managed__ int total; extern "C" __global__ void k(int*) { ++total; }'
    (machine.folder / "k.cubin").write_bytes(compile_cubin(source, "k.cu"))
    result = machine.launch("start(); load('k.cubin', 'k'); launch('k')").whole()
    assert "page migrations are not in the capture" in result.warnings


@pytest.mark.parametrize("options", [[], ["--exclusive"]], ids=str)
def test_a_prefetch_is_among_the_host_calls(machine, options):
    result = machine.launch(f"{MANAGED}; {PREFETCH}; launch('k')", *options).whole()
    calls = {each["name"]: (each["kind"], each["count"]) for each in result.summary["host_calls"]}
    assert calls == {
        "cuMemPrefetchAsync": ("copy", 1),
        "cuLaunchKernel": ("launch", 1),
        "cuMemAllocManaged": ("memory", 1),
        "cuModuleLoadData": ("load", 1),
    }


def test_a_hang_is_still_named_by_a_cupti_that_hides_its_pending_records(machine):
    program = "start(); launch('stuck', ms=1500); sync()"
    result = machine.launch(program, "--hang-after", "0.3", FAKE_HIDE_PENDING=1).ok()
    assert [each["name"] for each in result.summary["unfinished"]] == ["stuck"]
    assert "stood still" in result.warnings


def test_a_name_that_only_begins_like_the_drivers_is_the_programs(machine):
    result = machine.python("""
        start(); replay = graph("memset32_rows", "memcpy128x2")
        with gpufl.capture(output=OUT):
            replay(3)
    """).whole()
    assert result.column("launches") == {"memset32_rows": 3, "memcpy128x2": 3}


def test_a_graph_that_is_built_between_windows_has_its_true_name(machine):
    program = """
        start(); graph("g")(1); launch("try0"); sync()
        say("up"); await_file("closed")
        time.sleep(0.3); unload("try0"); replay = graph("try1")
        say("built"); await_file("opened"); replay(3); sync()
    """
    with machine.start(program, "--every", "500", "--duration", "400", "--detach-cupti") as job:
        for command, sign in (("stop", "closed"), ("start", "opened")):
            job.line()
            machine.gpufl(command, job.path).ok()
            (machine.folder / sign).touch()
        assert job.result().whole().column("launches") == {"g": 1, "try0": 1, "try1": 3}


def test_threads_that_end_between_windows_do_not_hold_up_the_next(machine):
    program = """
        import threading
        context = start(); launch("k"); began = time.monotonic()
        def once():
            use(context); launch("k")
        while time.monotonic() < began + 2:
            (thread := threading.Thread(target=once)).start(); thread.join()
    """
    result = machine.launch(program, "--every", "0.3", "--duration", "0.1").whole()
    assert len(result.process["windows"]) >= 3


def test_cupti_12_switches_again_once_the_other_tool_has_left(machine, fakes):
    machine.variables["GPUFL_CUPTI_DIRS"] = str(fakes / "cupti12")
    result = machine.python("""
        start()
        with gpufl.capture(output=OUT, host_calls=False):
            launch("k"); subscribe(); loaded_cupti().cuptiUnsubscribe(c_void_p(1))
        say(loaded_cupti().fake_enabled_kinds())
    """).whole()
    assert result.out == "0\n"


def test_the_copies_of_held_rows_do_not_crowd_out_the_records(machine):
    program = """
        start(); function("long")
        for _ in range(5):
            launch("long", ms=500)
            for shape in range(1, 301):
                launch("k", grid=(shape, 1, 1))
            sync()
    """
    result = machine.launch(program, "--hang-after", "0.1", "--max-size", "1M").whole()
    assert result.column("launches") == {"long": 5, "k": 1500}
    (file,) = result.path.glob("*.gpufl")
    held = sum(len(rows) for table, rows in whole_chunks(file) if table == HELD)
    assert 0 < held <= 2**20 / 16

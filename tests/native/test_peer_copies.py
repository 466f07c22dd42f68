"""Copies between GPUs are traced only once a process can make one, and none is lost."""

import pytest

# `route(device)` returns an address of memory on that GPU, or else on one that cannot be seen.
ROUTES = """
from ctypes import c_int
def place(device, *before):
    return (c_int * 32)(*before, 1, device)
def from_pool(name, *arguments):
    call(name, byref(pool := c_void_p()), *arguments)
    return allocate(64, "cuMemAllocFromPoolAsync", pool, None)
def imported(name):
    call(name, byref(address := c_void_p()), None, 0)
    return address
def context(device):
    start(device); address = allocate(64); use(first)
    return address
virtual = lambda device: allocate(2 << 20, "cuMemCreate", place(device, 1, 0), c_uint64(0))
new_pool = lambda device: from_pool("cuMemPoolCreate", place(device, 1, 0))
its_pool = lambda device: from_pool("cuDeviceGetMemPool", device)
default_pool = lambda device: from_pool("cuMemGetDefaultMemPool", place(device), 1)
ipc = lambda _: imported("cuIpcOpenMemHandle_v2")
shared_handle = lambda _: imported("cuMemImportFromShareableHandle")
shared_pool = lambda _: imported("cuMemPoolImportPointer")
def copy(address, stream=None):
    call("cuMemcpyDtoDAsync_v2", own, address, c_size_t(64), stream)
def traces_peers():
    return loaded_cupti().fake_traces_peer_copies()
"""
BEGIN = "first = start(); own = allocate(64)\n"
PLACED = ["context", "virtual", "new_pool", "its_pool", "default_pool"]
IMPORTED = ["ipc", "shared_handle", "shared_pool"]


def copies(result):
    return {each["kind"]: each["count"] for each in result.summary["memcpys"]}


@pytest.mark.parametrize("options", [[], ["--no-stacks"]])
def test_no_route_to_another_gpu_loses_a_copy(machine, options):
    """Each route has a process, which first uses its own GPU in all the same ways."""
    program = f"""{ROUTES}
for route in ({", ".join(PLACED + IMPORTED)}):
    if os.fork():
        assert os.wait()[1] == 0
        continue
    {BEGIN}
    for own_route in ({", ".join(PLACED)}):
        copy(own_route(0))
    assert not traces_peers()
    copy(route(1)); sync()
    break
"""
    result = machine.launch(program, *options, FAKE_DEVICES=2).whole()
    routes = len(PLACED + IMPORTED)
    assert copies(result) == {"PtoP": routes, "DtoD": routes * len(PLACED)}


@pytest.mark.parametrize("cupti", [130001, 130500])
def test_a_graph_that_copies_between_gpus_is_traced_beside_a_busy_thread(machine, cupti):
    """The stand-in aborts if a fill meets the switch."""
    program = f"""{ROUTES}{BEGIN}
import threading
def fill():
    use(first)
    while not done.is_set():
        call("cuMemsetD8_v2", own, 0, c_size_t(64))
        filling.set()
done, filling = threading.Event(), threading.Event()
(thread := threading.Thread(target=fill)).start(); filling.wait()
theirs = ipc(1); stream = begin_graph(); copy(theirs, stream); end_graph(stream)(3)
done.set(); thread.join(); sync()
"""
    result = machine.launch(program, "--no-stacks", FAKE_CUPTI_VERSION=cupti).whole()
    assert copies(result) == {"PtoP": 3}


def test_memory_from_before_a_capture_or_from_between_windows_counts(machine):
    program = f"""{ROUTES}{BEGIN}
theirs = ipc(1)
with gpufl.capture(output=OUT):
    copy(theirs); sync()
"""
    assert copies(machine.python(program).whole()) == {"PtoP": 1}
    program = f"""{ROUTES}{BEGIN}
theirs = ipc(1); call("cuProfilerStart"); copy(theirs); sync(); call("cuProfilerStop")
"""
    result = machine.launch(program, "--capture-range", "cuda-profiler-api").whole()
    assert copies(result) == {"PtoP": 1}


def test_a_capture_that_begins_before_cuda_waits_too_and_leaves_nothing_on(machine):
    program = f"""{ROUTES}
with gpufl.capture(output=OUT):
    {BEGIN}
    copy(own); say(traces_peers())
    copy(ipc(1)); sync()
say(traces_peers())
"""
    result = machine.python(program).whole()
    assert (result.out, copies(result)) == ("0\n0\n", {"PtoP": 1, "DtoD": 1})


def test_they_are_traced_once_another_tool_has_the_subscription(machine):
    program = f"{ROUTES}{BEGIN}assert subscribe() == 0; copy(ipc(1)); sync()"
    assert copies(machine.launch(program).whole()) == {"PtoP": 1}


def test_a_refusal_to_trace_them_makes_the_capture_incomplete(machine):
    program = f"{ROUTES}{BEGIN}copy(ipc(1)); sync()"
    result = machine.launch(program, FAKE_FAIL="cuptiActivityEnable=999@4").ok()
    assert result.summary["complete"] is False
    assert "The copies between GPUs are missing" in result.warnings

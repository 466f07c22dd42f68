"""Runs PyTorch's operators under capture(ops=True), and prints as JSON what the tests must know.

This PyTorch has no CUDA. So a dispatch mode launches two kernels inside each operator, and tensors
on the meta device let the operators run that only a GPU has.
"""

import concurrent.futures
import ctypes
import json
import os
import sys
import warnings

import host
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import gpufl

warnings.simplefilter("ignore")
aten = torch.ops.aten
has_observer = ctypes.CDLL("libtorch_cpu.so")._ZN2at18hasGlobalCallbacksEv
has_observer.restype = ctypes.c_bool


class Launching(TorchDispatchMode):
    def __init__(self, stream=None):
        super().__init__()
        self.stream = stream

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not self.stream:
            host.sync()  # A wait is not the call's first work.
        else:  # Nor is a node that holds none, such as an empty child graph.
            node, graphs = ctypes.c_void_p(), [ctypes.c_void_p(), ctypes.c_void_p()]
            for graph in graphs:
                host.call("cuGraphCreate", ctypes.byref(graph), 0)
            parent, child = graphs
            host.call("cuGraphAddChildGraphNode", ctypes.byref(node), parent, None, None, child)
        if operator is aten.mm.default and not self.stream:
            host.copy_and_fill(8, 0)  # cuBLAS often begins with a fill.
        host.launch("inside", times=2, ms=0.001, stream=self.stream)
        return operator(*args, **(kwargs or {}))


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=dtype.is_floating_point)


def trained(result):
    result = result[0] if isinstance(result, tuple) else result
    result.backward(torch.empty_like(result))


def attention(backend, causal, *options, keys=48):
    inputs = meta(2, 4, 32, 16), meta(2, 4, keys, 16), meta(2, 4, keys, 16)
    operator = getattr(aten, f"_scaled_dot_product_{backend}_attention")
    trained(operator(*inputs, *options, is_causal=causal))


def backend_call(name, *options, **named):
    inputs = meta(2, 32, 4, 16), meta(2, 48, 4, 16), meta(2, 48, 4, 16)
    trained(getattr(aten, f"_{name}_attention_forward")(*inputs, *options, **named))


fp8, scale = torch.float8_e4m3fn, torch.empty((), device="meta")
COUNTED = {
    "linear": lambda: trained(functional.linear(meta(2, 3, 5), meta(7, 5), meta(7))),
    "bmm": lambda: trained(meta(2, 3, 5) @ meta(2, 5, 7)),
    "baddbmm": lambda: trained(torch.baddbmm(meta(7), meta(2, 3, 5), meta(2, 5, 7))),
    "scaled_mm": lambda: torch._scaled_mm(
        meta(16, 32, dtype=fp8), meta(48, 32, dtype=fp8).t(), scale, scale, out_dtype=torch.half
    ),
    "conv1d": lambda: trained(functional.conv1d(meta(2, 3, 17), meta(5, 3, 4), meta(5), 3, 2)),
    "conv2d": lambda: trained(
        functional.conv2d(meta(2, 3, 17, 19), meta(5, 3, 3, 2), None, (2, 1), (0, 3), (2, 3))
    ),
    "conv3d": lambda: trained(functional.conv3d(meta(2, 3, 7, 8, 9).detach(), meta(4, 3, 2, 3, 4))),
    "transposed": lambda: trained(
        functional.conv_transpose2d(meta(2, 4, 7, 9), meta(4, 3, 3, 2), None, 2, 1, 1)
    ),
    "grouped": lambda: functional.conv2d(meta(2, 6, 8, 8), meta(12, 2, 3, 3), groups=3),
    "flash": lambda: attention("flash", False),
    "efficient": lambda: attention("efficient", False, None, True),
    "cudnn": lambda: attention("cudnn", False, None, True),
    # PyTorch's counter differs on the rest.
    "grouped_backward": lambda: trained(COUNTED["grouped"]()),
    "causal_flash": lambda: attention("flash", True, keys=32),
    "causal_efficient": lambda: attention("efficient", True, None, True, keys=32),
    "causal_cudnn": lambda: attention("cudnn", True, None, True, keys=32),
    "flash_backend": lambda: backend_call("flash", None, None, 32, 48, 0.0, True, False),
    "efficient_backend": lambda: backend_call("efficient", None, None, None, 32, 48, 0.0, 1, True),
    "mv": lambda: torch.mv(meta(3, 5), meta(5)),
    "dot": lambda: torch.dot(meta(5), meta(5)),
    "int_mm": lambda: torch._int_mm(meta(32, 8, dtype=torch.int8), meta(8, 16, dtype=torch.int8)),
}


class Sizeless(torch.Tensor):
    """It notes each question about its sizes."""

    asked = 0

    def __new__(cls):
        return cls._make_wrapper_subclass(cls, (3, 5), dispatch_sizes_strides_policy="sizes")

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        cls.asked += operator is not aten.sin.default
        host.launch("inside")
        return torch.ones(1)


square, sparse = torch.ones(4, 4), torch.eye(4).to_sparse()
nested = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
deep, sizeless = torch.ones((1,) * 60), Sizeless()


def awkward():
    torch.sparse.mm(sparse, square)
    nested.relu()
    torch._foreach_add_([square.clone()] * 300, 0)
    torch.addcmul(deep, deep, deep)
    for step in range(3):
        square.add(step)


def autocast():
    with torch.autocast("cpu", torch.bfloat16):
        torch.mm(square, square)


def failure():
    try:
        square @ torch.empty(3, 3)
    except RuntimeError:
        host.launch("outside")


def scopes():
    """They overlap, and one ends on another thread."""
    first, second = (torch.profiler.record_function(f"my::{name}") for name in "ab")
    fast = torch._C._profiler._RecordFunctionFast("my::fast")
    for scope in (first, second, fast):
        scope.__enter__()
    on_thread(lambda: first.__exit__(None, None, None))
    host.launch("outside")
    for scope in (second, fast):
        scope.__exit__(None, None, None)


def on_thread(work):
    with concurrent.futures.ThreadPoolExecutor(1, initializer=host.use, initargs=[context]) as pool:
        pool.submit(work).result()


def threaded():
    with Launching():
        square.cos()


def forked():
    """Return whether the child still has the observer after it has run an operator."""
    if (child := os.fork()) == 0:
        os._exit(int(square.neg() is not None and has_observer()))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def traced():
    """Return what torch.compile traces with symbolic sizes, and what a torch.profiler sees."""
    graphs = []
    torch._dynamo.reset()
    compiled = torch.compile(
        lambda x: (x @ x.t()).view(-1)[: x.size(0)],
        backend=lambda graph, _: graphs.append(graph.code) or graph,
        dynamic=True,
    )
    results = [compiled(torch.ones(rows, 3)).tolist() for rows in (4, 5, 6)]
    with torch.profiler.profile(record_shapes=True) as profile:
        functional.linear(square, square)
    return graphs, results, [(each.name, each.input_shapes) for each in profile.events()]


def count(case):
    with gpufl.count_flops() as counted:
        case()
    return counted.flops


context = host.start()
host.function("inside")
facts = {"counted": {name: count(case) for name, case in COUNTED.items() if "backend" not in name}}
facts["traced"] = [traced()]
with gpufl.capture():
    facts["observed"] = {"without ops": has_observer()}
with gpufl.capture(output=sys.argv[1], ops=True):
    facts["observed"] |= {"with ops": has_observer(), "in a child": bool(forked())}
    for name, case in (*COUNTED.items(), ("awkward", awkward), ("autocast", autocast)):
        with gpufl.range(name), Launching():
            case()
            case()
    with gpufl.range("outside"):
        failure()
        scopes()
    with gpufl.range("subclass"):
        sizeless.sin()
    with gpufl.range("thread", all_threads=True):
        on_thread(threaded)
    with Launching(stream := host.begin_graph()):
        square @ square @ square
    with gpufl.range("graph"):
        host.end_graph(stream)(times=5)
    facts["traced"].append(traced())
    host.sync()
facts["observed"]["afterwards"] = has_observer()
print(json.dumps(facts | {"sizes asked": Sizeless.asked}))

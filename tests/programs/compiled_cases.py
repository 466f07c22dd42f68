"""Compiles a model twice, with one import of PyTorch: compiled_cases.py CAPTURE.

A child that no launcher watches fills Inductor's cache, and only then enters capture(). The parent
then runs the model from that cache, after its lines have moved. The operators launch a kernel of
their own, so that Inductor needs no compiler and no GPU.
"""

import os
import sys
from pathlib import Path

import host
import torch
import torch._inductor.compile_fx
from torch._dynamo.utils import counters

MODEL = """\
import torch
class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4))
    def forward(self, x):
        return torch.ops.test.scale(x, self.weight)
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(Block(), Block())
        self.head = Block()
    def forward(self, x):
        x = self.layers(x)
        torch._dynamo.graph_break()
        return self.head(x)
"""


@torch.library.custom_op("test::scale", mutates_args=())
def scale(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    host.launch("forward")
    return x * weight


@torch.library.custom_op("test::scale_backward", mutates_args=())
def scale_backward(gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    host.launch("backward")
    return gradient.clone(), gradient.clone()


scale.register_fake(lambda x, weight: torch.empty_like(x))
scale_backward.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))
scale.register_autograd(lambda context, gradient: scale_backward(gradient))


def load(source):
    Path("net.py").write_text(source)
    names = {"__name__": "__main__"}
    exec(compile(source, Path("net.py").absolute(), "exec"), names)
    host.start()
    return torch.compile(names["Net"]())


def step(model):
    model(torch.ones(4)).backward(torch.ones(4))


torch._inductor.config.cpp.vec_isa_ok = False  # Finding out would take a compiler.
if os.fork() == 0:
    for name in list(os.environ):
        if ("GPUFL_" in name or "INJECTION" in name) and "CUPTI" not in name:
            del os.environ[name]
    import gpufl

    model = load(MODEL)
    step(model)
    with gpufl.capture(output=sys.argv[1]):
        step(model)
    os._exit(0)
assert os.wait()[1] == 0
step(load("\n" * 100 + MODEL))
print(counters["aot_autograd"]["autograd_cache_hit"], "hits", flush=True)
os._exit(0)  # Nothing that is left for Python's exit would run.

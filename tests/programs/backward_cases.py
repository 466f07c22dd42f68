"""Backward passes of many kinds: backward_cases.py cpu|cuda.

Record it with `--capture-range cuda-profiler-api`.

A comment that begins with @ names its line for support/backward.py. On the CPU, each operator that
would launch a kernel on a GPU launches one on the stand-ins.
"""

import contextlib
import sys
import threading

import host

DEVICE = sys.argv[1]
if DEVICE == "cpu":  # So gpufl also has to find a PyTorch that comes after CUDA.
    host.start()
    host.call("cuProfilerStart")

import torch  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


class OnStandIns(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if not operator.is_view and "empty" not in operator.__name__:
            host.start()
            host.launch("k")
        return operator(*arguments, **(keywords or {}))


Launching = OnStandIns if DEVICE == "cpu" else contextlib.nullcontext


def leaf():
    return torch.ones(8, 8, device=DEVICE, requires_grad=True)


def plain(x, grad):
    y = x.sin()  # @sin
    y = y @ grad  # @mm
    y.backward(grad)  # @backward
    x.exp().backward(grad)  # @again


def views(x, grad):
    y = x[:4]  # @slice
    y = y[1]  # @select
    y = y.sin()  # @sin
    y.backward(grad[0])  # @backward


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x  # @forward

    @staticmethod
    def backward(context, grad):
        return grad * context.saved_tensors[0]  # @custom


def custom(x, grad):
    y = Square.apply(x)  # @apply
    y.backward(grad)  # @backward


def block(x):
    y = x.sin()  # @sin
    return y.cos()  # @cos


def reentrant(x, grad):
    y = checkpoint(block, x, use_reentrant=True)  # @checkpoint
    y.backward(grad)  # @backward


def not_reentrant(x, grad):
    y = checkpoint(block, x, use_reentrant=False)  # @checkpoint
    y.backward(grad)  # @backward


def twice(x, grad):
    y = x.sin()  # @sin
    (y,) = torch.autograd.grad(y, x, grad, create_graph=True)  # @first
    torch.autograd.grad(y, x, grad)  # @second


def retained(x, grad):
    y = x.sin()  # @sin
    y.backward(grad, retain_graph=True)  # @first
    y.backward(grad)  # @second


def hooks(x, grad):
    def at_the_end():
        grad.neg()  # @callback

    def hook(grad):
        torch.autograd.Variable._execution_engine.queue_callback(at_the_end)
        return grad.neg()  # @hook

    def accumulated(x):
        x.grad.neg()  # @accumulated

    y = x.sin()  # @sin
    y.register_hook(hook)
    x.register_post_accumulate_grad_hook(accumulated)
    y.backward(grad)  # @backward
    grad.neg()  # @after


def single_thread(x, grad):
    y = Square.apply(x)  # @apply
    with torch.autograd.set_multithreading_enabled(False):
        y.backward(grad)  # @backward


def threads(x, grad):
    """Both threads number their nodes from 0, and have ended when those run."""
    made = []

    def one():
        with Launching():
            made.append(x.sin())  # @sin

    def other():
        with Launching():
            made.append(x.cos())  # @cos

    for function in (one, other):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()
    for y in made:
        torch.autograd.grad(y, x, grad)


def failure(x, grad):
    y = x.sin()  # @sin
    y.register_hook(lambda grad: 1 / 0)
    try:
        y.backward(grad)
    except ZeroDivisionError:
        grad.neg()  # @after


def window(x, grad):
    """The window opens during the pass, so neither the nodes nor the call were made in it."""
    host.call("cuProfilerStop")
    y = x.sin()  # @sin
    y.register_hook(lambda grad: host.call("cuProfilerStart"))
    y.backward(grad)  # @backward


def ddp(x, grad):
    torch.distributed.init_process_group(
        "gloo" if DEVICE == "cpu" else "nccl",
        store=torch.distributed.HashStore(),
        rank=0,
        world_size=1,
    )
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8, False, DEVICE))
    y = model(grad)  # @model
    y.backward(grad)  # @backward
    torch.distributed.destroy_process_group()


CASES = [plain, views, custom, reentrant, not_reentrant, twice, retained, hooks, single_thread]
CASES += [threads, failure, window, ddp]

if __name__ == "__main__":
    if DEVICE == "cuda":
        leaf()
        host.call("cuProfilerStart")
    for case in CASES:
        inputs = leaf(), leaf().detach()
        with Launching():
            case(*inputs)

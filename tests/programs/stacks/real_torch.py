"""Runs the cases of modules.py with PyTorch itself, and those that need more of it."""

import modules  # noqa: F401
import torch
from torch import nn
from witness import see

# The hooks run inside the calls of a model that was not written for this test.
layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
encoder = nn.TransformerEncoder(layer, 2)
open_calls = []


def close_call(*_):
    see("encoder", *open_calls)
    open_calls.pop()


for path, module in encoder.named_modules(prefix="TransformerEncoder"):
    module.register_forward_pre_hook(lambda *_, path=path: open_calls.append(path))
    module.register_forward_hook(close_call)
encoder(torch.ones(1, 3, 8))


@torch.compiler.disable
def outside_graph(*paths):
    see("dynamo", *paths)


def backend(graph, inputs):
    def run(*arguments):
        see("dynamo", "OptimizedModule", "OptimizedModule._orig_mod")
        return graph(*arguments)

    return run


class Broken(nn.Module):
    def forward(self, x):
        x = x.sin()
        outside_graph("OptimizedModule", "OptimizedModule._orig_mod")
        return x.cos()


compiled = torch.compile(Broken(), backend=backend)
for _ in range(2):
    compiled(torch.ones(2))

"""A made-up training step with stacks and source, whose times the tests of the flame graph know."""

from support.made_up import write_job
from support.made_up_stacks import backward, installed, launching, line, module, operator

from gpufl.format.file_names import SOURCES
from gpufl.source.frame_files import stored_name

US = 1000
FILE = "/app/train.py"
SOURCE = """\
PASSWORD_FAR_FROM_ANY_WORK = 1

class Net(Module):
    def forward(self, x):
        for layer in self.layers:
            # One
            # Two
            # Three
            x = layer(x)
        return x.softmax(-1)

def norm(parts):
    return parts[0].sum() + norm(parts[1:])

loss = net(batch)
total = norm(parts)
print(loss.item())
"""
NET = [line(FILE, 15, "<module>"), module("Net", "Net")]
NORM = line(FILE, 13, "norm")


def layer(number):
    return [
        *NET,
        line(FILE, 9, "Net.forward"),
        installed("torch/nn/modules/module.py", 1790, "Module._call_impl"),
        module(f"Net.layers.{number}", "Linear"),
        installed("torch/nn/modules/linear.py", 134, "Linear.forward"),
    ]


def keep_source(folder, path, text):
    (folder / SOURCES).mkdir(exist_ok=True)
    content = text.encode(errors="surrogateescape")
    (folder / SOURCES / stored_name(path, content)).write_bytes(content)


def training(folder, ranks=1):
    """Each rank takes 1 ms: 60% in the layers, two thirds of that backward, and 25% in softmax."""
    launches = [
        *(([*layer(n), operator("aten::mm")], "gemm", 100 * US) for n in (0, 1)),
        ([*NET, line(FILE, 10, "Net.forward")], "softmax", 250 * US),
        *(([*layer(n), backward("MmBackward0")], "gemm_back", 200 * US) for n in (1, 0)),
        *(([line(FILE, 16, "<module>"), *[NORM] * depth], "sum", 50 * US) for depth in (1, 2)),
        ([], "lost", 50 * US),
    ]
    syncs = [[line(FILE, 17, "<module>")]]
    write_job(folder, *(launching(*launches, syncs=syncs, rank=rank) for rank in range(ranks)))
    keep_source(folder, FILE, SOURCE)
    return folder

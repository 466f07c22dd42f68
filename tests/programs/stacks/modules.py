"""Launches from inside nn.Modules, with PyTorch or with tiny_torch."""

import threading
from collections import OrderedDict

from torch import nn
from witness import CONTEXT, host, see


class Leaf(nn.Module):
    """Its forward pass is whatever it is given."""

    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, action):
        action()
        return action


class Net(Leaf):
    def generate(self, action):
        action()


class Mixin:
    pass


class Block(Mixin, Leaf):
    def __call__(self, action):
        return super().__call__(action)

    def forward(self, action):
        return super().forward(action)


def through(case, *calls, at=0):
    """Call each (module, path) inside the one before it, and launch in the last."""
    if at == len(calls):
        return see(case, *(path for _, path in calls))
    return calls[at][0](lambda: through(case, *calls, at=at + 1))


def new_net():
    layers = nn.ModuleList([Block(mlp=Leaf()) for _ in range(3)])
    return Net(layers=layers, head=Leaf(), größe=Leaf())


net = new_net()
ROOT, HEAD = (net, "Net"), (net.head, "Net.head")
BLOCK, MLP = (net.layers[2], "Net.layers.2"), (net.layers[2].mlp, "Net.layers.2.mlp")
net.generate(lambda: through("method_as_root", HEAD))
through("paths", ROOT, BLOCK, MLP)
through("paths", ROOT, MLP)
through("paths", ROOT, BLOCK, HEAD)
through("paths", ROOT, (net.größe, "Net.größe"))
through("recursion", ROOT, ROOT, BLOCK, BLOCK)
through("direct_forward", (net.forward, "Net"), (net.head.forward, "Net.head"))

thread = threading.Thread(target=lambda: (host.use(CONTEXT), through("inner_only", BLOCK, MLP)))
thread.start()
thread.join()

paths = iter(["Sequential.0", "Sequential.1"])
nn.Sequential(Leaf(), Leaf())(lambda: see("sequential", "Sequential", next(paths)))

tied = Net(first=Leaf(inner=(shared := Leaf())), second=shared)
tied._modules["nothing"] = None
through("shared", (tied, "Net"), (shared, "Net.first.inner"))

ordered = Net()
ordered.__dict__["_modules"] = OrderedDict((f"m{number}", Leaf()) for number in range(300))
through("ordered_dict", (ordered, "Net"), (ordered.m299, "Net.m299"))

teacher = Block(head=Leaf())
through("several_roots", ROOT, (teacher, "Block"), (teacher.head, "Block.head"), HEAD)

wrapper = Leaf(module=net)
through("wrapper", (wrapper, "Leaf"), (net, "Leaf.module"), (net.head, "Leaf.module.head"))
through("wrapper", (net.head, "Leaf.module.head"))
del wrapper
through("wrapper", HEAD)

net.extra = Leaf()
through("changed", ROOT, (net.extra, "Net.extra"))
net.extra, net.größe = net.größe, net.extra
through("changed", ROOT, (net.extra, "Net.extra"))
removed, net.extra = net.extra, None
through("changed", (removed, "Leaf"))
through("changed", ROOT, (removed, "Leaf"))
net.extra = removed
through("changed", ROOT, (removed, "Net.extra"))
removed.__class__ = Block
through("changed_class", ROOT, (removed, "Net.extra"))
for number in range(60):
    setattr(net.layers[2], f"attribute{number}", number)
    through("resized", ROOT, BLOCK, MLP)

for number in range(40):
    through("throwaway", ROOT, (Leaf(), "Leaf"))
    through("throwaway", (type(f"Loss{number:02}", (Leaf,), {})(), f"Loss{number:02}"))

# Each round's modules take the places of the last one's, under other names. The names are made
# first, since a string is as large as a module and would take those places for good.
addresses = []
for names in [(f"n{number:02}", f"o{number:02}") for number in range(40)]:
    model = Net(**{name: Leaf() for name in names})
    for name, child in model._modules.items():
        addresses.append(id(child))
        through("reused_modules", (model, "Net"), (child, f"Net.{name}"))
    del model, child
assert len(set(addresses)) < len(addresses) / 2


class Module:
    """It has the name of PyTorch's class, as Flax's has."""

    def __call__(self):
        see("other_library")


Module()()

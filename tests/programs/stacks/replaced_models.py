"""Threads run the layers of models that the main thread keeps replacing."""

import ctypes
import sys
import threading

from torch import nn
from witness import CONTEXT, host, witness


class Layer(nn.Module):
    def forward(self, arguments):
        witness.launch(*arguments)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer() for _ in range(8)])

    def forward(self, arguments):
        self.layers[0](arguments)


def serve():
    host.use(CONTEXT)
    for _ in range(int(sys.argv[1])):
        layer(last)
        stray(loose)


# Under PYTHONMALLOC=malloc, this gives each new object its own pages, which freeing it unmaps.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3
for parameter in (M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD):
    ctypes.CDLL(None).mallopt(parameter, 0)
first, last, loose = map(witness.prepare, ("first", "last", "stray"))
layer, stray = Layer(), Layer()
threads = [threading.Thread(target=serve) for _ in range(6)]
for thread in threads:
    thread.start()
while True:
    model = Net()
    model(first)
    layer = model.layers[7]
    layer(last)
    if not any(thread.is_alive() for thread in threads):
        break

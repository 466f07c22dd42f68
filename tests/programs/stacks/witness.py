"""Launches kernels, and writes down what their stacks should be. It runs on any Python."""

import ctypes
import json
import os
import sys

import host

CONTEXT = host.start()


class Witness:
    """It holds all that it needs, so that it still works while Python shuts down."""

    def __init__(self):
        self.file = os.open("expected.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self.write, self.encode, self.get_frame = os.write, json.JSONEncoder().encode, sys._getframe
        self.launch, self.function = host.library().cuLaunchKernel, host.function
        self.duration = ctypes.c_uint64(1000)
        self.arguments = (ctypes.c_void_p * 1)(ctypes.addressof(self.duration))
        self.kernels = {}

    def prepare(self, case):
        if case not in self.kernels:
            self.kernels[case] = self.function(case)
        return self.kernels[case], 1, 1, 1, 1, 1, 1, 0, None, self.arguments, None

    def see(self, case, *modules):
        """Launch the kernel `case`. `modules` are the paths of the modules being called."""
        _, stack = self.launch(*self.prepare(case)), self.stack()
        self.write(self.file, (self.encode([case, stack, modules]) + "\n").encode())

    def stack(self):
        frames, frame = [], self.get_frame(1)
        while frame:
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            frames.append((name, code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return frames[::-1]


witness = Witness()
see = witness.see

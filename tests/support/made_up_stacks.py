"""Made-up stacks, for the `frames` and the `call_site` columns of a made-up process.

    frames = Frames()
    site = frames.site(line("/app/train.py", 9), module("Net.fc", "Linear"), operator("aten::mm"))
    write_job(folder, frames.process(kernels=[{"call_site": site, ...}]))

or, where only the time of each stack matters:

    write_job(folder, launching(([line("/app/train.py", 9)], "gemm", 1000), ...))
"""

from support.made_up import Process

PACKAGES = "/venv/lib/python3.12/site-packages"


def line(file, number, function="f"):
    return {"kind": "python", "name": function, "file": file, "line": number}


def installed(file, number, function="f"):
    return line(f"{PACKAGES}/{file}", number, function)


def module(name, type_name):
    """`name` is the root's class and then the path, such as Net.layers.0."""
    return {"kind": "module", "name": name, "detail": type_name}


def backward(node=""):
    return {"kind": "backward", "name": node}


def operator(name, inputs="", begins_call=True):
    return {"kind": "operator", "name": name, "detail": inputs, "begins_call": int(begins_call)}


class Frames:
    """Interns stacks as the recorder does. `rows` is the table."""

    def __init__(self):
        self.rows, self._ids = [], {}

    def site(self, *stack):
        """Return the `call_site` of a stack, which is given from the outside in."""
        parent = 0
        for frame in stack:
            key = (parent, *sorted(frame.items()))
            if key not in self._ids:
                self._ids[key] = len(self.rows) + 1
                self.rows.append({"frame_id": self._ids[key], "parent_id": parent, **frame})
            parent = self._ids[key]
        return parent

    def process(self, options=(), **fields):
        return Process(frames=self.rows, options={"stacks": True, **dict(options)}, **fields)


def launching(*launches, syncs=(), **fields):
    """Return a process that runs each (stack, kernel, duration) in turn, from the time 1000 on.

    It then synchronizes once from each stack in `syncs`.
    """
    frames, kernels, calls, now = Frames(), [], [], 1000
    for number, (stack, symbol, ns) in enumerate(launches, 1):
        work = {"symbol": symbol, "call_site": frames.site(*stack), "correlation_id": number}
        kernels.append({**work, "start_ns": now, "end_ns": now + ns})
        call = {"name": "cudaLaunchKernel", "correlation_id": number}
        calls.append({**call, "start_ns": now, "end_ns": now + 1})
        now += ns
    for number, stack in enumerate(syncs, len(launches) + 1):
        call = {"name": "cudaStreamSynchronize", "call_site": frames.site(*stack)}
        calls.append({**call, "correlation_id": number, "start_ns": now, "end_ns": now + 1})
        now += 1
    return frames.process(kernels=kernels, host_calls=calls, **fields)

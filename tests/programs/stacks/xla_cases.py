"""Does through NVTX and the driver what XLA does for JAX 0.11, with texts of the same form."""

import ctypes
import os
import sys
import traceback
from ctypes import byref, c_size_t, c_uint64, c_void_p

import host

nvtx = ctypes.CDLL(os.path.abspath("libxla_ranges.so"))
nvtx.register_text.restype = c_void_p
MODEL = "/home/me/a:1 b/módel.py"


def register(text):
    return c_void_p(nvtx.register_text(text.encode()))


def frame(function, line, file=MODEL):
    return f"{file}:{line}:4[{function}]".replace("<", "&lt;").replace(">", "&gt;")


def callers():
    """Return the frames that call the function which is being traced."""
    frames = list(traceback.walk_stack(sys._getframe(2)))[::-1]
    return [frame(own.f_code.co_name, line, own.f_code.co_filename) for own, line in frames]


def tree(*lines):
    """Return the text of a tree of stacks. Each line is a depth, a frame and maybe an operation."""
    return "\n" + "".join(" ".join(("-" * depth, *rest)) + "\n" for depth, *rest in lines)


def chain(*frames):
    return tree(*enumerate(frames, 1))


class Module:
    def __init__(self, name, common=(), from_cache=False):
        if not from_cache:
            nvtx.push_text(f"XlaCompile:#module={name}#".encode())
            nvtx.pop()
        self.title = register(f"XlaModule:#hlo_module={name},program_id=7#")
        register(name)
        if common:
            register("\n" + "".join(f"{each}\n" for each in common))
        self.instructions = {}

    def add(self, name, op_name, stack_id, stacks, called=""):
        named = f"name={op_name}," if op_name else ""
        title = register(f"Thunk:#{named}hlo_op={name},unique_hlo_op_id=3#")
        quoted = "".join(chr(at) if at < 128 else f"\\{at:o}" for at in op_name.encode())
        own = f'op_name="{quoted}" ' * bool(op_name) + f'scheduling_name="{name}"'
        own += f" stack_frame_id={stack_id}" * bool(stack_id)
        hlo = register(f"{name} = f32[8]{{0}} fusion(x), metadata={{{own}}}, backend_config={{}}")
        register(stacks)
        register("\n" + called)
        self.instructions[name] = title, hlo

    def inside(self, name, work, *arguments, **keywords):
        nvtx.push(*self.instructions[name])
        result = work(*arguments, **keywords)
        nvtx.pop()
        return result

    def run(self, *names):
        nvtx.push(self.title, None)
        for name in names or self.instructions:
            self.inside(name, host.launch, name)
        nvtx.pop()

    def build_graph(self, *names):
        """Put each instruction's two kernels into a child graph, as XLA does with cuBLAS's."""
        graph, executable = c_void_p(), c_void_p()
        host.call("cuGraphCreate", byref(graph), 0)
        for name in names:
            self.inside(name, add_child_graph, graph, f"{name}_in_graph", name == names[0])
        host.call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        return executable


def add_child_graph(graph, kernel, nested_twice):
    host.function(kernel)
    host.launch(kernel, 2, stream=(stream := host.begin_graph()))
    host.call("cuStreamEndCapture", stream, byref(child := c_void_p()))
    if nested_twice:
        host.call("cuGraphCreate", byref(outer := c_void_p()), 0)
        host.call("cuGraphAddChildGraphNode", byref(c_void_p()), outer, None, c_size_t(0), child)
        child = outer
    host.call("cuGraphAddChildGraphNode", byref(c_void_p()), graph, None, c_size_t(0), child)


def compile_step(from_cache=False):
    step, loss, scan = frame("step", 30), frame("loss", 20), frame("loss", 21)
    one, other = frame("loss", 22), frame("loss", 23)
    module = Module("jit_step", callers(), from_cache)
    module.add("dot", "jit(step)/jvp(é,#)/dot_general", 1, chain(step, loss))
    module.add("grad", "jit(step)/transpose(jvp())/dot_general", 1, chain(step, loss))
    module.add("transposed", "jit(step)/jvp()/transpose", 1, chain(step, loss))
    module.add("loop", "jit(step)/while", 2, tree((1, step), (2, scan), (3, step), (4, scan)))
    module.add("body", "jit(step)/while/body/mul", 3, chain(step, scan, step, scan, frame("f", 9)))
    both = tree((1, step), (2, one, "dot_general"), (2, other, "tanh"))
    module.add("labelled", "jit(step)/tanh", 4, both, called="x" * 60_000)
    alike = tree((1, step), (2, one, "add"), (2, other, "add"))
    module.add("alike", "jit(step)/add", 5, alike)
    module.add("inner", "jit(step)/add", 5, chain(step, other))
    module.add("ambiguous", "jit(step)/add", 6, alike)
    module.add("unlabelled", "", 0, both)
    module.add("unknown", "", 0, "\n")
    module.add("cut", "jit(step)/tanh", 7, both + "-- /ho\n[truncated]\n")
    return module


def compile_eagerly():
    module = Module("jit_matmul")
    module.add("eager", "jit(matmul)/dot_general", 1, chain(*callers()))
    return module


def launch_without_python(context, title, kernel):
    """Launch from a thread of XLA's own, which has first been in a range with that title."""
    driver = host.library()
    nvtx.launch_on_a_thread(
        driver.cuCtxSetCurrent, context, driver.cuLaunchKernel, host.function(kernel), title
    )

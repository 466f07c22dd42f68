"""Launches from every kind of frame. Its argument is the path of a build of embedder.c."""

import asyncio
import atexit
import ctypes
import gc
import marshal
import sys
import threading

from witness import CONTEXT, host, see, witness


def in_thread(function):
    thread = threading.Thread(target=lambda: (host.use(CONTEXT), function()))
    thread.start()
    return thread


def recurse(case, depth):
    return recurse(case, depth - 1) if depth else see(case)


class Outer:
    class Inner:
        def __init__(self):
            see("methods")

        def __getitem__(self, key):
            see("methods")

        @property
        def value(self):
            return [(lambda: see("methods"))() for _ in range(2)]


# Python specializes calls as they get hot, and some of those add hidden frames.
for _ in range(20):
    Outer.Inner()[Outer.Inner().value]

see("one_line"), see("one_line")


def generate():
    try:
        yield see("generators")
        yield see("generators")
    finally:
        see("generators")


def delegate():
    yield from generate()


list(delegate())
for end in (lambda each: each.close(), lambda each: each.throw(GeneratorExit)):
    next(suspended := delegate())
    try:  # noqa: SIM105
        end(suspended)
    except GeneratorExit:
        pass


async def serve():
    see("asyncio")
    await asyncio.sleep(0)
    see("asyncio")


async def serve_all():
    await asyncio.gather(serve(), serve())


asyncio.run(serve_all())

sys.setswitchinterval(1e-5)
for thread in [
    in_thread(lambda number=number: [recurse(f"threads{number}", depth) for depth in range(30)])
    for number in range(4)
]:
    thread.join()

sys.setrecursionlimit(30_000)
recurse("recursion", 1000)
threading.stack_size(256 << 20)
in_thread(lambda: recurse("far_deeper", 10_000)).join()
threading.stack_size(0)


def run(source, file, as_if_imported=False):
    """Run code that is freed afterwards, and return the address that it had."""
    code = compile(source, file, "exec")
    if as_if_imported:  # The strings and the line table then come without their hashes.
        code = marshal.loads(marshal.dumps(code))
    exec(code, globals())
    return id(code)


for file in ("<string>", "<ipython-input-3-0f>", "café.py", "模型.py", "🔥.py", "caf\udce9.py"):
    run("def größe():\n    def 层(): see('names')\n    层()\ngröße()", file)
run("see('names')", type("Path", (str,), {})("subclass-é.py"))
run(f"if see:\n{' pass' + chr(10) * 5000} see(\n'long_lines'{' ' * 300}\n)\n" * 3, "long.py")

# Each round's code takes the place of the last one's, and differs from it in one thing.
for imported in (False, True):
    rounds = [("pass" + "\n" * (at + 3) + "see('reused_code')", "same.py") for at in range(30)]
    rounds += [("see('reused_code')", f"file{at:02}.py") for at in range(30)]
    rounds += [
        (f"def f{at:02}(): see('reused_code')\nf{at:02}()\ndel f{at:02}", "same.py")
        for at in range(30)
    ]
    # Each file's name is made anew, so that it too can take the place of the last.
    addresses = [run(source, file.encode().decode(), imported) for source, file in rounds]
    assert len(set(addresses)) < len(addresses) / 2

# These hold more text than the cache of code objects keeps.
for _ in range(600):
    run(f"def {'f' * 4000}(): see('evicted')\n{'f' * 4000}()", "d" * 4000)


def trace(frame, event, argument):
    see("tracing")
    return trace


sys.settrace(trace)
(lambda: None)()
sys.settrace(None)


class Finalized:
    def __init__(self, case):
        self.cycle, self.see, self.case = self, see, case
        witness.prepare(case)

    def __del__(self):
        self.see(self.case)


def make_cells(a, b):
    return lambda: (a, b)


# A collection can start inside a frame that has not finished making its cells.
for threshold in range(1, 12):
    gc.collect(0)
    gc.set_threshold(threshold)
    Finalized("finalizers")
    kept = [make_cells(1, 2) for _ in range(4)]
gc.set_threshold(700)

helper = ctypes.CDLL(sys.argv[1])
helper.launch_on_new_thread(CONTEXT, host.function("no_thread_state"))
helper.launch_at_exit(host.function("after_finalizing"))
atexit.register(see, "atexit")
at_shutdown = Finalized("shutdown")
at_shutdown.cycle = None
sys.at_shutdown = at_shutdown
del at_shutdown

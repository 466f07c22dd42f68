"""Launches from every kind of frame. Its argument is the path of a build of embedder.c."""

import asyncio
import atexit
import ctypes
import gc
import itertools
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


def run(source, file):
    """Run code that is freed afterwards, and return the address that it had."""
    code = compile(source, file, "exec")
    exec(code, globals())
    return id(code)


for file in ("<string>", "<ipython-input-3-0f>", "café.py", "模型.py", "🔥.py", "caf\udce9.py"):
    run("def größe():\n    def 层(): see('names')\n    层()\ngröße()", file)
run("see('names')", type("Path", (str,), {})("subclass-é.py"))
run(f"if see:\n{' pass' + chr(10) * 5000} see(\n'long_lines'{' ' * 300}\n)\n" * 3, "long.py")


def run_in_place(copy_with, value, has_hash):
    """Run a copy of some code that has a new object in it, and return the addresses of both."""
    fresh = value[:150] + value[150:]
    if has_hash:  # The compiler's objects have one, and those of an imported file may not.
        hash(fresh)
    code = copy_with(fresh)
    exec(code, globals())
    # From 3.12 Python may keep names for good.
    return id(code), id(fresh) if sys.version_info < (3, 12) else None


# Each round's code takes the place of the last one's, and differs from it in one thing's contents.
# The sizes are unusual and under 512 bytes, so that Python's own allocator reuses those places.
sources = ["x = 0\n" * 30 + "\n" * at + "see('reused_code')" for at in range(5, 15)]
versions = [compile(source, "same.py", "exec") for source in sources]
names = [f"{at:333}" for at in range(10)]
first, is_qualified = versions[0], sys.version_info >= (3, 11)
tables = [code.co_linetable.ljust(440, b"\xf8" if is_qualified else b"\0") for code in versions]
for copy_with, values in (
    (lambda table: first.replace(co_linetable=table), tables),
    (lambda file: first.replace(co_filename=file), names),
    (
        lambda name: (
            first.replace(co_qualname=name) if is_qualified else first.replace(co_name=name)
        ),
        names,
    ),
):
    for has_hash in (False, True):
        # Python's lists of free objects can take the place at first, so it may need many rounds.
        addresses, reuses = None, 0
        for value in itertools.islice(itertools.cycle(values), 500):
            last, addresses = addresses, run_in_place(copy_with, value, has_hash)
            if (reuses := reuses + (addresses == last)) == 5:
                break
        assert reuses == 5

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

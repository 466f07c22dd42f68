"""Reads the stacks of a capture's kernels in a form that tests of torch.compile can compare."""

from gpufl.engine.selection import view_of
from gpufl.engine.stacks.frames import Kind
from gpufl.format.directory import read_directories


def kernel_stacks(path):
    """Return the frames of each kernel's stack, from the outside in, and the kernel's time."""
    # Inductor's pool of compilers starts CUDA too, and launches nothing.
    processes = view_of(read_directories([path])).each_process()
    (process,) = (each for each in processes if len(each.rows["kernels"]))
    tree, sites = process.stacks, process.frames_of("kernels")
    stacks = {site: [tree[at] for at in tree.walk(site)][::-1] for site in set(sites)}
    times = process.durations("kernels", slice(None))
    return [(stacks[site], int(ns)) for site, ns in zip(sites, times, strict=True)]


def words(stack, file):
    """Return a stack's lines in one file, its modules, and the word `backward` if it has that."""
    lines = {Kind.PYTHON: "{0.name}:{0.line}", Kind.MODULE: "{0.name}", Kind.BACKWARD: "backward"}
    shown = (each for each in stack if each.kind != Kind.PYTHON or each.file.endswith(file))
    return " ".join(lines[each.kind].format(each) for each in shown if each.kind in lines)

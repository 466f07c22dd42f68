"""Which framework a job uses and what it already does, so that advice can fit it."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from gpufl.engine.process_view import ProcessView
from gpufl.engine.stacks.frames import Kind
from gpufl.engine.totals import template_totals
from gpufl.importers.converting import TORCH_PROFILER
from gpufl.model.names.families import is_whole_replay
from gpufl.model.owners import Owner, import_path
from gpufl.model.workers import Mergeable


class Trait(enum.Enum):
    PYTORCH = enum.auto()
    JAX = enum.auto()
    CUPY = enum.auto()
    TRITON = enum.auto()  # It launches Triton kernels of its own, or of a library's.
    PYTHON = enum.auto()  # Without this or a framework, it is taken for CUDA C++.
    COMPILED = enum.auto()  # Inductor wrote some of its kernels.
    GRAPHS = enum.auto()  # Graphs replay most of its kernels.
    PINNED = enum.auto()  # Most of the bytes that it uploads come from pinned memory.
    LOADER = enum.auto()  # It reads from PyTorch's DataLoader.
    LOADER_WORKERS = enum.auto()
    PROFILED = enum.auto()  # torch.profiler recorded it, which slows the host.
    PROFILED_PYTHON = enum.auto()  # That profiler also timed every call in Python.
    MEMORY_POOL = enum.auto()  # It allocates with cudaMallocAsync.


# These are matched against `FILE:FUNCTION` of the frames that are not the user's.
_FRAMES = {
    Trait.PYTORCH: r"(?:^|/)torch/(?:nn|autograd|cuda|optim)/",  # JAX jobs use its DataLoader.
    Trait.JAX: r"(?:^|/)jax/_src/",
    Trait.CUPY: r"(?:^|/)cupyx?/(?:_[a-z]+|cuda|scipy)/",
    Trait.TRITON: r"/triton/runtime/jit\.py",
    Trait.LOADER: r"/torch/utils/data/",
    Trait.LOADER_WORKERS: r"/torch/utils/data/dataloader\.py:(?:_MultiProcessing|.*_get_data$)",
}
# Kernels' names tell the framework where there are no stacks, or none of its frames is in them.
_KERNELS = {
    Trait.PYTORCH: r"\b(?:at|c10)::|^_ZN2at|^triton_(?:poi|per|red|tem|for)_",
    Trait.JAX: r"\b(?:xla|stream_executor)::|^(?:loop|input|gemm)_\w*fusion|^wrapped_[a-z_]+$",
    Trait.CUPY: r"^cupyx?_",
    Trait.COMPILED: r"^triton_(?:poi|per|red|spl|tem|for)_",
}
_SEARCHED_CHARACTERS = 120
_EXAMPLE_KERNELS = 20_000


@dataclass
class Job(Mergeable):
    """The traits that any of the processes showed."""

    traits: set[Trait] = field(default_factory=set)

    def __contains__(self, trait: Trait) -> bool:
        return trait in self.traits

    def choose(self, *, pytorch: str, jax: str, other: str, cupy: str | None = None) -> str:
        """Return the words for the job's framework. `other` must suit CUDA C++."""
        if Trait.PYTORCH in self:
            return pytorch
        if Trait.JAX in self:
            return jax
        return cupy if cupy is not None and Trait.CUPY in self else other


_TRAITS: WeakKeyDictionary[ProcessView, frozenset[Trait]] = WeakKeyDictionary()


def job_of(process: ProcessView) -> Job:
    """Return what one process shows. Graphs and pinned memory are judged by its selected work."""
    if process not in _TRAITS:
        _TRAITS[process] = frozenset((*_by_name(process), *_by_work(process)))
    return Job(set(_TRAITS[process]))


def _by_name(process: ProcessView) -> Iterator[Trait]:
    stacks, whole = process.stacks, process.whole
    if (is_python := stacks.kind == Kind.PYTHON).any():
        yield Trait.PYTHON
    if process.file.metadata.imported == TORCH_PROFILER:
        yield Trait.PROFILED
    if stacks.line[stacks.callee > 0].any():
        yield Trait.PROFILED_PYTHON
    at = is_python & (stacks.owner != Owner.USER)
    functions = set(zip(stacks.file[at].tolist(), stacks.name[at].tolist(), strict=True))
    # The folders above site-packages say nothing, though one may well be called torch.
    paths = {file: import_path(stacks.texts[file]) or stacks.texts[file] for file, _ in functions}
    frames = "\n".join(f"/{paths[file]}:{stacks.texts[name]}" for file, name in functions)
    codes = set(process.codes("kernels", "symbol").tolist())
    kernels = "\n".join(whole.names[code][:_SEARCHED_CHARACTERS] for code in codes)
    for text, patterns in ((frames, _FRAMES), (kernels, _KERNELS)):
        yield from (each for each in patterns if re.search(patterns[each], text, re.MULTILINE))
    if process.templates_where("host_calls", "name", re.compile("(?i)allocAsync").search).any():
        yield Trait.MEMORY_POOL


def _by_work(process: ProcessView) -> Iterator[Trait]:
    kernels, copies = process.rows["kernels"], process.rows["memcpys"]
    examples = slice(None, None, len(kernels) // _EXAMPLE_KERNELS + 1)
    selected = process.selected_mask("kernels")[examples]
    templates = kernels.template[examples][selected]
    # A whole replay stands for an unknown number of kernels, so those are weighed by time.
    has_whole = process.templates_where("kernels", "symbol", is_whole_replay).any()
    weights = kernels.duration[examples][selected] if has_whole else np.ones(len(templates))
    if 2 * weights[kernels.shared("graph_id").take(templates) != 0].sum() > weights.sum():
        yield Trait.GRAPHS
    sizes = copies.shared("bytes") * template_totals(process, "memcpys").counts
    pinned, pageable = (
        sizes[process.templates_where("memcpys", "source_memory", kind.__eq__)].sum()
        for kind in ("pinned", "pageable")
    )
    if pinned > pageable:
        yield Trait.PINNED

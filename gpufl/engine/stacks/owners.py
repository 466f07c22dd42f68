"""Whose code a frame is: the user's, an installed library's, or a framework's.

This is judged from the paths in the capture alone, so that a capture reads the same anywhere.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from gpufl.engine.stacks.frames import FrameTree, Kind
from gpufl.model.arrays import Array
from gpufl.source.native import ownership


class Owner(enum.IntEnum):
    """The higher the value, the more a line tells the user."""

    NOBODY = 0  # The frame is not a line of source.
    FRAMEWORK = 1  # This includes the standard library and generated code.
    LIBRARY = 2
    USER = 3


_FRAMEWORKS = re.compile(
    r"(?:torch|functorch|jax|jaxlib|jax_plugins|triton|cupy|cupyx|cupy_backends|numba|numba_cuda"
    r"|cuda|nvidia|nvidia_cutlass_dsl|nvtx|pycuda|warp|tensorflow|numpy)/"
)

# What follows a match is the path that `import` finds.
_INSTALLED = re.compile(
    r""".*(?:^|/)(?:
        (?:site|dist)-packages(?:/[^/]+\.egg)?
      | (?!python\d+t?\.zip)[^/]+\.(?:egg|whl|zip|pex|par)
      | uv/archive-v\d+/[^/]+(?!/lib/python)
      | __pypackages__/[^/]+/lib
      | [^/]+\.runfiles/(?:(?:pip|pypi|py_deps)[^/]*|[^/]*[~+][^/]*)(?!.*/lib/python3)
      | huggingface/modules
      | torch/hub
    )/""",
    re.VERBOSE,
)
_STANDARD = re.compile(r"(?:^|/)lib(?:64)?/(?:python|pypy)\d[\d.]*t?(?:\.zip)?/")
_GENERATED = re.compile(
    r"""^<(?:frozen\ |eval_with_key|attrs\ |cattrs\ |decorator-gen|makefun-gen|@beartype
            |__array_function__|generated\ )
      | (?:^|/)(?:torchinductor_[^/]*/|fx_generated_[^/]*$|__autograph_generated_file)
      | (?:^|/)[a-z2-7]{2}/c[a-z2-7]{51}\.py$  # Inductor's cache, wherever it was put
      | _stage2_bootstrap\.py$  # Bazel's
    """,
    re.VERBOSE,
)
# These files give away a framework that is not in site-packages. A folder's name alone would not,
# since users have folders called torch too.
_CHECKOUT = re.compile(
    r"""(?:.*/)?(?:
        torch/(?=nn/modules/(?:module|linear|conv)\.py|nn/functional\.py|_(?:tensor|ops)\.py
                |autograd/(?:__init__|graph|function)\.py|cuda/(?:__init__|graphs|streams)\.py
                |optim/optimizer\.py|utils/_contextlib\.py|_(?:dynamo|inductor|functorch)/)
      | jax/(?=_src/)
      | triton/(?=runtime/(?:jit|autotuner)\.py|backends/nvidia/|compiler/compiler\.py)
      | cupy/(?=_[a-z]+/|cuda/)
      | numba/(?=cuda/|core/)
      | Lib/(?=(?:threading|contextlib|runpy)\.py)
    )""",
    re.VERBOSE,
)
_SCRIPT = re.compile(r"(.*/)bin/[^/]+(?<!\.py)")

# The functions that dataclasses, Inductor and Triton make with exec().
_MADE_BY_EXEC = re.compile(r"__create_fn__\..*|__init__|launcher|dynamic_func")
_WORKER_START = re.compile(r"/multiprocess(?:ing)?/(?:spawn|forkserver)\.py$")


@lru_cache(maxsize=1 << 14)
def import_path(file: str) -> str | None:
    """Return the path of an installed file from its package on, or None if it is not installed."""
    found = _INSTALLED.match(file) or _STANDARD.search(file)
    return file[found.end() :] if found else None


@lru_cache(maxsize=1 << 14)
def _by_path(file: str) -> tuple[Owner, str | None]:
    """Return the owner that the path alone shows, and the framework's checkout that it is in."""
    if not file or _GENERATED.search(file):
        return Owner.FRAMEWORK, None
    if (inner := import_path(file)) is None:
        checkout = _CHECKOUT.match(file)
        return Owner.USER, checkout and checkout.group()
    is_framework = _FRAMEWORKS.match(inner) or not _INSTALLED.match(file)
    return Owner.FRAMEWORK if is_framework else Owner.LIBRARY, None


def file_owners(files: Iterable[str]) -> dict[str, Owner]:
    """Return the owner of each of one process's files."""
    judged = {file: _by_path(file) for file in files}
    checkouts = tuple({checkout for _, checkout in judged.values() if checkout})
    installed = [file for file, (owner, _) in judged.items() if owner != Owner.USER]

    def is_console_script(file: str) -> bool:
        script = _SCRIPT.fullmatch(file)
        return bool(script and any(each.startswith(f"{script[1]}lib") for each in installed))

    return {
        file: Owner.FRAMEWORK
        if owner == Owner.USER and (file.startswith(checkouts) or is_console_script(file))
        else owner
        for file, (owner, _) in judged.items()
    }


def frame_owners(tree: FrameTree) -> Array:
    """Return each frame's Owner."""
    is_line = np.isin(tree.kind, (Kind.PYTHON, Kind.SOURCE, Kind.COMPILED))
    is_line &= (tree.line > 0) & (tree.file > 0)
    used = np.flatnonzero(np.bincount(tree.file[is_line])).tolist()
    by_text = np.zeros(len(tree.texts), np.int8)
    by_text[used] = list(file_owners(tree.texts[code] for code in used).values())
    owner: Array = by_text.take(tree.file) * is_line
    if (from_string := is_line & tree.where_text(tree.file, "<string>".__eq__)).any():
        _judge_strings(tree, owner, from_string)
    if (is_source := tree.kind == Kind.SOURCE).any():
        _judge_native_source(tree, owner, is_source)
    return owner


def _judge_strings(tree: FrameTree, owner: Array, from_string: Array) -> None:
    """Set the owner of the frames in `<string>`, the file of both `python -c` and any exec()."""
    generated = tree.where_text(tree.name, _MADE_BY_EXEC.fullmatch)
    # multiprocessing starts its workers with `python -c`.
    generated[tree.parent[tree.where_text(tree.file, _WORKER_START.search)]] = True
    caller = tree.innermost((owner != Owner.NOBODY) & ~from_string)
    is_command = (from_string & ~generated & (caller == 0)).any()
    is_users = is_command | (owner.take(caller) == Owner.USER)
    judged = np.where(generated, Owner.FRAMEWORK, np.where(is_users, Owner.USER, Owner.LIBRARY))
    owner[from_string] = judged[from_string]


def _judge_native_source(tree: FrameTree, owner: Array, is_source: Array) -> None:
    """Set the owner of compiled functions. The file of one that has no line is its binary."""
    has_line = is_source & (tree.line > 0)
    bare = is_source & ~has_line & (tree.name > 0)
    owner[bare] = Owner.USER
    owner[bare & tree.where_text(tree.file, ownership.is_installed_object)] = Owner.LIBRARY

    marked = is_source & tree.where_text(tree.detail, ownership.TOOLKIT.__eq__)
    in_library = tree.innermost(marked & tree.where_text(tree.name, ownership.is_library_call)) > 0
    owner[
        marked
        | (is_source & tree.where_text(tree.name, ownership.is_runtime_function))
        | (has_line & tree.where_text(tree.file, ownership.is_runtime_file))
        | (bare & (in_library | tree.where_text(tree.file, ownership.is_runtime_object)))
    ] = Owner.FRAMEWORK
    # Beneath a line of the user's, a function that was compiled without -g is taken for a library.
    below_line = tree.innermost(has_line & (owner == Owner.USER)) > 0
    owner[bare & below_line & (owner == Owner.USER)] = Owner.LIBRARY

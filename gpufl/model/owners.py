"""Whose code a file is: the user's, an installed library's, or a framework's.

This is judged from the paths alone, so that a capture reads the same anywhere.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable
from functools import lru_cache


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

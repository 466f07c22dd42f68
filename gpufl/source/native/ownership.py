"""Tells the compiled code of the toolkit and the system from the user's."""

from __future__ import annotations

import re

from gpufl.source.line_table import is_installed_header

# These are the `detail` of a frame of kind `source`. docs/format.md describes them.
TOOLKIT, UNREAD = "toolkit", "unread"
TIME_FOR_LINES_S = 10  # The lines that addr2line has not found by then are `unread`.

_RUNTIME_OBJECT = re.compile(
    r"""/(?:ld-|lib(?:c|pthread|stdc\+\+|c\+\+|gcc_s|[gi]?omp\d*|tbb|[at]san|python[\d.]+t?|ffi)[-.]
        | lib(?:cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|cutensor|cudss|cufile|nccl|npp
              |nvjpeg|nvinfer|nvshmem|torch|c10)
    )[^/]*$""",
    re.VERBOSE,
)
_INSTALLED_OBJECT = re.compile(r"^(?:/usr)?/(?:lib|lib64|bin)/|/(?:site|dist)-packages/")
_RUNTIME_FILE = re.compile(
    r"""(?:^|/)tmpxft_[^/]*$ | \.cudafe1\.[^/]*$ | (?:^|/)nvcc_internal_[^/]*$
    | /(?:thrust/thrust|cub/cub|libcudacxx/include)/ | /lib(?:stdc|c)\+\+(?:-v3)?/ | /sysdeps/
    | ^/rustc/ | /rustlib/src/ | /\.cargo/(?:registry|git)/""",
    re.VERBOSE,
)
_RUNTIME_FUNCTION = re.compile(
    r"(?:std|__gnu_cxx|thrust|cub|cuda|cutlass|cute)::|_start$|__libc_|_?_?clone3?$|start_thread$"
)
# A static copy of one of NVIDIA's libraries has functions of any name behind these.
_LIBRARY_CALL = re.compile(r"(?:cu(?:blas|dnn|fft|rand|solver|sparse|tensor)|nccl)[A-Z]")


def is_runtime_object(path: str) -> bool:
    return bool(_RUNTIME_OBJECT.search(path))


def is_installed_object(path: str) -> bool:
    return bool(_INSTALLED_OBJECT.search(path))


def is_runtime_file(path: str) -> bool:
    """The headers among these are those that the listings of a kernel's lines pass over too."""
    return bool(_RUNTIME_FILE.search(path)) or is_installed_header(path)


def is_runtime_function(name: str) -> bool:
    return bool(_RUNTIME_FUNCTION.match(name))


def is_library_call(name: str) -> bool:
    return bool(_LIBRARY_CALL.match(name))

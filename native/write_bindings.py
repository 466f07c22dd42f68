"""Usage: write_bindings.py HEADER OUTPUT. The build runs this to make cffi's module for gpufl.h.

Parsing the header at run time would cost every process of gpufl 50 ms.
"""

import sys
from pathlib import Path

import cffi

header = Path(sys.argv[1]).read_text(encoding="utf-8")
ffi = cffi.FFI()
ffi.cdef(header[header.index("/* BEGIN DECLARATIONS") : header.index("/* END DECLARATIONS")])
ffi.set_source("bindings", None)
ffi.emit_python_code(sys.argv[2])

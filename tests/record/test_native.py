"""The bindings repeat parts of the header, and must agree with it."""

import ctypes
import re

from gpufl.record import native

C_TYPES = {
    "void": None,
    "int": ctypes.c_int,
    "uint64_t": ctypes.c_uint64,
    "const char*": ctypes.c_char_p,
    "const char* const*": ctypes.POINTER(ctypes.c_char_p),
}


def test_the_signatures_and_constants_are_those_of_the_header():
    header = native.header_path().read_text()
    for name, signature in native.SIGNATURES.items():
        result, parameters = re.search(rf"^(\w.*) {name}\(([^)]*)\);", header, re.M).groups()
        types = re.findall(r"(\w[^,]*) \w+(?:,|$)", parameters)
        assert signature == (C_TYPES[result], [C_TYPES[each] for each in types])
    for name in ("MAX_INIT_TIMEOUT_MS", "STATE_READY"):
        assert f"#define GPUFL_{name} {getattr(native, name)}\n" in header

import re
import subprocess

import cffi
import pytest

from gpufl.record import native


def inspect(*command):
    return subprocess.check_output([*command, native.library_path()], text=True)


def test_exports_are_exactly_the_functions_of_the_header():
    exported = {line.split()[-1] for line in inspect("nm", "-D", "--defined-only").splitlines()}
    declared = re.findall(
        r"^(?:int|void|uint64_t|const char\*) (\w+)\(", native.header_path().read_text(), re.M
    )
    assert exported == set(declared)
    assert len(exported) <= 40


def test_it_links_neither_cuda_nor_libstdcxx():
    needed = re.findall(r"NEEDED.*\[(?:lib)?([\w+]+)", inspect("readelf", "-d"))
    assert "c" in needed
    assert set(needed) <= {"c", "m", "dl", "pthread", "gcc_s", "ld"}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [(b"_Z1kIiEvPT_", b"void k<int>(int*)"), (b"f", b"f"), (b"_Zbad", b"_Zbad"), (b"", b"")],
)
def test_the_c_api_demangles_only_mangled_names(symbol, name):
    assert cffi.FFI().string(native.library().gpufl_demangle(symbol)) == name


def test_the_kernel_filter_demangles_only_mangled_names(machine):
    # As a mangled type, "f" would read "float".
    program = "start(); [launch(name) for name in ('_Z1kIiEvPT_', 'f', '_Zbad', 'other')]"
    pattern = r"^(void k<int>\(int\*\)|f|_Zbad)$"
    result = machine.launch(program, "--pass", "sass", "--kernel", pattern).whole()
    assert result.column("sass_launches") == {
        "void k<int>(int*)": 1,
        "f": 1,
        "_Zbad": 1,
        "other": 0,
    }


def test_a_c_host_can_capture_through_the_header_alone(machine):
    source, program, path = machine.folder / "host.c", machine.folder / "host", machine.new_path()
    source.write_text("""
        #include <stdio.h>
        #include "gpufl.h"
        int main(int count, char** words) {
          const char* settings[] = {"GPUFL_PASSES=pcsampling", words[count - 1], NULL};
          printf("%d ", gpufl_stop(0));
          printf("%s %d ", gpufl_failure_reason(), gpufl_state());
          printf("%d ", gpufl_start(settings));
          printf("%d %d ", gpufl_failure_reason() == NULL, gpufl_state() == GPUFL_STATE_READY);
          printf("%d ", gpufl_stop(1000));
          printf("%d", gpufl_state());
          return 0;
        }
    """)
    flags = ["-std=c99", "-Wall", "-Werror", "-pedantic", "-I", native.header_path().parent]
    subprocess.run(["gcc", *flags, source, native.library_path(), "-o", program], check=True)
    path.mkdir()
    folders = f"{machine.variables['LD_LIBRARY_PATH']}:{native.library_path().parent}"
    result = machine.run([program, f"GPUFL_OUTPUT={path}"], path, LD_LIBRARY_PATH=folders).ok()
    assert result.out == "0 no_capture 0 1 1 1 1 0"
    assert [(each["mode"], each["end"]) for each in result.summary["processes"]] == [
        ("api", "clean")
    ]

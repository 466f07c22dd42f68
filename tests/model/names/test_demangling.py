import shutil
import sys

import pytest

from gpufl.model.names.demangling import demangle_all

needs_binutils = pytest.mark.skipif(not shutil.which("c++filt"), reason="needs binutils")
TEMPLATED = b"_ZN2at6native6kernelILi4ESt5arrayIPcLm3EEJiiEEEviT0_S3_S4_DpT1_"
TEMPLATED_NAME = (
    "void at::native::kernel<4, std::array<char*, 3ul>, int, int>"
    "(int, std::array<char*, 3ul>, char*, std::array<char*, 3ul>, int, int)"
)


def doubling(times, function=b"1f"):
    """f(A, B<A, A>, B<B<A, A>, B<A, A>>, ...)"""
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    numbers = (f"{digits[n // 36]}{digits[n % 36]}" for n in range(1, times))
    return b"_Z" + function + b"1A1BIS_S_E" + "".join(f"S0_IS{n}_S{n}_E" for n in numbers).encode()


@needs_binutils
def test_symbols_too_long_for_libstdcxx_are_still_demangled():
    name = "k" * 2000
    assert demangle_all([f"_Z2000{name}i".encode(), b"plain"]) == [f"{name}(int)", "plain"]


def test_a_symbol_with_many_references_is_demangled():
    names = demangle_all([TEMPLATED, doubling(2)])
    assert names == [TEMPLATED_NAME, "f(A, B<A, A>, B<B<A, A>, B<A, A> >)"]


@pytest.mark.parametrize("function", [b"1f", b"1100" + b"f" * 1100], ids=["short", "long"])
def test_a_symbol_that_expands_without_end_stays_mangled_and_spares_the_rest(function):
    endless = doubling(60, function)
    names = demangle_all([endless, TEMPLATED])
    assert names == [endless.decode(), TEMPLATED_NAME]


def test_symbols_stay_mangled_where_no_child_can_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    assert demangle_all([TEMPLATED, b"_Z1fi"]) == [TEMPLATED.decode(), "_Z1fi"]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        (b"_Z5saxpyifPfS_", "saxpy(int, float, float*, float*)"),
        (b"_Z1fISt5arrayIPcLm1EEEvT_", "void f<std::array<char*, 1ul> >(std::array<char*, 1ul>)"),
        (b"_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()(int) const"),
        (b"i", "i"),  # A demangler would read this as the type `int`.
        (b"_Zbroken", "_Zbroken"),
        (b"_Z1fi\0more", "_Z1fi\0more"),
        (b"\xff", "\\xff"),
    ],
)
def test_names_are_spelled_as_the_recorder_spells_them(symbol, name):
    assert demangle_all([symbol]) == [name]

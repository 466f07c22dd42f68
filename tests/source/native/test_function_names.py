import pytest

from gpufl.source.native.functions import KernelFunctions, qualified_name


@pytest.mark.parametrize(
    ("demangled", "expected"),
    [
        ("main", "main"),
        ("main._omp_fn.0", "main"),
        ("ns::step(float*, int) [clone .isra.0] [clone .cold]", "ns::step"),
        (
            "(anonymous namespace)::Net::run(std::vector<int, std::allocator<int> >&) const &",
            "Net::run",
        ),
        ("unsigned long ns::sum<float, (Mode)1>(float const*)", "ns::sum"),
        ("std::enable_if<(sizeof (int))==(4), void>::type go<int>(void (*)(int))", "go"),
        ("main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator()"),
        ("Net::run() const::{lambda()#2}::operator()() const", "Net::run::{lambda#2}::operator()"),
        ("Tensor::operator<<(int)", "Tensor::operator<<"),
        ("Tensor::operator[](int)", "Tensor::operator[]"),
        ("Tensor::operator-=(Tensor const&)", "Tensor::operator-="),
        ("Tensor::operator float() const", "Tensor::operator float"),
        ("Net::name[abi:cxx11]()", "Net::name"),
        ("train::step::h0123456789abcdef", "train::step"),
        ("shift<float>", "shift"),
    ],
)
def test_a_function_is_named_by_its_scopes_alone(demangled, expected):
    assert qualified_name(demangled) == expected


def test_a_kernel_is_known_on_the_host_although_its_lambda_is_wrapped_there():
    kernels = KernelFunctions(["void each<main::{lambda(int)#1}>(main::{lambda(int)#1})"])
    wrapper = "__nv_dl_wrapper_t<__nv_dl_tag<int (*)(), &main, 1u>>"
    assert kernels.has_signature(f"void each<{wrapper} >({wrapper})")
    assert not kernels.has_signature(f"void for_all<{wrapper} >({wrapper})")

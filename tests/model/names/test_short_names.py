import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.played.training_step import GELU, SHORT_NAMES, elementwise

from gpufl.model.names.families import family
from gpufl.model.names.short_names import short_names

GEMV = "std::enable_if<!(false), void>::type internal::gemvx::kernel<int, __half, 7>(Params)"


def test_short_names_keep_what_the_kernel_does():
    assert short_names(SHORT_NAMES) == SHORT_NAMES
    assert short_names([GEMV])[GEMV] == "gemvx::kernel<int, __half, 7>"


def test_a_narrow_column_gives_up_the_loop_before_the_operation():
    assert short_names([GELU], 38)[GELU] == "vecto...<GeluCUDAKernelImpl, BFloat16>"
    assert short_names([GELU], 32)[GELU] == "vectorize...<GeluCUDAKernelImpl>"


def test_names_that_collide_show_where_they_differ():
    names = [elementwise("at::native::FillFunctor<float>", width=width) for width in (2, 4)]
    assert list(short_names(names).values()) == [
        "vectorized_elementwise_kernel<FillFunctor, float> [2]",
        "vectorized_elementwise_kernel<FillFunctor, float> [4]",
    ]


PIECES = st.sampled_from([*"f<>(), ", " #1", " #2", " [2]", "a::", "void ", "x" * 30, "2", "..."])


@settings(max_examples=300, deadline=None)
@given(st.sets(st.lists(PIECES, max_size=8).map("".join), max_size=12), st.integers(16, 80))
def test_any_names_stay_distinct_and_within_the_limit(names, limit):
    shorts = short_names(names, limit)
    assert len(set(shorts.values())) == len(names)
    assert all(len(short) <= limit for short in shorts.values())


@pytest.mark.parametrize("piece", ["f<", ")", "(", "a::", "t"])
def test_huge_names_are_cut_and_numbered(piece):
    shorts = short_names([piece * 1_000_000 + end for end in ("a)", "b)")])
    assert len(set(shorts.values())) == 2
    assert max(map(len, shorts.values())) <= 80


def test_families_go_by_the_name():
    assert list(map(family, [*SHORT_NAMES, "my_stencil"])) == [
        *("matmul", "element-wise", "attention", "element-wise", "element-wise", "element-wise"),
        *("matmul", "normalization", "communication", None),
    ]

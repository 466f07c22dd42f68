import pytest

from gpufl.model.names.short_names import tag_of
from gpufl.model.wording import bandwidth, duration, printable, short_names, size


def test_short_names_stay_distinct():
    names = [
        "void at::native::(anonymous namespace)::fill<c10::Half>(void (*)(int))",
        "f(int)",
        "f()",
    ]
    assert list(short_names(names).values()) == [
        "fill<Half>",
        *(f"f #{tag_of(name)[:3]}" for name in names[1:]),
    ]


@pytest.mark.parametrize(
    ("nanoseconds", "text"),
    [(None, "-"), (999, "999 ns"), (1500, "1.50 us"), (999_999, "1.00 ms"), (5e12, "5,000 s")],
)
def test_durations_have_three_digits(nanoseconds, text):
    assert duration(nanoseconds) == text


def test_sizes_are_binary():
    assert size(64 << 20) == "64.0 MiB"


@pytest.mark.parametrize(("rate", "text"), [(3.1e6, "3.10 MB/s"), (1.3402e12, "1,340.2 GB/s")])
def test_a_low_bandwidth_is_not_rounded_to_zero(rate, text):
    assert bandwidth(rate) == text


def test_control_characters_are_shown_and_letters_kept():
    assert printable("é\x1b[2J\n\u202e") == "é\\x1b[2J\\n\\u202e"

"""Rows that are assembled from pieces have the bytes that spelling each row by itself gives."""

import io
import json
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from gpufl.exporters.byte_columns import column_of
from gpufl.exporters.traces import json_text, pieces, protobuf
from gpufl.exporters.traces.pieces import Batch, Choice, Only, Options, Overwrite, write_contents

EDGES = [
    base**power + step
    for base, most in ((10, 19), (2, 63))
    for power in range(most)
    for step in (-1, 0)
]
NUMBERS = st.lists(st.sampled_from(EDGES) | st.integers(0, 2**63 - 1), min_size=1, max_size=6)


def written(*contents):
    write_contents(stream := io.BytesIO(), iter(contents))
    return stream.getvalue()


@settings(deadline=None, max_examples=60, derandomize=True)
@given(NUMBERS, st.sampled_from([1, -1]))
def test_padded_numbers_read_back_exactly(numbers, sign):
    values, count = np.array(numbers), len(numbers)
    row = [b",[", json_text.integers(sign * values), b",", json_text.microseconds(values), b"]"]
    found = json.loads(written(b"[0", Batch(count, row), b"]"), parse_float=Decimal)
    assert found[1:] == [[sign * each, Decimal(each) / 1000] for each in numbers]

    packets = protobuf.message_parts(1, count, protobuf.integer_parts(8, sign * values))
    found = Trace.FromString(written(Batch(count, packets))).packet
    assert [each.timestamp for each in found] == [sign * each % 2**64 for each in numbers]


@pytest.mark.parametrize("rows", [5, 200])
def test_choices_masks_and_blanks_keep_their_places_across_runs(monkeypatch, rows):
    monkeypatch.setattr(pieces, "_RUN_BYTES", 50)
    at, words = np.arange(rows), [b"", b"one", b"a word that is longer than a run" * 2]
    word, number = Choice(column_of(words), at % 3), json_text.integers(1000 + at)
    inner = Only(at % 4 == 0, [b"(", word, number, b")"])
    parts = [Overwrite(b"<"), b"x", word, Only(at % 2 == 0, [number, inner, b"!"]), word, b">"]
    expected = []
    for n in range(rows):
        own = b"(%b%d)" % (words[n % 3], 1000 + n) * (n % 4 == 0)
        even = b"%d%b!" % (1000 + n, own) * (n % 2 == 0)
        expected.append(b"<%b%b%b>" % (words[n % 3], even, words[n % 3]))
    assert written(Batch(rows, parts)) == b"".join(expected)
    assert pieces.sizes_of(parts, rows).tolist() == list(map(len, expected))


def test_an_option_is_made_once_until_too_many_are_held(monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_OPTIONS", 3)
    options, made = Options(), []

    def make(keys):
        made.append(keys.tolist())
        return column_of(b"%d" % key for key in keys)

    for keys in ([5, 1, 5], [1, 9, 2], [9, 0]):
        assert written(Batch(len(keys), [options.choose(np.array(keys), make)])) == b"".join(
            b"%d" % key for key in keys
        )
    assert made == [[1, 5], [2, 9], [0, 9]]


def test_an_error_while_the_contents_are_made_reaches_the_writer():
    def contents():
        yield b"begun"
        raise ValueError("damaged")

    with pytest.raises(ValueError, match="damaged"):
        write_contents(io.BytesIO(), contents())

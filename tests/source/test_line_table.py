import random
import struct

import pytest
from support.compiled import (
    SOURCE,
    capture_of,
    compile_cubin,
    lines_by_kernel,
    listings,
    printed,
    sample,
)

from gpufl.source.cubin import Cubin


def lines_of(stored, name):
    return lines_by_kernel(stored).get(name)


def sample_all(cubin, *symbols):
    code = ((symbol, each[0]) for symbol in symbols for each in printed(cubin)[symbol])
    return [sample(cubin, symbol, offset, 1 + offset % 7) for symbol, offset in code]


@pytest.mark.parametrize(
    ("arch", "options"), [(75, ()), (90, ()), (120, ()), (90, ("-G",)), (90, ("-rdc=true",))]
)
def test_frames_are_those_that_nvdisasm_prints(tmp_path, source_path, arch, options):
    cubin = compile_cubin(SOURCE, source_path, *options, arch=arch)
    stored = capture_of(tmp_path, [cubin], sample_all(cubin, "gather"))
    (listing,) = listings(stored, ["gather"], disassemble=False)
    ours = [[(f["file"], f["line"]) for f in each["frames"]] for each in listing["instructions"]]
    assert ours == [frames for _, _, frames in printed(cubin)["gather"]]
    assert max(map(len, ours)) == (1 if "-G" in options else 2)
    assert sum(each["samples"] for each in lines_of(stored, "gather")) == listing["samples"]


def test_a_line_table_far_longer_than_its_code_is_refused(tmp_path, cubin):
    parsed = Cubin(cubin)
    table, image = parsed.section(parsed.line_section), bytearray(cubin)
    # The last sequence goes on, with a million more rows at its last offset.
    long = table[4:-3] + b"\x01" * 1_000_000 + table[-3:]
    (headers,) = struct.unpack_from("<Q", cubin, 40)
    struct.pack_into(
        "<QQ", image, headers + 64 * parsed.line_section + 24, len(image), 4 + len(long)
    )
    image = bytes(image + struct.pack("<I", len(long)) + long)
    samples, cautions = [sample(image, name, 0, 1) for name in ("gather", "divide")], []
    lines_by_kernel(capture_of(tmp_path, [image], samples), cautions)
    assert "too long for its code" in cautions[0]


def test_no_damage_to_a_cubin_raises_or_loses_a_sample(tmp_path, cubin):
    chance, parsed = random.Random(1), Cubin(cubin)
    table = parsed.section(parsed.line_section)
    (headers,) = struct.unpack_from("<Q", cubin, 40)
    regions = [(4, 64), (64, cubin.index(table)), (headers, len(cubin))]
    regions += [(cubin.index(table), cubin.index(table) + len(table))] * 2
    damaged = set()
    while len(damaged) < 400:
        image = bytearray(cubin)
        for _ in range(chance.choice([1, 3, 10])):
            value = chance.choice([0, 0x80, 0xFF, chance.randrange(256)])
            image[chance.randrange(*chance.choice(regions))] = value
        damaged.add(bytes(image))
    places = [("gather", 0x50), ("gather", 0x140), ("divide", 0x400)]
    samples = [sample(image, *place, 1) for image in damaged for place in places]
    stored = capture_of(tmp_path, damaged, samples)
    cautions = []
    assert 0 < sum(each["samples"] for each in lines_by_kernel(stored, cautions)["gather"]) < 800
    assert cautions
    assert sum(each["samples"] for each in listings(stored, ["gather", "divide"], False)) == 1200

import tracemalloc

import pytest
import zstandard

from gpufl.errors import CaptureFormatError
from gpufl.format.cubins import MAX_CUBIN_BYTES, StoredCubins, cubin_name

CRC = 0x0FE19DFF
IMAGE = b".text.a\0" + bytes(range(256)) * 20


def shelf(folder, *images, compressed=False):
    (folder / "cubins").mkdir()
    for image in images:
        name = cubin_name(CRC, image) + ".zst" * compressed
        (folder / "cubins" / name).write_bytes(zstandard.compress(image) if compressed else image)
    return StoredCubins([folder])


@pytest.mark.parametrize("compressed", [False, True])
def test_cubins_with_one_checksum_are_told_apart_by_symbol_or_refused(tmp_path, compressed):
    images = b".text.a\0", b".text.ab\0 first", b".text.ab\0 second"
    cubins = shelf(tmp_path, *images, compressed=compressed)
    assert cubins.find(CRC | 7 << 32, "a") == b".text.a\0"
    assert (cubins.find(CRC, "b"), cubins.find(1, "a")) == (None, None)
    with pytest.raises(CaptureFormatError, match="cannot be told apart"):
        cubins.find(CRC, "ab")


def test_a_cubin_that_is_there_in_both_forms_counts_once(tmp_path):
    shelf(tmp_path, IMAGE, compressed=True)
    (tmp_path / "cubins" / cubin_name(CRC, IMAGE)).write_bytes(IMAGE)
    assert StoredCubins([tmp_path]).find(CRC, "a") == IMAGE


def test_a_changed_cubin_is_refused(tmp_path):
    cubins = shelf(tmp_path, IMAGE)
    next(tmp_path.glob("cubins/*")).write_bytes(IMAGE + b"!")
    with pytest.raises(CaptureFormatError, match="is damaged"):
        cubins.find(CRC, "a")


def test_a_damaged_frame_is_refused_unless_it_still_gives_the_cubin(tmp_path):
    cubins = shelf(tmp_path, IMAGE, compressed=True)
    frame = (file := next(tmp_path.glob("cubins/*"))).read_bytes()
    places, refusals = range(len(frame)), []
    cut = [frame[:at] for at in places]
    changed = [frame[:at] + bytes([frame[at] ^ 0xFF]) + frame[at + 1 :] for at in places]
    for content in (*cut, *changed, zstandard.compress(IMAGE + b"!")):
        file.write_bytes(content)
        try:
            assert cubins.find(CRC, "a") == IMAGE
        except CaptureFormatError as error:
            refusals.append(str(error))
    assert len(refusals) > len(cut)
    assert all(f"{file.name} is damaged" in each for each in refusals)


@pytest.mark.parametrize("states_size", [True, False])
def test_a_frame_that_would_grow_past_the_limit_is_not_unpacked(tmp_path, states_size):
    cubins, size = shelf(tmp_path, IMAGE, compressed=True), MAX_CUBIN_BYTES + (1 << 20)
    stream = zstandard.ZstdCompressor(1).compressobj(size if states_size else -1)
    pieces = [stream.compress(bytes(1 << 20)) for _ in range(size >> 20)]
    next(tmp_path.glob("cubins/*")).write_bytes(b"".join(pieces) + stream.flush())
    tracemalloc.start()
    with pytest.raises(CaptureFormatError, match="over 512 MiB" if states_size else "is damaged"):
        cubins.find(CRC, "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20

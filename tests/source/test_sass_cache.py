import os
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpufl.source import sass_cache
from gpufl.source.nvdisasm import Instruction
from gpufl.source.sass_cache import SassCache

CODE = [Instruction("EXIT", None), Instruction("BRA `(.L_x_0)", ".L_x_0")]
DIGEST = "a" * 64


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[:-2],
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: zlib.compress(b"7"),
        lambda data: zlib.compress(zlib.decompress(data).replace(b"aaa", b"bbb")),
    ],
)
def test_a_corrupt_cache_entry_is_a_miss_and_is_replaced(cache, spoil):
    SassCache([]).put(DIGEST, 1, CODE)
    (entry,) = cache.iterdir()
    entry.write_bytes(spoil(entry.read_bytes()))
    assert SassCache([]).get(DIGEST, 1) is None
    SassCache([]).put(DIGEST, 1, CODE)
    assert SassCache([]).get(DIGEST, 1) == CODE


@pytest.mark.usefixtures("cache")
def test_readers_never_see_half_an_entry():
    code = [Instruction(f"MOV R0, {number:#x}", None) for number in range(3000)]
    SassCache([]).put(DIGEST, 1, code)

    def rewrite_and_read(_):
        SassCache([]).put(DIGEST, 1, code)
        return SassCache([]).get(DIGEST, 1) == code

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(rewrite_and_read, range(40)))


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(sass_cache, "MAX_CACHE_BYTES", 2 * 4096)
    kept = SassCache([])
    for section in range(3):
        kept.put(DIGEST, section, CODE)
        os.utime(next(cache.glob(f"*-{section}.*")), (section, section))
    (cache / "notes.v1").write_text("not an entry")
    kept.get(DIGEST, 0)
    kept.trim()
    assert [kept.get(DIGEST, section) for section in range(3)] == [CODE, None, CODE]
    assert (cache / "notes.v1").exists()


def test_a_cache_inside_a_capture_or_open_to_others_is_not_used(cache, tmp_path):
    SassCache([]).put(DIGEST, 1, CODE)
    assert SassCache([tmp_path / "other"]).get(DIGEST, 1) == CODE
    assert SassCache([tmp_path]).get(DIGEST, 1) is None
    cache.chmod(0o777)
    assert SassCache([]).get(DIGEST, 1) is None

import pytest
from format.handmade import encode, gaps, kernel, part, process, report, row, write, write_capture

from gpufl.format import directory, file_reader
from gpufl.format.arrow_tables import ArrowTables
from gpufl.format.chunks import NOTE, STRING
from gpufl.format.directory import read_directories

TOTALS = (NOTE, {"note": "parts", "count": 12, "records": 24})


@pytest.fixture
def kept(tmp_path):
    """Parts 8 to 11 of 12, each with a kernel and a fill."""
    for index in range(8, 12):
        rows = kernel(index), row("memsets", start_ns=1, end_ns=2)
        write(tmp_path / f"a.gpufl.{index}", part(index, 2 * index, *rows))
    return write_capture(tmp_path, process(TOTALS, parts=True))


def starts(stored):
    return ArrowTables(stored).table("kernels")["start_ns"].to_pylist()


def test_parts_merge_in_numeric_order_and_the_deleted_rows_are_counted(kept):
    stored = read_directories([kept])
    assert (starts(stored), stored.files[0].discarded) == ([8, 9, 10, 11], 16)
    assert (stored.unreadable, stored.files[0].unreadable_bytes) == ([], 0)


@pytest.mark.parametrize(
    ("lost", "sign"),
    [([9], "part 9 is missing"), ([11], "22 of 24 rows"), (range(8, 12), "0 of 24 rows")],
)
def test_a_missing_part_is_reported_and_the_others_are_kept(kept, lost, sign):
    for index in lost:
        (kept / f"a.gpufl.{index}").unlink()
    assert sign in gaps(kept)
    assert starts(read_directories([kept])) == [n for n in range(8, 12) if n not in lost]


def test_a_torn_part_keeps_its_whole_chunks(kept):
    (kept / "a.gpufl.9").write_bytes((kept / "a.gpufl.9").read_bytes()[:-3])
    assert "a.gpufl.9 is torn" in gaps(kept)
    assert starts(read_directories([kept])) == [8, 9, 10, 11]


def test_a_part_cut_between_chunks_is_noticed(kept):
    write(kept / "a.gpufl.9", part(9, 18, kernel(9)))
    assert "before its part 10 do not add up" in gaps(kept)


@pytest.mark.parametrize("other", [part(8, 16, kernel(), file="999"), part(7, 16, kernel())])
def test_a_part_of_another_file_or_number_is_left_out(kept, other):
    write(kept / "a.gpufl.8", other)
    assert "not the part that its name says" in gaps(kept)
    assert starts(read_directories([kept])) == [9, 10, 11]


def test_a_closed_file_must_count_its_parts(kept):
    assert "how many parts" in gaps(write_capture(kept, process(parts=True)))


def test_parts_without_their_main_file_are_reported(kept):
    (kept / "a.gpufl").unlink()
    assert "its parts cannot be read" in gaps(kept)


def test_numbered_files_beside_a_file_without_parts_are_ignored(kept):
    summary = report(write_capture(kept, process(kernel())))
    assert (summary["complete"], summary["kernels"][0]["launches"]) == (True, 1)


def test_the_oldest_part_may_vanish_after_the_listing(kept, monkeypatch):
    names = directory.list_names(kept)
    monkeypatch.setattr(directory, "list_names", lambda path: names)
    (kept / "a.gpufl.8").unlink()
    stored = read_directories([kept])
    assert (starts(stored), stored.files[0].discarded, stored.unreadable) == ([9, 10, 11], 18, [])


def test_a_string_that_arrives_while_the_parts_are_read_is_found(tmp_path, monkeypatch):
    running = process(parts=True)[:-1]
    write_capture(tmp_path, running)
    write(tmp_path / "a.gpufl.0", part(0, 0, kernel(symbol=1)))
    open_regular = file_reader.open_regular

    def open_after_a_flush(path):
        if path.name == "a.gpufl.0":
            (tmp_path / "a.gpufl").write_bytes(encode([*running, (STRING, b"late")]))
        return open_regular(path)

    monkeypatch.setattr(file_reader, "open_regular", open_after_a_flush)
    stored = read_directories([tmp_path])
    assert (ArrowTables(stored).table("kernels")["name"].to_pylist(), stored.unreadable) == (
        ["late"],
        [],
    )

import stat

import msgspec
import numpy as np
import pytest

import gpufl
from gpufl.format.arrow_tables import ArrowTables
from gpufl.format.directory import read_directories
from gpufl.format.manifest import Event, Launcher, RunRecord, TelemetryStatus
from gpufl.format.writing import manifest
from gpufl.format.writing.capture import CaptureWriter, table_layout
from gpufl.model.columns import TABLES, TEXT
from gpufl.model.process import Caution, Hang, HangEnded, ProcessMetadata, Readiness

KERNEL = {"symbol": "k", "start_ns": [10], "end_ns": [20]}


def metadata(**fields):
    usual = {"pid": 7, "run": 0, "passes": ["kernel"], "options": {}, "environment": {}}
    return ProcessMetadata(**{**usual, "readiness": Readiness("ready"), **fields})


def written(folder, table, columns, layouts=None, template=None):
    with CaptureWriter(folder) as capture, capture.add_process(metadata(), layouts) as process:
        process.write(table, columns, template)
    return ArrowTables(read_directories([folder])).table(table)


@pytest.mark.parametrize("table", TABLES)
def test_every_column_of_every_table_reads_as_it_was_written(tmp_path, table):
    columns = {
        name: [f"{name} {row}" if column.type == TEXT else 1000 * row + at for row in (1, 2, 1)]
        for at, (name, column) in enumerate(TABLES[table].items())
    }
    assert written(tmp_path, table, columns).select(list(columns)).to_pydict() == columns


def test_repeating_columns_may_be_given_once_for_each_template(tmp_path):
    columns = {"symbol": ["a", "b"], "grid_x": 4, "start_ns": [1, 2, 3], "end_ns": [5, 6, 7]}
    kernels = written(tmp_path, "kernels", columns, template=np.array([1, 0, 1]))
    assert kernels.select(["name", "grid_x", "end_ns"]).to_pydict() == {
        "name": ["b", "a", "b"],
        "grid_x": [4, 4, 4],
        "end_ns": [5, 6, 7],
    }


def test_a_column_that_the_layout_lacks_is_null(tmp_path):
    layouts = {"kernels": table_layout("kernels", without=["registers"])}
    (kernel,) = written(tmp_path, "kernels", KERNEL, layouts).to_pylist()
    assert (kernel["registers"], kernel["grid_x"]) == (None, 0)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"grid_x": 2**32}, "grid_x does not fit"),
        ({"grid_x": np.array([-1])}, "grid_x does not fit"),
        ({"grid": 1}, "no column grid"),
        ({"symbol": "k" * (5 << 20)}, "over 4 MiB"),
    ],
    ids=["large", "negative", "unknown", "long"],
)
def test_what_cannot_be_stored_is_refused_and_leaves_no_whole_capture(tmp_path, columns, cause):
    with pytest.raises(ValueError, match=cause):
        written(tmp_path, "kernels", {**KERNEL, **columns})
    summary = gpufl.open(tmp_path).summary()
    assert (summary["complete"], summary["processes"][0]["end"]) == (False, "unfinished")


def test_metadata_reads_as_it_was_written_with_the_notes_that_came_late(tmp_path):
    given = metadata(host="a", hang=Hang(5), hang_ended=HangEnded(True), options={"kernel": "k"})
    with CaptureWriter(tmp_path) as capture, capture.add_process(given) as process:
        process.metadata.cautions += [Caution("first"), Caution("second")]
        capture.add_cubin(1, b"code")
    stored = read_directories([tmp_path])
    assert ([file.metadata for file in stored.files], stored.cubin(1)) == ([given], b"code")
    files = (each for each in tmp_path.rglob("*") if each.is_file())
    assert {stat.S_IMODE(each.stat().st_mode) for each in files} == {0o600}


def test_ranks_on_different_hosts_may_have_one_pid(tmp_path):
    with CaptureWriter(tmp_path, ["app", "--token=hunter2"]) as capture:
        for rank, host in enumerate("abc"):
            with capture.add_process(metadata(host=host, environment={"RANK": str(rank)})) as file:
                file.write("kernels", KERNEL)
    summary = gpufl.open(tmp_path).summary()
    assert (summary["complete"], summary["kernels"][0]["launches"]) == (True, 3)
    assert "hunter2" not in (tmp_path / "manifest.json").read_text()


@pytest.mark.parametrize(
    ("written_as", "read_as"),
    [
        (manifest.EventJson, Event),
        (manifest.TelemetryJson, TelemetryStatus),
        (manifest.RunJson, RunRecord),
        (manifest.ManifestJson, Launcher),
    ],
)
def test_each_key_that_is_read_from_a_manifest_can_be_written(written_as, read_as):
    read = {field.encode_name for field in msgspec.structs.fields(read_as)}
    assert read <= written_as.__annotations__.keys()

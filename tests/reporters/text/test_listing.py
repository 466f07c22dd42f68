import io
import re

import pytest
from rich.cells import cell_len
from support.compiled import (
    SOURCE,
    capture_of,
    compile_cubin,
    executions,
    listings,
    offset_of,
    sample,
)
from support.made_up import Process, write_job

import gpufl
from gpufl.reporters.text.listing import write_listings

pytestmark = pytest.mark.usefixtures("beside_sources")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def text_of(stored, top=20, stream=None, names=("gather", "divide")):
    stream = stream or io.StringIO()
    write_listings(listings(stored, names), stream, top, str)
    return stream.getvalue()


def test_the_hottest_line_and_the_load_it_waits_for_come_first(stored):
    lines = [" ".join(line.split()) for line in text_of(stored).splitlines()]
    at = lines.index("Hottest lines")
    assert lines[at + 1 : at + 3] == [
        "Share Samples Stall Executed Threads #",
        "75.0% 750 long_scoreboard 40 32.0 1 gather.cu:11 v = v * 2.5f;",
    ]
    assert re.fullmatch(r"waits for LDG.E at \w{4} \(gather.cu:2\)", lines[at + 3])
    assert "inlined at gather.cu:10" in lines
    assert "75.0% 750 long_scoreboard 40 32.0 11 v = v * 2.5f;" in lines
    assert any(re.match(r"20.0% 200 mio_throttle 123,456 8.0 \w{4} MUFU.SIN", e) for e in lines)


def test_cold_instructions_are_summed_up_unless_top_is_0(stored):
    (listing,) = listings(stored, ["gather"])
    short, whole = text_of(stored, top=1), text_of(stored, top=0)
    assert re.search(r"\.\.\.  \d+ instructions, 20.0%", short)
    assert "MUFU" not in short
    assert all(each["sass"] in whole for each in listing["instructions"])
    assert "instructions," not in whole


def test_top_limits_the_kernels_and_says_so(tmp_path, cubin):
    stored = capture_of(tmp_path, [cubin], [sample(cubin, k, 0, 1) for k in ("gather", "divide")])
    assert "Kernel divide" in text_of(stored)
    assert "too few" in text_of(stored)
    assert "Kernel divide" not in text_of(stored, top=1)
    assert "and 1 more kernel" in text_of(stored, top=1)


@pytest.fixture(scope="module")
def unwieldy(tmp_path_factory, cubin):
    folder = tmp_path_factory.mktemp("unwieldy")
    source = SOURCE.replace("2.5f;", "2.5f;\t// \x1b[2J [bold] " + "漢" * 50)
    source = source.replace("spin(v, n);", "spin(v, n); //" + " word" * 60)
    path = folder / f"{'long' * 30}.cu"
    path.write_text(source)
    image, offset = compile_cubin(source, path), offset_of(cubin, "gather", r"FMUL.*2\.5")
    samples = [sample(image, "gather", offset, 10**12, "long_scoreboard")]
    counts = executions(image, "gather", offset, 10**15, 10**16)
    return capture_of(folder / "capture", [image], samples, counts)


@pytest.mark.parametrize("columns", [64, 80, 132])
@pytest.mark.parametrize("top", [0, 20])
def test_any_source_fits_the_terminal_and_cannot_drive_it(unwieldy, monkeypatch, columns, top):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TERM", "xterm")
    text = re.sub(r"\x1b\[[\d;]*m", "", text_of(unwieldy, top, Terminal()))
    assert max(map(cell_len, text.splitlines())) <= columns
    assert "\x1b" not in text
    assert "\\x1b[2J" in text
    assert (text.count("word") >= 60) == (not top)


def test_counts_alone_rank_by_executions_and_show_no_samples(tmp_path, cubin):
    counts = [*executions(cubin, "gather", 0, 1, 32), *executions(cubin, "gather", 16, 3, 12)]
    text = text_of(capture_of(tmp_path, [cubin], counts=counts))
    assert re.search(r"#\n75.0% +3 +4.0 +1 +gather.cu:10", text)
    assert "Samples" not in text


def test_a_kernel_that_the_user_does_not_compile_gets_no_advice_on_compiling(tmp_path):
    name = "nvjet_tst_64x8"
    plain = compile_cubin(SOURCE.replace("gather", name), "plain.cu", lines=False)
    stored = capture_of(tmp_path, [plain], [sample(plain, name, 0, 500)])
    (listing,) = listings(stored, [name], disassemble=False)
    assert listing["note"] == "A library or a compiler supplied this code, with no line table."


def test_with_no_line_table_the_hottest_instructions_lead(tmp_path):
    plain = compile_cubin(SOURCE, "plain.cu", lines=False)
    wait = sample(
        plain, "gather", offset_of(plain, "gather", r"FMUL.*2\.5"), 500, "long_scoreboard"
    )
    text = text_of(capture_of(tmp_path, [plain], [wait]))
    assert "-lineinfo" in text
    assert re.search(r"Hottest instructions\n.*\n100.0% .* FMUL.*\n +waits for LDG", text)


def test_with_no_cubin_the_counts_are_shown_by_offset(tmp_path, cubin):
    text = text_of(capture_of(tmp_path, [], [sample(cubin, "gather", 0x120, 500)]))
    assert re.search(r"Counts by offset\n.*\n100.0% +500 +wait +0120\n", text)


@pytest.mark.parametrize(("sectors", "told"), [(32, True), (5, False)])
def test_an_access_far_from_its_ideal_is_marked(tmp_path, cubin, sectors, told):
    counts = executions(cubin, "gather", offset_of(cubin, "gather", "LDG"), 1, 32)
    metrics = {"smsp__sass_sectors_mem_global": sectors, "smsp__sass_sectors_mem_global_ideal": 4}
    counts += [{**counts[0], "metric": name, "value": value} for name, value in metrics.items()]
    process = Process(sass_counts=counts, passes=("sass",), options={"sass_metrics": [*metrics]})
    text = text_of(gpufl.open(write_job(tmp_path, process, cubins=[cubin]))._stored)
    assert bool(re.search(r"LDG.*\n +8.0x the ideal sectors", text)) == told
    assert ("ideal" in text) == told

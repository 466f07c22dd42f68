"""The folders stay small enough to show the design. `lint-imports` checks how they import."""

from collections import Counter

from support.machine import ROOT

MOST_FILES = 20
SOURCE_SUFFIXES = {".py", ".c", ".cpp", ".cu", ".h", ".js", ".css", ".html", ".rs"}
# These test the whole product or its tools, or hold what other tests share.
UNMIRRORED = {
    *("benchmark", "compatibility", "docs", "fakes", "gpu", "native", "newest"),
    *("programs", "recorded", "scenarios", "support"),
}


def sources(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return [path.relative_to(ROOT) for path in paths if path.suffix in SOURCE_SUFFIXES]


def test_no_folder_holds_too_many_source_files():
    counts = Counter(str(path.parent) for path in sources("gpufl", "native", "benchmarks", "tests"))
    assert counts["gpufl"]
    assert {folder: count for folder, count in counts.items() if count > MOST_FILES} == {}


def test_each_folder_of_tests_mirrors_a_package():
    folders = {
        path.parent.relative_to("tests") for path in sources("tests") if path.match("test_*.py")
    }
    mirrored = {each for each in folders if each.parts and each.parts[0] not in UNMIRRORED}
    assert mirrored
    assert {each for each in mirrored if not (ROOT / "gpufl" / each).is_dir()} == set()

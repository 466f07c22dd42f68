"""The files that frames name are kept as they ran, or else the report says why not."""

import os
import signal
import sys
import time
import zipfile
from types import SimpleNamespace

import pytest
from support.machine import ROOT, eventually

from gpufl.engine.stacks.tree import read_stacks
from gpufl.format.directory import read_directories
from gpufl.format.writing.origins import Origin, SourceFrame, write_origins
from gpufl.source.frame_files import stored_name
from gpufl.source.frame_keeper import FrameKeeper, NamedFile
from gpufl.source.frame_sources import FrameSources
from gpufl.source.keeping import Keeping

MODULE = "from host import launch\ndef run():\n    launch('k')  # é\n"
LINE = "    launch('k')  # é"


def shown(path):
    """Return, by the name of each file in the kernels' stacks, its last line or its problem."""
    stored, sources = read_directories([path]), FrameSources([path])
    stacks = read_stacks(stored, 0, stored.files[0].tables["frames"])
    sites = stacks.frames_at(stored.files[0].tables["kernels"].values("call_site")).tolist()
    frames = (stacks[at] for at in sorted({at for site in sites for at in stacks.walk(site)}))
    return {
        os.path.basename(each.file): (source := sources.get(each.file)).text(each.line)
        or source.problem
        for each in frames
    }


@pytest.fixture
def folder(machine):
    def write(name, content=MODULE):
        path = machine.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return SimpleNamespace(write=write, path=machine.folder)


def test_files_as_people_save_them_show_the_line_that_ran(machine, folder):
    same = {
        "plain.py": MODULE,
        "bom.py": "\ufeff" + MODULE,
        "crlf.py": MODULE.replace("\n", "\r\n"),
        "cr.py": MODULE.replace("\n", "\r"),
        "form_feed.py": "\f\n# \u2028 \x1c\n" + MODULE,
        "cookie.py": ("# coding: cp850\n" + MODULE).encode("cp850"),
        "naïve 名.py": MODULE,
        "script": "#!/usr/bin/env python\n" + MODULE,
        os.fsdecode(b"latin\xe9.py"): MODULE,
        "site-packages/transformers/modeling.py": MODULE,
    }
    others = {
        "secret.py": MODULE.replace("# é", "; api_key = 'hunter2'"),
        "settings.yaml": MODULE,
        "site-packages/torch/functional.py": MODULE,
    }
    for name, content in {**same, **others}.items():
        folder.write(name, content)
    with zipfile.ZipFile(folder.path / "app.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zipped.py", MODULE)
    result = machine.launch(f"""
        import runpy, sys
        start()
        for name in {[*same, *others]!a}:
            runpy.run_path(name)["run"]()
        sys.path.append(os.path.abspath("app.zip"))
        __import__("zipped").run()
        exec("launch('k')")
    """).whole()
    for name in (*same, *others, "app.zip"):
        (folder.path / name).write_text("edited\n" * 9)
    found = shown(result.path)
    names = [os.fsencode(os.path.basename(name)).decode(errors="backslashreplace") for name in same]
    assert {name: found[name] for name in names} == dict.fromkeys(names, LINE)
    assert found["zipped.py"] == LINE
    assert found["secret.py"] == "    launch('k')  ; api_key = '***'"
    assert "no source file" in found["settings.yaml"]
    assert "no copy" in found["functional.py"]
    assert "exec()" in found["<string>"]
    assert not any(b"hunter2" in each.read_bytes() for each in result.path.glob("sources/*"))

    copy = machine.new_path()
    machine.run(
        [sys.executable, ROOT / "scripts/copy-capture", "--sources", result.path, copy]
    ).ok()
    assert shown(copy)["plain.py"] == LINE
    assert shown(copy)["modeling.py"].endswith("/site-packages/transformers/modeling.py.")
    stored = b"".join(each.read_bytes() for each in copy.rglob("*") if each.is_file())
    assert bytes(folder.path) not in stored


def test_a_killed_job_keeps_what_ran_and_never_shows_an_edit(machine, folder):
    early, late, moved = map(folder.write, ("early.py", "late.py", "moved.py"))
    older = folder.write("older.py", "\n" + MODULE)
    code = """
        import early, late, moved
        say("imported"); await_file("go"); start()
        early.run(); late.run(); moved.run(); sync(); time.sleep(60)
    """
    command = machine.program(code)
    with machine.start(command) as job:
        job.line()
        eventually(lambda: '"started": true' in (job.path / "manifest.json").read_text())
        early.write_text("\n" + MODULE)
        older.replace(moved)  # This keeps the old modification time.
        folder.write(command[1], "edited\n" * 9)
        folder.write("go")
        eventually(lambda: FrameSources([job.path]).get(str(late)).lines)
        late.write_text("\n" + MODULE)
        eventually(lambda: sum(each.suffix != ".gpufl-draft" for each in job.path.glob("*/*")) == 5)
        os.killpg(job.process.pid, signal.SIGKILL)
    found = shown(job.path)
    assert found["late.py"] == LINE
    assert "was changed" in found["early.py"]
    assert "was changed" in found["moved.py"]
    assert found[os.path.basename(command[1])].startswith("early.run()")


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.14"])
def test_a_file_that_is_edited_and_loaded_again_after_its_copy_is_not_shown(
    machine, folder, version
):
    if not (python := ROOT / ".venv" / "pythons" / version / "bin" / "python").exists():
        pytest.skip("install micromamba, and run scripts/install-pythons")
    names = ("edited", "reloaded", "reimported", "unedited")
    paths = [folder.write(f"{name}.py", MODULE + "def later(): run()\n") for name in names]
    _, program = machine.program("""
        import importlib, sys, edited, reloaded, reimported, unedited
        start(); edited.run(); reloaded.run(); reimported.run(); unedited.run(); sync()
        await_file("go")
        importlib.reload(reloaded).later(); importlib.reload(unedited).later(); edited.later()
        del sys.modules["reimported"]; __import__("reimported").run()
    """)
    with machine.start([python, "-B", program]) as job:
        eventually(lambda: all(FrameSources([job.path]).get(str(each)).lines for each in paths))
        for path in paths[:3]:
            path.write_text("\n" + path.read_text())
        folder.write("go")
        found = shown(job.result().whole().path)
    assert (found["edited.py"], found["unedited.py"]) == (LINE, LINE)
    assert "was changed" in found["reloaded.py"]
    assert "was changed" in found["reimported.py"]


def test_a_block_shows_cells_and_reloaded_files_but_no_stale_ones(machine, folder):
    for name in ("untouched", "reloaded", "stale", "edited_within", "reloaded_within"):
        folder.write(f"{name}.py")
    result = machine.python(
        f"""
        import importlib, linecache, sys
        import untouched, reloaded, stale, edited_within, reloaded_within
        modules = untouched, reloaded, stale, edited_within, reloaded_within
        def edit(module):
            with open(module.__file__, "w", encoding="utf-8") as file:
                file.write("\\n" + {MODULE!a})
        edit(stale); edit(reloaded); importlib.reload(reloaded)
        cell = "/tmp/ipykernel_1/123.py"
        text = "# coding: latin-1\\n" + {MODULE!a}
        linecache.cache[cell] = len(text), None, text.splitlines(True), cell
        exec(compile(text, cell, "exec"))
        start()
        with gpufl.capture(output=OUT) as recording:
            open(__file__, "w").close()
            for module in modules:
                module.run()
            run(); sync()
            read = recording._keeping._frames._unwritten
            while cell not in [named.file for named, _ in list(read)]:  # It is read last.
                time.sleep(0.02)
            edit(edited_within); edit(reloaded_within); importlib.reload(reloaded_within).run()
        """,
        PYTHONDONTWRITEBYTECODE=1,
    ).ok()
    found = shown(result.path)
    for name in ("untouched.py", "reloaded.py", "edited_within.py", "123.py"):
        assert found[name] == LINE, name
    assert "run()" in found["program1.py"]
    assert "was changed" in found["stale.py"]
    assert "was changed" in found["reloaded_within.py"]


def kept(directory, files, max_size=None):
    keeper = FrameKeeper(directory, time.time_ns(), max_size)
    keeper.read(files)
    keeper.write()
    return FrameSources([directory])


def test_libraries_leave_room_for_the_users_files(tmp_path, folder):
    names = ("site-packages/a/one.py", "site-packages/a/two.py", "own.py", "more.py")
    files = [NamedFile(str(folder.write(name, "#" * 1000))) for name in names]
    sources = kept(tmp_path, files, max_size=10_000)
    assert [bool(sources.get(each.file).lines) for each in files] == [True, False, True, False]
    assert "did not fit" in sources.get(files[1].file).problem


def test_a_file_is_kept_only_if_it_is_the_one_that_was_built_or_seen(tmp_path, folder):
    old, new, elsewhere = (folder.write(name) for name in ("old.cu", "new.cu", "container.py"))
    built_ns = old.stat().st_mtime_ns
    os.utime(new, ns=(0, built_ns + 1))
    files = [NamedFile(str(path), built_ns=built_ns) for path in (old, new)]
    sources = kept(tmp_path, [*files, NamedFile(str(elsewhere), stamp=(1, 1))])
    assert [sources.get(str(path)).text(3) for path in (old, new, elsewhere)] == [LINE, None, None]


def test_the_files_of_a_compiled_model_are_kept(tmp_path, folder):
    model = str(folder.write("model.py"))
    write_origins(tmp_path, [Origin("wrapper.py", 1, (SourceFrame("python", "run", model, 3),))])
    Keeping(tmp_path, None, list).keep_new()
    assert FrameSources([tmp_path]).get(model).text(3) == LINE


def test_ranks_share_one_copy_and_two_versions_show_neither(machine, folder):
    module, path = folder.write("model.py"), machine.new_path()
    command = machine.program("import model; start(); model.run()")
    words = ("launch", "--quiet", "-o", path, "--job", "one", *command)
    machine.gpufl(*words, RANK=0, WORLD_SIZE=3).ok()
    assert FrameSources([path]).get(str(module)).text(3) == LINE
    assert kept(path, [NamedFile(str(module))]).get(str(module)).text(3) == LINE
    module.write_text("\n" + MODULE)
    kept(path, [NamedFile(str(module))])
    assert "Several versions" in FrameSources([path]).get(str(module)).problem


def test_a_capture_from_elsewhere_shows_no_local_or_damaged_file(tmp_path, folder):
    local = folder.write("local.py")
    folder.write(f"sources/{stored_name('damaged.py', b'x = 1')}", "x = 2")
    (tmp_path / "sources" / stored_name("linked.py", MODULE.encode())).symlink_to(local)
    sources = FrameSources([tmp_path])
    assert "no copy" in sources.get(str(local)).problem
    assert "no copy" in sources.get("linked.py").problem
    assert "damaged" in sources.get("damaged.py").problem

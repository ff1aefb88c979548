"""The user's lines and words in real runs, over mock frameworks and the stand-in runtime."""

import ast
import json
import os
import platform
import shutil
import sys

import pytest
from audit.recording import PROGRAMS
from stand_in.building import check
from tools import need

from coherence.audit.trace.read import records
from coherence.audit.trace.records import Site
from coherence.cli import main

MOCKS = PROGRAMS / "framework"


def marked(name, mark):
    lines = (MOCKS / name).read_text().splitlines()
    return name, next(n for n, text in enumerate(lines, 1) if text.endswith(mark))


def earlier(found):
    sides = (it["earlier"] for it in found["findings"])
    return [(it["file"] and os.path.basename(it["file"]), it["line"]) for it in sides]


@pytest.fixture(scope="module")
def app(stand_in, tmp_path_factory):
    """A project with no build file and no repository, and its frameworks beside it."""
    top = tmp_path_factory.mktemp("work")
    shutil.copytree(MOCKS, top / "frameworks")
    (top / "app").mkdir()
    source = shutil.copy(MOCKS / "app.cpp", top / "app")
    return top, stand_in.compile(source, f"-I{top}/frameworks")


@pytest.fixture
def audited(audit, app, mpich, monkeypatch):
    def in_folder(folder, mode, *options):
        top, program = app
        (top / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(top / folder)
        return audit(program, mode, options=options, env=mpich.env)

    return in_folder


def test_a_deep_unknown_framework_gives_the_line_under_the_working_directory(
    audited, tmp_path, monkeypatch
):
    done = audited("app", "grid")
    assert earlier(done.found) == [marked("app.cpp", "GRID")], done.output
    assert "grid.h were taken for a library's" in done.output
    monkeypatch.chdir(tmp_path)
    assert main(["audit", "--traces", str(done.folder), "--out", "again"]) == 1
    assert json.loads((tmp_path / "again/findings.json").read_text()) == done.found


def test_source_serves_a_scratch_folder_and_is_kept(audited, capfd):
    def stored():
        return earlier(json.loads((done.folder / "findings.json").read_text()))

    done = audited("scratch", "grid", "--source", "../app")
    assert stored() == [marked("app.cpp", "GRID")], done.output
    again = ["audit", "--traces", str(done.folder)]
    assert main([*again, "--source", "../app", "--source", "../frameworks"]) == 1
    assert stored() == [marked("grid.h", "INSIDE")]
    assert main([*again, "--source", "../app", "--source", "."]) == 2
    assert "no call of the run came from a source file under" in capfd.readouterr().err
    assert main(["audit", "--confirm", str(done.folder), "--", "true"]) == 1
    assert stored() == [marked("grid.h", "INSIDE")]


def test_a_kokkos_kernel_has_its_label_and_its_fix_works(audited):
    done = audited("scratch", "kokkos")
    (it,) = done.found["findings"]
    assert earlier(done.found) == [marked("app.cpp", "KOKKOS")]
    assert it["fix"] == "call Kokkos::fence() before {}:{}".format(*marked("app.cpp", "LATER"))
    assert """Kokkos::parallel_for "pack <b>'halo'" on the null stream""" in done.output
    assert "pack <b>" not in (done.folder / "audit.html").read_text()
    ast.parse((done.folder / "cases.py").read_text())
    assert audited("scratch", "fenced").code == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its generated code is x86-64's")
def test_calls_from_generated_code_have_no_line_and_stay_apart(audited):
    done, again = audited("app", "generated"), audited("app", "generated")
    assert earlier(done.found) == [(None, None)] * 2, done.output
    assert "compiled during the run" in done.output and "build with -g" not in done.output
    ids = [
        [(it["id"], it["earlier"]["site"]) for it in of.found["findings"]] for of in (done, again)
    ]
    assert ids[0] == ids[1]


@pytest.fixture
def python(audit, stand_in, tmp_path, monkeypatch):
    def through(library, flag, *words, env=None):
        (path := tmp_path / library).parent.mkdir(parents=True, exist_ok=True)
        links = f"-L{stand_in.lib('hip')}", "-lamdhip64"
        check(need("gcc"), flag, "-shared", "-fPIC", MOCKS / "extension.c", *links, "-o", path)
        monkeypatch.chdir(tmp_path)
        command = sys.executable, shutil.copy(MOCKS / "app.py", tmp_path), path, *words
        done = audit(*command, env=stand_in.env() | (env or {}))
        assert done.found and done.found["exit_code"] == 0, done.output
        return done

    return through


PYTHON_LINES = [marked("app.py", "FIRST"), marked("app.py", "SECOND")]


def test_a_launch_without_the_gil_and_under_a_lock_has_its_python_line(python):
    done = python("site-packages/torch/lib/libtorch_hip.so", "-g0", "contended")
    assert earlier(done.found) == PYTHON_LINES
    first = done.found["findings"][0]
    assert first["fix"].startswith("call torch.cuda.default_stream().synchronize() before app.py:")
    assert first["earlier"]["frame"]["function"] == "größe_步"
    (trace,) = (done.folder / "traces").glob("*.trace")
    sites = [it for it in records(trace) if isinstance(it, Site) and it.call == "hipMemsetAsync"]
    assert len(sites) == 2


def test_the_users_own_extension_keeps_its_line(python):
    done = python("site-packages/mine/extension.so", "-g")
    assert set(earlier(done.found)) == {marked("extension.c", "EXTENSION")}


def test_an_unknown_python_gives_the_lines_that_are_safe_to_get(python, tmp_path):
    (source := tmp_path / "version.c").write_text('char* Py_GetVersion() { return "4.0.0"; }')
    check(need("gcc"), "-shared", "-fPIC", source, "-o", tmp_path / "v.so")
    done = python("extension.so", "-g0", "contended", env={"LD_PRELOAD": f"{tmp_path}/v.so"})
    assert set(earlier(done.found)) == {(None, None)}
    assert all(it["later"]["file"].endswith("app.py") for it in done.found["findings"])

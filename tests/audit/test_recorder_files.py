"""The recorder sees file calls on the runtime's memory, and which files are written."""

import os
import sys

import pytest
from audit.recording import PROGRAMS, recorded

from coherence.audit.folder import Folder
from coherence.audit.trace import records as r


@pytest.fixture(scope="module")
def program(stand_in):
    return stand_in.compile(PROGRAMS / "files.cpp", "-w")


@pytest.fixture
def run(recorder_env, tmp_path):
    return lambda *command, **options: recorded(recorder_env, tmp_path, *command, **options)


def file_calls(output, trace):
    """The name of each, what it reads and what it writes, as offsets and sizes."""
    pinned = int(output.split()[0])
    names = {it.number: it.call for it in trace if isinstance(it, r.Site)}

    def ranges(blocks):
        return [(it.start - pinned, it.size) for it in blocks]

    calls = (it for it in trace if isinstance(it, r.FileCall))
    return [(names[it.site], ranges(it.reads), ranges(it.writes)) for it in calls]


def written(folder):
    found = Folder(folder).opened_for_writing().items()
    return [(path.removeprefix(f"{folder}/"), before) for path, before in found]


def test_each_call_has_the_bytes_that_it_moved(run, program):
    assert file_calls(*run(program, "calls")) == [
        ("write", [(1, 10)], []),
        ("pwrite", [(0, 20)], []),
        ("pread", [], [(0, 20)]),
        ("preadv", [], [(0, 4), (100, 12)]),
        ("read", [], [(0, 2)]),
        ("read", [], [(0, 3)]),
        ("writev", [(0, 4), (100, 50)], []),
        ("fread", [], [(0, 16)]),
        ("fread", [], [(0, 62)]),
        ("fwrite_unlocked", [(0, 12)], []),
        ("writev", [(0, 1 << 16)], []),
    ]


def test_fwrites_own_copy_is_no_hit(run, program):
    output, trace = run(program, "own_copy")
    assert file_calls(output, trace) == [("fwrite", [(0, 64)], [])]
    assert not [it for it in trace if isinstance(it, r.CpuAccess)]


def test_errno_is_the_calls_own(run, program, tmp_path):
    output, _ = run(program, "errors")
    assert output.splitlines()[1] == "-1 1 -1 1 1"
    assert written(tmp_path) == [("data", 0)]


def test_a_read_can_be_cancelled(run, program):
    assert file_calls(*run(program, "cancel")) == []


def test_a_signal_handler_may_write_and_its_file_is_named(run, program, tmp_path):
    output, trace = run(program, "handler")
    assert (output.split()[1], file_calls(output, trace)) == ("8", [])
    assert written(tmp_path) == [("data", 0)]


def test_a_thread_that_blocks_signals_is_in_no_handler(run, program):
    assert file_calls(*run(program, "blocked")) == [("write", [(0, 8)], [])]


def test_each_written_file_is_named_once_with_its_old_time(run, program, mpich, tmp_path):
    for name in ("old", "input", "updated"):
        (tmp_path / name).write_text("text")
        os.utime(tmp_path / name, ns=(0, 1_000_000_123))
    for name in ("sub", "__pycache__"):
        (tmp_path / name).mkdir()
    run(program, "opens", env=mpich.env)
    assert written(tmp_path) == [
        *((f"early{number}", 0) for number in range(2000)),
        *((name, 1_000_000_123) for name in ("old", "updated")),
        *((name, 0) for name in ("sub/at", "appended", "reopened", "stream", "renamed", "mpi")),
    ]


def test_python_is_the_application(run, stand_in, tmp_path):
    script = """if True:
        import ctypes
        pinned = ctypes.c_void_p()
        ctypes.CDLL("libamdhip64.so").hipHostMalloc(ctypes.byref(pinned), 64, 0)
        print(pinned.value)
        open("data", "wb", buffering=0).write((ctypes.c_char * 64).from_address(pinned.value))
    """
    output, trace = run(sys.executable, "-c", script, env=stand_in.env())
    assert file_calls(output, trace) == [("write", [(0, 64)], [])]
    assert written(tmp_path) == [("data", 0)]

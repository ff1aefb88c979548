"""A fault stays in the results though the retry passes; another end is listed, at no cost."""

import errno
import fcntl
import json
import os
import signal
import subprocess
import time

import launch
import pytest
from launch import coherence
from runner.running import CASES, HERE, RUN, accident, assert_refused, keep, run

from coherence.cli import main
from coherence.report.output import FORMATS
from coherence.results.read import read
from coherence.results.write import lock

CHOSEN = keep("memset_send", "cursed")
WITH_A_PATCH = """
import ctypes, os, sys
from coherence.cli import main
from coherence.site.launcher import launcher_rank
{}
sys.exit(main())
"""
# As ROCm does on a memory access fault: a thread of its own aborts, while Python is in a call.
A_THREAD_ABORTS = """
from coherence.gpu.sim import accidents
def strike(kind):
    libc = ctypes.PyDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.abort, None)
    libc.sleep(60)
accidents.strike = strike
"""
AT_START_UP = """
from coherence.runner.rank.context import RankContext
if launcher_rank() == 1:
    RankContext._check_gate = lambda context: {}
"""
SEGFAULTS_AT_START_UP = "-c", WITH_A_PATCH.format(AT_START_UP.format("ctypes.string_at(0)"))
IN_THE_RUNTIME = """
from coherence import gpu
if launcher_rank() == 1:
    gpu.load = lambda *_: ctypes.string_at(0)
"""
SEGFAULTS_BEFORE_MPI = "-c", WITH_A_PATCH.format(IN_THE_RUNTIME)
# The very first memset of the cursed size does nothing.
WRONG_AT_FIRST = """
from coherence.gpu.sim.node import Node
def memset(node, address, value, size, real=Node.Memset, calls=[]):
    calls.append(size)
    if calls.count(52) != 1 or size != 52:
        real(node, address, value, size)
Node.Memset = memset
"""


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    ran = run(tmp_path_factory.mktemp("healthy") / "ok.jsonl", *CHOSEN, ranks=2)
    assert ran.code == 0 and {path.suffix for path in ran.out.parent.iterdir()} == {
        ".jsonl",
        ".html",
    }
    return ran


def resumed(out, healthy):
    return run(out, *CHOSEN, "--resume", "--baseline", healthy.out, ranks=2)


def in_every_format(path, capfd):
    for name in FORMATS.keys() - {"notice"}:  # it is for users, and has no such detail
        code = main(["report", str(path), "--format", name, "--status"])
        yield code, capfd.readouterr().out.replace("\\", "")


@pytest.mark.parametrize(
    ("kind", "patch", "cause"),
    [
        ("fault", "", "hipErrorIllegalAddress"),
        ("exception", "", "ArithmeticError: a simulated bug"),
        ("segfault", "", "Segmentation fault"),
        ("segfault", A_THREAD_ABORTS, "Aborted"),
        ("hang", "", "no answer for 2 s"),
    ],
    ids=["GPU error", "exception", "segfault", "abort", "hang"],
)
def test_a_fault_that_strikes_once_is_kept(tmp_path, capfd, healthy, kind, patch, cause):
    out, through = tmp_path / "n.jsonl", ("-c", WITH_A_PATCH.format(patch))
    limit = ("--timeout", 2) if kind == "hang" else ()
    assert run(out, *CHOSEN, *limit, ranks=2, env=accident(kind), through=through).code != 0
    assert all(code == 4 and cause in text for code, text in in_every_format(out, capfd))

    ran = resumed(out, healthy)
    assert (ran.code, ran.verdicts) == (4, healthy.verdicts)
    assert "Not accepted: a rank crashed or hung" in ran.said and cause in ran.said
    assert cause in out.with_suffix(".html").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["n.html", "n.jsonl"]
    assert all(code == 4 and cause in text for code, text in in_every_format(out, capfd))
    assert main(["diff", str(healthy.out), str(out)]) == 4
    (fault,) = ran.lines("stalled" if kind == "hang" else "fault")
    assert (fault["id"], fault.get("rank", 1), ran.lines("interrupted")) == ("cursed", 1, [])


@pytest.mark.parametrize(
    ("name", "through"),
    [("new/n.jsonl", SEGFAULTS_AT_START_UP), ("n.jsonl", SEGFAULTS_BEFORE_MPI)],
    ids=["in a new folder", "before MPI"],
)
def test_a_fault_at_start_up_is_kept(tmp_path, capfd, healthy, name, through):
    out = tmp_path / name
    run(out, *CHOSEN, "--resume", ranks=2, through=through)
    assert not out.exists()
    assert main(["report", str(out.parent), "--status"]) == 4
    assert "rank 1 crashed at start-up: Segmentation fault" in capfd.readouterr().err
    ran = resumed(out, healthy)
    assert ran.code == 4 and "Rank 1 crashed outside any test: Segmentation fault." in ran.said
    assert "If you have fixed" in ran.said


def test_a_log_that_cannot_be_written_is_told_of(tmp_path, healthy):
    (tmp_path / "n.jsonl.faults").mkdir()
    assert "its crash would look like a time limit" in run(tmp_path / "n.jsonl", *CHOSEN).said
    assert "its crash would look like" not in healthy.said


@pytest.mark.parametrize("env", [{}, {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}])
@pytest.mark.parametrize("name", ["n.jsonl", "new/er/n.jsonl"])
def test_a_refused_run_leaves_no_log(tmp_path, name, env):
    assert run(tmp_path / name, "-k", "nothing", "--resume", env=env).code == 2
    assert list(tmp_path.iterdir()) == []


def test_a_crash_at_start_up_hides_no_earlier_fault_and_is_not_the_row_s(tmp_path, healthy):
    out = tmp_path / "n.jsonl"
    run(out, *CHOSEN, ranks=2, env=accident("fault"))
    run(out, *CHOSEN, "--resume", ranks=2, through=SEGFAULTS_AT_START_UP)
    first, second = resumed(out, healthy).lines("fault")
    assert (first["id"], "IllegalAddress" in first["text"]) == ("cursed", True)
    assert (second["id"], second["text"]) == ("", "Segmentation fault")


def test_the_fault_of_a_deleted_file_is_not_a_new_run_s(tmp_path, healthy):
    out = tmp_path / "n.jsonl"
    run(out, *CHOSEN, ranks=2, env=accident("segfault"))
    out.unlink()
    assert resumed(out, healthy).code == 0


def test_wrong_data_in_the_first_trial_of_a_retry_counts(tmp_path):
    out = tmp_path / "n.jsonl"
    run(out, "-k", "cursed", env=accident("exception"))
    ran = run(out, "-k", "cursed", "--resume", through=("-c", WITH_A_PATCH.format(WRONG_AT_FIRST)))
    assert (ran.code, ran.verdicts["cursed"]) == (1, "violation")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_end_with_no_fault_is_listed_and_costs_nothing(tmp_path, capfd, healthy, number):
    out = tmp_path / "n.jsonl"
    run(out, *CHOSEN, ranks=2, through=(HERE / "killing.py", 0, int(number), 4, 0))
    ran = resumed(out, healthy)
    assert (ran.code, ran.verdicts) == (0, healthy.verdicts)
    assert "\nAccepted, with 1 interruption with no recorded fault.\n" in ran.said
    listed = "Interrupted 1 time with no recorded fault, and resumed: in memset_send~fix."
    assert all(code == 0 and listed in text for code, text in in_every_format(out, capfd))


def test_a_second_job_on_one_file_is_refused(tmp_path, healthy):
    out = tmp_path / "n.jsonl"
    words = *RUN, "--cases", CASES, *CHOSEN, "--resume", "--out", out
    env = os.environ | launch.ENV | accident("hang")
    with subprocess.Popen(words, env=env, stdout=subprocess.DEVNULL) as first:
        try:
            while not (out.exists() and '"start","id":"cursed"' in out.read_text()):
                assert first.poll() is None
                time.sleep(0.05)
            before = out.read_bytes()
            os.link(out, tmp_path / "link.jsonl")
            for name in (out, tmp_path / "link.jsonl"):
                assert_refused(run(name, *CHOSEN, "--resume").done, 2, "Another job is writing")
            assert out.read_bytes() == before
        finally:
            first.kill()
    assert run(out, *CHOSEN, "--resume").verdicts == healthy.verdicts


def test_a_file_system_without_locks_is_no_obstacle(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", flock)
    with (tmp_path / "n.jsonl").open("w") as stream:
        lock(stream.fileno(), tmp_path / "n.jsonl")
        assert os.write(stream.fileno(), b"x") == 1


def test_a_row_that_stands_twice_counts_at_its_worst(tmp_path, capfd, healthy):
    out = tmp_path / "n.jsonl"
    head, *rest, end = healthy.lines()
    broken = [line | {"verdict": "violation"} if line.get("ordered") else line for line in rest]
    out.write_text("".join(json.dumps(line) + "\n" for line in [head, *broken, *rest, end]))
    file = read(out)
    assert [row.id for row in file.results] == list(healthy.rows)
    assert {row.verdict for row in file.results if row.ordered} == {"violation"}
    warning = f"n.jsonl has {len(healthy.rows)} tests more than once"
    assert all(code == 1 and warning in text for code, text in in_every_format(out, capfd))


def test_doubled_rows_do_not_stand_in_for_missing_ones(tmp_path, healthy):
    out, (head, start, row, *_, end) = tmp_path / "n.jsonl", healthy.out.read_text().splitlines()
    out.write_text("\n".join([head, *[start, row] * len(healthy.rows), end, ""]))
    assert coherence("report", out, "--status").returncode == 4

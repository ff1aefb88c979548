"""An audit loses no file, leaks no secret, and keeps its verdict apart from another's."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from audit.tracing import Trace
from launch import coherence
from tools import missing, need

from coherence.audit.replay.rank import Replay
from coherence.cli import main

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def awkward(stand_in):
    return stand_in.compile(PROGRAMS / "awkward.cpp", "-rdynamic")


@pytest.fixture
def audit_here(tmp_path, recorder_env):
    return lambda *words: coherence("audit", *words, env=recorder_env, cwd=tmp_path)


@pytest.mark.parametrize("second", [["--", "true"], ["--traces", "audit"]])
def test_a_second_audit_in_the_same_folder_is_refused(audit_here, awkward, second):
    inner = f"{sys.executable} -m coherence audit {' '.join(second)}"
    done = audit_here("--", "sh", "-c", f"{awkward} race; LD_PRELOAD= {inner}; echo second: $?")
    assert done.returncode == 1 and "second: 2" in done.stdout, done.stdout + done.stderr
    assert "Another job is writing audit" in done.stderr


def test_where_locks_do_not_work_the_first_audit_gives_no_verdict(audit_here, awkward):
    inner = f"rm -f audit/.audit.lock; {sys.executable} -m coherence audit -- {awkward} probe"
    done = audit_here("--", "sh", "-c", f"{awkward} race; LD_PRELOAD= {inner}")
    assert done.returncode == 2 and "own --out" in done.stderr


def test_files_of_other_tools_stay(audit_here, awkward, tmp_path):
    (theirs := tmp_path / "audit/traces/hip_api.trace").parent.mkdir(parents=True)
    theirs.write_text("rocprof's")
    (run := theirs.with_name("run.json")).write_text("{}")
    assert audit_here("--", awkward, "race").returncode == 2 and run.read_text() == "{}"
    run.unlink()
    assert audit_here("--", awkward, "race").returncode == 1
    assert audit_here("--", awkward, "probe").returncode == 0
    assert theirs.read_text() == "rocprof's"


def test_the_folder_of_an_older_audit_that_recorded_nothing_can_be_used_again(
    audit_here, awkward, tmp_path
):
    (run := tmp_path / "audit/traces/run.json").parent.mkdir(parents=True)
    run.write_text('{"command":["true"],"exit_code":0}')
    assert audit_here("--", awkward, "race").returncode == 1


def test_edited_cases_stay_and_others_are_replaced(audit_here, awkward, tmp_path):
    cases, second = tmp_path / "audit/cases.py", tmp_path / "audit/cases_2.py"
    audit_here("--", awkward, "probe")
    audit_here("--", awkward, "race")
    made = cases.read_text()
    assert "def finding_" in made and not second.exists()
    (copy := cases.with_name("cases_keep.py")).write_text(made)
    cases.write_text(edited := made.replace("size=[64]", "size=[64, 4096]"))
    for words in (["--traces", "audit"], ["--", awkward, "race"]):
        done = audit_here(*words)
        assert (cases.read_text(), second.read_text()) == (edited, made)
        assert "audit/cases_2.py" in done.stdout
    assert copy.exists()
    assert "--cases audit/cases_2.py" in (tmp_path / "audit/audit.html").read_text()


def test_a_key_in_the_command_reaches_the_application_and_no_file(audit_here, awkward, tmp_path):
    line = f"echo $API_KEY; {awkward} race"
    done = audit_here("--", "env", "API_KEY=hunter2", "sh", "-c", line)
    assert done.returncode == 1 and done.stdout.count("hunter2") == 1
    files = [it for it in tmp_path.rglob("*") if it.is_file()]
    assert [it.name for it in files if b"hunter2" in it.read_bytes()] == []
    assert "--force audit -- COMMAND" in (tmp_path / "audit/audit.html").read_text()


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("env|A=x y|OMP_NUM_THREADS=7|app", "env|A=(hidden)|OMP_NUM_THREADS=7|app"),
        ("env|github_pat=x|PIN_KEY=1234|app", "env|github_pat=(hidden)|PIN_KEY=(hidden)|app"),
        ("srun|--export=ALL,A=1,B=x,C=y|app", "srun|--export=ALL,A=1,B=(hidden)|app"),
        ("mpiexec|-genv|PAT|x|-x|B=z|app", "mpiexec|-genv|PAT|(hidden)|-x|B=(hidden)|app"),
        ("sh|-c|A=1 B='x y' app", "sh|-c|A=1 B=(hidden)"),
        ("app|--api-key|x|--password=y|in", "app|--api-key|(hidden)|--password=(hidden)|in"),
        ("app|https://me:x@localhost/in", "app|https://(hidden)@localhost/in"),
        ("mpiexec|--env|PAT|x|-eB=x|app", "mpiexec|--env|PAT|(hidden)|-eB=(hidden)|app"),
        ("csh|-c|setenv PAT x; app", "csh|-c|setenv PAT (hidden)"),
        ("env|PAT=12 x|app|--db.token|-x", "env|PAT=(hidden)|app|--db.token|(hidden)"),
        ('app|Authorization: x|{"key": "x"}', 'app|Authorization: (hidden)|{"key": (hidden)'),
        ("srun|-n|8|--gpu-bind=closest|app|amr.plot=out|in", None),
    ],
)
def test_a_stored_command_holds_no_private_value(tmp_path, given, stored):
    (trace := Trace()).alloc()
    run = {"command": given.split("|"), "exit_code": 0}
    trace.save(tmp_path).with_name("run.json").write_text(json.dumps(run))
    main(["audit", "--traces", str(tmp_path)])
    found = json.loads((tmp_path / "findings.json").read_text())
    assert "|".join(found["command"]) == (stored or given)


@pytest.mark.parametrize(
    "fail", [lambda *_: bytes(1 << 60), lambda *_: os.kill(os.getpid(), signal.SIGKILL)]
)
def test_too_little_memory_is_named(tmp_path, monkeypatch, capfd, fail):
    Trace().save(tmp_path)
    monkeypatch.setattr(Replay, "play", fail)
    assert main(["audit", "--traces", str(tmp_path)]) == 3
    said = capfd.readouterr().err
    assert "out of memory" in said and f"--traces {tmp_path}" in said


def test_the_recorder_loads_beside_an_older_glibc(audit, tmp_path):
    prefix = Path(os.environ.get("COHERENCE_TEST_ROCM", ""), "old-glibc/env")
    root = next(prefix.glob("*/sysroot"), None) or missing('glibc 2.17: eval "$(bash .ci/rocm)"')

    def build(source, name, *flags):
        old = f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64"
        words = *old, "-w", PROGRAMS / source, *flags, "-o", tmp_path / name
        subprocess.run([need("gcc"), *words], check=True)

    build("idle_runtime.c", "libamdhip64.so", "-shared", "-fPIC")
    build("old_glibc.c", "app", f"-L{tmp_path}", "-lamdhip64")
    loader = next(root.glob("lib64/ld-linux*"))
    ran = audit(loader, "--library-path", f"{root}/lib64:{prefix}/lib:{tmp_path}", tmp_path / "app")
    assert (ran.code, "glibc 2.17" in ran.output) == (1, True), ran.output


def test_a_program_that_does_not_start_gets_the_advice_for_a_container(audit):
    ran = audit("false")
    assert ran.code == 3 and 'CXX="apptainer exec IMAGE g++"' in ran.output

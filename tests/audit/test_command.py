"""`coherence audit` as a user runs it, on the halo application over the stand-in runtime."""

import json
import re
import sys

import pytest
from audit.tracing import Trace
from launch import ROOT, coherence, results

from coherence.audit.findings import Frame
from coherence.audit.folder import Run
from coherence.audit.frames import is_own
from coherence.cli import main

HALO = ROOT / "docs/examples/halo_app.cpp"
PROGRAMS = ROOT / "tests/audit/programs"


def line(mark):
    return next(n for n, text in enumerate(HALO.read_text().splitlines(), 1) if text.endswith(mark))


@pytest.fixture(scope="module")
def halo(stand_in, mpich):
    return *mpich.launcher(), stand_in.compile(HALO, "-DWITH_BLASLT"), "--steps", "4"


@pytest.fixture(scope="module")
def memset_bug(audit, halo, mpich):
    return audit(*halo, "--bug", "memset", env=mpich.env)


def races(done):
    return [it for it in done.found["findings"] if it["certainty"] == "race"]


def test_the_correct_build_leaves_its_overlap_open_until_it_is_confirmed(
    audit, halo, mpich, recorder_env
):
    done = audit(*halo, env=mpich.env)
    (it,) = done.found["findings"]
    assert (done.code, it["certainty"]) == (5, "possible"), done.output
    assert it["earlier"]["kernel"].startswith("update_interior(")
    assert "no race" not in done.output.lower()
    assert f"coherence audit --confirm {done.folder} -- " in done.output.splitlines()[-1]
    assert done.found["coverage"]["ranks"] == [0, 1]
    words = "audit", "--confirm", done.folder, "--", *halo
    confirmed = coherence(*words, env=mpich.env | recorder_env)
    assert confirmed.returncode == 0, confirmed.stdout + confirmed.stderr
    assert "[STAND-IN]" in confirmed.stdout


@pytest.mark.parametrize("bug", ["memset-cpu", "copy", "free", "unpack", "descriptor"])
def test_each_bug_is_found_with_its_lines(audit, halo, mpich, bug):
    done = audit(*halo, "--bug", bug, env=mpich.env)
    found = {(it["earlier"]["line"], it["later"]["line"]): it for it in done.found["findings"]}
    if bug == "memset-cpu" and done.found["coverage"]["watchpoints_refused"]:
        assert "the system refused watchpoints" in done.output
        return
    it = found[line(f"// {bug}: earlier"), line(f"// {bug}: later")]
    if bug == "unpack":  # a kernel's reads cannot be measured
        assert (it["certainty"], it["doubts"]) == ("possible", ["kernel-reads"])
    else:
        assert it["certainty"] == "race" or it["doubts"] == ["no-overlap-seen"]


def test_a_race_gives_exit_code_1_a_page_and_a_case_that_is_exposed(memset_bug, tmp_path):
    (it,) = races(memset_bug)
    lines = it["earlier"]["line"], it["later"]["line"]
    assert (memset_bug.code, *lines) == (1, line("// memset: earlier"), line("// memset: later"))
    assert it["ranks"] == [0, 1] and it["fix"] in memset_bug.output
    assert it["id"] in (memset_bug.folder / "audit.html").read_text()
    cases, out = memset_bug.folder / "cases.py", tmp_path / "run.jsonl"
    coherence("run", "--backend", "sim", "--cases", cases, "--out", out, ranks=2)
    own = [row["verdict"] for name, row in results(out).items() if it["id"] in name]
    assert sorted(own) == ["exposed", "pass"]


@pytest.mark.parametrize(
    "flags", [["-O2"], ["-O2", "-fPIC", "-fcf-protection"], ["-O2", "-no-pie"]]
)
def test_a_tail_call_keeps_its_line(audit, stand_in, tmp_path, flags):
    source = PROGRAMS / "tail_calls.cpp"
    done = audit(stand_in.compile(source, *flags))
    marked = [n for n, text in enumerate(source.read_text().splitlines(), 1) if "// race" in text]
    (it,) = done.found["findings"]
    assert [it["earlier"]["line"], it["later"]["line"]] == marked
    callers = [frame["function"].partition("(")[0] for frame in it["later"]["stack"]]
    assert callers == ["download", "finish", "main"]
    coherence("audit", "--traces", done.folder, "--out", tmp_path, env={"PATH": ""})
    assert json.loads((tmp_path / "findings.json").read_text()) == done.found


def test_ids_hold_from_run_to_run_and_lines_hold_without_the_program(
    audit, halo, mpich, memset_bug, tmp_path
):
    again = audit(*halo, "--bug", "memset", options=["--ranks", "1"], env=mpich.env)
    (first,), (second,) = races(memset_bug), races(again)
    assert (second["id"], second["ranks"]) == (first["id"], [1])
    ids = [[it["id"] for it in done.found["findings"]] for done in (memset_bug, again)]
    assert ids[0] == ids[1]
    done = coherence("audit", "--traces", again.folder, "--out", tmp_path, env={"PATH": ""})
    assert done.returncode == 1
    assert json.loads((tmp_path / "findings.json").read_text()) == again.found


def test_force_makes_the_application_fail(halo, mpich, memset_bug, recorder_env):
    def forced(*command):
        words = "audit", "--force", memset_bug.folder, "--", *command
        return coherence(*words, env=mpich.env | recorder_env)

    done = forced(*halo, "--bug", "memset")
    assert done.returncode == 1 and "wrong residual" in done.stdout
    assert forced(*halo).returncode == 0
    other = forced("true")
    assert other.returncode == 3 and "no call was delayed" in other.stderr


def test_without_debug_information_it_gives_function_and_offset(audit, stand_in, mpich):
    done = audit(stand_in.compile(HALO, "-g0"), "--steps", "2", "--bug", "copy", env=mpich.env)
    assert re.search(r"Solver::finish_residual \(halo_app\+0x\w+\)", done.output), done.output
    assert "build with -g" in done.output


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ([], 2, "-- srun"),
        (["--", "no-such-program"], 2, "no-such-program"),
        (["--ranks", "3-1", "--", "true"], 2, "list of ranks"),
        (["--traces", "nowhere"], 2, "nowhere"),
        (["--traces", "."], 2, "holds no trace"),
        (["--force", ".", "--", "true"], 2, "cannot read findings.json"),
        (["--out", "mine", "--", "true"], 2, "another --out"),
        (["--out", "mine/cases.py", "--", "true"], 2, "Choose another --out"),
        (["--out", "x" * 300, "--", "true"], 2, "File name too long"),
        (["--out", "stale", "--", "true"], 3, "no GPU call was observed"),
        (["--", "true"], 3, "no GPU call was observed"),
        (["--out", "with space", "--", "false"], 3, "ended with exit code 1"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, monkeypatch, capfd, recorder_env, words, code, said):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/cases.py").write_text("# a user's")
    (trace := Trace()).alloc()
    (tmp_path / "stale").mkdir()
    (tmp_path / "stale/old.trace").write_bytes(trace.data())
    monkeypatch.chdir(tmp_path)
    for name, value in recorder_env.items():
        monkeypatch.setenv(name, value)
    assert main(["audit", *words]) == code
    out, err = capfd.readouterr()
    assert said in err and "No race" not in out
    assert (tmp_path / "mine/cases.py").read_text() == "# a user's"


@pytest.mark.parametrize(
    ("env", "code", "said"),
    [
        ({"PATH": "", "CXX": ""}, 3, "needs a C++ compiler"),
        ({"CXX": "false"}, 3, "CXX="),
        ({"SLURM_STEP_NUM_TASKS": "8"}, 2, f"coherence audit -- srun -n 8 {sys.executable}"),
    ],
)
def test_a_wrong_setting_names_the_line_that_fixes_it(
    tmp_path, monkeypatch, capfd, env, code, said
):
    for name, value in (env | {"XDG_CACHE_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    assert main(["audit", "--out", str(tmp_path / "out"), "--", sys.executable]) == code
    assert said in capfd.readouterr().err


@pytest.mark.parametrize(
    ("run", "code"), [(Run(["app"], 0), 0), (Run(["app"], 3), 4), (Run(["app"], None), 4)]
)
def test_no_race_in_a_failed_or_killed_job_is_exit_code_4(tmp_path, run, code):
    (trace := Trace()).alloc()
    fields = {"command": run.command, "exit_code": run.exit_code}
    trace.save(tmp_path).with_name("run.json").write_text(json.dumps(fields))
    assert main(["audit", "--traces", str(tmp_path)]) == code


@pytest.mark.parametrize(
    ("function", "file", "module", "own"),
    [
        ("exchange()", "/src/halo.cpp", "/bin/app", True),
        ("halo(int, std::vector<int>&)", "/src/halo.cpp", "/bin/app", True),
        ("std::vector<int> halo<int>(int)", "/src/halo.cpp", "/bin/app", True),
        ("pack(Field&)", "/src/halo.cpp", "/bin/app", True),  # a host function with that name
        ("solve()", "/src/cg.cpp", "/lib/libcurrent.so", True),
        ("pack(double*)", "/src/halo.cpp", "/bin/app", False),  # the kernel's stub
        ("__device_stub__pack(double*)", "/src/halo.cpp", "/bin/app", False),
        ("void Kokkos::parallel_for<F>(F)", None, "/bin/app", False),
        ("forall", "/opt/raja/include/RAJA/pattern/forall.hpp", "/bin/app", False),
        ("hipMalloc<int>", "/opt/rocm/include/hip/hip_runtime_api.h", "/bin/app", False),
        ("mpi_isend_", None, "/lib/libmpifort.so.12", False),
    ],
)
def test_the_line_that_is_named_is_the_applications_own(function, file, module, own):
    assert is_own(Frame(function, file, 1, module, 0), "pack(double*)") == own

"""The recorder never harms the application, and what it has recorded survives."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from launch import coherence
from tools import need

from coherence.audit.recorder.table import ROWS
from coherence.audit.recorder.table.directives import DIRECTIVES
from coherence.audit.recorder.table.host import LIBC, OPENMP
from coherence.audit.recorder.wrappers import VERSIONS

PROGRAMS = Path(__file__).with_name("programs")
IN_HEADERS = ("dlsym", "dlclose", "pthread_create", "abort", "__assert_fail", "_exit", "_Exit")
UNNOTICED = (
    "constructor",  # first, while the recorder has looked nothing up
    "last_error",
    "failed_launch",
    "probe",
    "open_files",
    "capture",
    "unseen_capture",
    "registered_then_unmapped",
    "free_in_finalize",
    "many_threads",
    "kernel_waits_for_host",
    "kernel_ends_in_capture",
)


@pytest.fixture(scope="module")
def awkward(stand_in):
    return stand_in.compile(PROGRAMS / "awkward.cpp", "-rdynamic")


@pytest.fixture(scope="module")
def other_tool(tmp_path_factory, mpich):
    folder = tmp_path_factory.mktemp("other-tool")
    for name in ("TOOL", "PLUGIN", "LIBRARY"):
        words = f"-D{name}", "-shared", "-fPIC", PROGRAMS / "other_tool.c", "-ldl"
        subprocess.run([need("gcc"), *words, "-o", folder / f"{name}.so"], check=True)
    shutil.copy(folder / "LIBRARY.so", folder / "mca_accelerator.so")
    names = {"LD_PRELOAD": "TOOL", "PLUGIN": "PLUGIN", "LIBRARY": "LIBRARY"}
    names["COMPONENT"] = "mca_accelerator"
    paths = {variable: str(folder / f"{name}.so") for variable, name in names.items()}
    return mpich.env | paths | {"MPI_NAME": "MVAPICH2 Version: 2.3.7"}


@pytest.fixture(scope="module")
def both_runs(audit, awkward, other_tool):
    plain = subprocess.check_output([awkward, *UNNOTICED], env=os.environ | other_tool, timeout=60)
    return plain.decode(), audit(awkward, *UNNOTICED, env=other_tool)


def races(ran):
    assert ran.found, ran.output
    found = (it for it in ran.found["findings"] if it["certainty"] == "race")
    return [(it["earlier"]["call"], it["later"]["call"]) for it in found]


def traces(ran):
    return sorted(it.name.partition(".")[0] for it in (ran.folder / "traces").glob("*.trace"))


def left_open(ran):
    return [(it["earlier"]["kernel"], it["later"]["call"]) for it in ran.found["findings"]]


RACE = "hipMemsetAsync", "hipMemcpyAsync"
STORE_TO_A_WAITING_KERNEL = "wait_for(int volatile*)", "CPU"


@pytest.mark.parametrize("step", UNNOTICED)
def test_the_application_sees_the_same(both_runs, step):
    plain, ran = both_runs
    line = re.compile(rf"(?m)^{step}: .*")
    assert line.findall(ran.output) == line.findall(plain) != [], ran.output


def test_its_output_is_the_same_and_it_has_no_race(both_runs):
    plain, ran = both_runs
    assert ran.output.startswith(plain) and races(ran) == [], ran.output
    assert set(left_open(ran)) <= {STORE_TO_A_WAITING_KERNEL}
    assert ran.code == (5 if left_open(ran) else 0), ran.output


def test_the_store_for_which_a_running_kernel_waits_stays_open(audit, awkward):
    ran = audit(awkward, "kernel_waits_for_host")
    if ran.found["coverage"]["watchpoints_refused"]:
        pytest.skip("the system refuses watchpoints")
    assert (ran.code, left_open(ran)) == (5, [STORE_TO_A_WAITING_KERNEL]), ran.output


def test_a_launch_from_a_constructor_is_measured_and_one_that_waits_is_not(both_runs):
    kernels = both_runs[1].found["coverage"]["kernels"]
    assert [it["samples"] for it in kernels if "in_constructor" in str(it["stack"])] == [1]
    assert [it["samples"] for it in kernels if it["kernel"].startswith("wait_for")] == [0, 0]


def test_a_kernel_may_wait_for_a_rank_and_only_chosen_ranks_record(audit, awkward, mpich):
    command = *mpich.launcher(), awkward, "kernel_waits_for_rank"
    ran = audit(*command, options=("--ranks", "0"), env=mpich.env)
    assert (ran.code, traces(ran)) == (0, ["rank-0"]), ran.output
    assert [it["samples"] for it in ran.found["coverage"]["kernels"]] == [0]


def test_a_child_records_only_after_an_exec_and_a_shell_not_at_all(audit, awkward):
    ran = audit("sh", "-c", f"{awkward}; {awkward} fork_and_exec no_more_threads race; true")
    assert "fork_and_exec: 7\nno_more_threads: 0\n" in ran.output
    assert (races(ran), len(traces(ran))) == ([RACE], 2)
    assert ran.found["coverage"]["incomplete"] == []


def test_findings_survive_a_kill(audit, awkward):
    ran = audit(awkward, "race", "be_killed")
    assert (ran.code, races(ran), ran.found["exit_code"]) == (1, [RACE], -signal.SIGKILL)
    assert "killed by SIGKILL" in ran.output


def test_the_read_just_before_an_abort_is_found(audit, awkward):
    ran = audit(awkward, "race", "early_read", "give_up")
    watched = not ran.found["coverage"]["watchpoints_refused"]
    assert races(ran) == ([RACE, ("hipMemsetAsync", "CPU")] if watched else [RACE])
    assert ran.found["exit_code"] == -signal.SIGABRT


def test_refused_watchpoints_are_reported(audit, awkward):
    ran = audit(awkward, "refuse_watchpoints", "early_read", "race")
    assert (races(ran), ran.found["exit_code"]) == ([RACE], 0)
    assert "the system refused watchpoints" in ran.output


def test_refused_watchpoints_are_a_gap_that_can_be_accepted(audit, awkward, tmp_path):
    ran = audit(awkward, "refuse_watchpoints", "early_read")
    assert (ran.code, [it["id"] for it in ran.found["gaps"]]) == (4, ["watchpoints"]), ran.output
    assert "Operation not permitted" in ran.found["gaps"][0]["cause"]
    (known := tmp_path / "known.toml").write_text(
        '[[known]]\nid = "watchpoints"\nreason = "read by hand"\n'
    )
    done = coherence("audit", "--traces", ran.folder, "--known", known)
    assert done.returncode == 0 and "known gap: " in done.stdout, done.stdout


def test_a_limit_ends_the_trace_and_not_the_job(audit, awkward):
    runs = (
        f"COHERENCE_AUDIT_TRACE_BYTES=9000 {awkward} race many_calls last_error",
        f"{awkward} small_files race many_calls last_error",
        f"{awkward} tiny_files race last_error",
    )
    ran = audit("sh", "-c", " && ".join(runs))
    assert (races(ran), ran.found["exit_code"], ran.output.count("last_error: ")) == ([RACE], 0, 3)
    assert len(ran.found["coverage"]["incomplete"]) == len(traces(ran)) == 3
    assert [it["id"] for it in ran.found["gaps"]] == ["trace-limit", "full-disk", "empty-trace"]
    assert re.search("rank 0 is not recorded: .*File too large", ran.output)


def test_another_preloaded_wrapper_still_sees_each_call(audit, awkward, other_tool):
    ran = audit(awkward, "reduce", env=other_tool)
    assert ran.output.count("the other tool saw MPI_Allreduce") == 1
    assert races(ran) == [("hipMemsetAsync", "MPI_Allreduce")]


def test_a_library_counts_where_one_of_mpis_was_before(audit, awkward, other_tool):
    ran = audit(awkward, "reuse_addresses", env=other_tool)
    assert races(ran) == [RACE]
    assert ran.found["findings"][0]["earlier"]["stack"][0]["module"].endswith("LIBRARY.so")


def test_an_unknown_mpi_runs_and_is_named(audit, awkward, other_tool):
    ran = audit(awkward, "reduce", env=other_tool | {"MPI_NAME": "HPE MPT 2.25"})
    assert (ran.code, ran.found) == (3, None)
    assert "reduce: 0\n" in ran.output and "HPE MPT 2.25" in ran.output


def test_it_exports_its_wrappers_and_nothing_else(recorder_env):
    library = max(Path(recorder_env["XDG_CACHE_HOME"]).glob("*/*.so"), key=os.path.getmtime)
    words = need("nm"), "--dynamic", "--defined-only", "--format=just-symbols", library
    exported = subprocess.check_output(words, text=True).split()
    names = {it.partition("@")[0] for it in exported} - set(VERSIONS.values())
    host = (name for row in LIBC + OPENMP + DIRECTIVES for name in row.names.split())
    assert names == {*IN_HEADERS, *host, *(name.symbol for row in ROWS for name in row.names)}


def test_the_search_for_pointers_stays_inside_a_packed_source(audit, tmp_path):
    library, app = tmp_path / "libamdhip64.so", tmp_path / "app"
    for words in (
        ("-shared", "-fPIC", PROGRAMS / "idle_runtime.c", "-o", library),
        (PROGRAMS / "packed_face.c", library, "-o", app),
    ):
        subprocess.run([need("gcc"), *words], check=True)
    ran = audit(app)
    assert (ran.code, ran.found["coverage"]["calls"]) == (0, 2), ran.output

"""What was not seen gives exit code 4 with its cause, and what can be seen is not dropped."""

import json
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from launch import coherence
from tools import need

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture(scope="module")
def program(stand_in):
    return stand_in.compile(PROGRAMS / "unseen.cpp", "-rdynamic")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory, stand_in):
    folder = tmp_path_factory.mktemp("modules")

    def build(source, name, *flags):
        words = "-g", "-shared", "-fPIC", PROGRAMS / source, *flags, "-o", folder / name
        subprocess.run([need("gcc"), *words], check=True)

    build("other_tool.c", "plugin.so", "-DPLUGIN")
    build("module.c", "wrapper.so", "-DWRAPPER")
    build("module.c", "libhsa-runtime64.so", "-DDRIVER")
    links = f"-L{folder}", f"-L{stand_in.lib('hip')}", f"-Wl,-rpath,{folder},-z,lazy"
    build("module.c", "libsolver.so.1", *links, "-lhsa-runtime64", "-lamdhip64")
    return folder


@pytest.fixture
def audited(audit, program, libraries, mpich, tmp_path):
    def run(steps, module="libsolver.so.1", shell="{}", ranks=None, options=()):
        env = {
            "MODULE": str(shutil.copy(libraries / "libsolver.so.1", tmp_path / module)),
            "PLUGIN": str(libraries / "plugin.so"),
            "FILE": str(tmp_path / "file"),
        }
        launcher = mpich.launcher(ranks) if ranks else []
        line = shell.format(f"{shlex.join([*launcher, str(program)])} {steps}")
        return audit("sh", "-c", line, env=mpich.env | env, options=options)

    return run


def gaps(ran):
    assert ran.found, ran.output
    page = (ran.folder / "audit.html").read_text()
    for gap in ran.found["gaps"]:
        assert f"gap: {gap['cause']}" in ran.output and gap["id"] in page
    assert ran.code not in (4, 5) or "no race" not in f"{ran.output}{page}".lower()
    return [gap["id"] for gap in ran.found["gaps"]]


def findings(ran):
    assert ran.found, ran.output
    return [
        (it["certainty"], it["earlier"]["call"], it["later"]["call"])
        for it in ran.found["findings"]
    ]


def again(ran):
    done = coherence("audit", "--traces", ran.folder)
    found = json.loads((ran.folder / "findings.json").read_text())
    return done.returncode, [gap["id"] for gap in found.get("gaps", ())]


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("hsa", "HSA"),
        ("opencl", "through OpenCL (clCreateCommandQueue)"),
        ("level_zero", "through Level Zero"),
        ("entry_point", "gets from hipGetDriverEntryPoint"),
        ("novel", "hipMemsetNovel"),
        ("novel_by_name", "hipMemsetNovel"),
        ("deepbind clear", "its hipMemsetAsync"),
        ("deepbind clear unload", "RTLD_DEEPBIND"),
        ("deepbind clear_by_name", "RTLD_DEEPBIND"),
    ],
)
def test_a_module_that_passes_the_recorder_by(audited, steps, cause):
    ran = audited(f"gpu {steps} copy")
    assert ran.code == 4 and cause in ran.output, ran.output
    assert gaps(ran) == ["module:libsolver.so"]


def test_a_module_that_does_not_reach_the_gpu_is_no_gap(audited):
    assert audited("gpu deepbind idle copy").code == 0


@pytest.mark.parametrize(
    "steps", ["deepbind finish copy", "hsa copy", "deepbind finish copy many_calls kill"]
)
def test_such_a_module_may_wait(audited, steps):
    ran = audited(f"gpu memset {steps}")
    assert (ran.code, findings(ran)) == (4, [("possible", "hipMemsetAsync", "hipMemcpyAsync")])


def test_a_race_from_before_the_module_began_stands(audited):
    assert audited("gpu memset copy hsa").code == 1


def test_with_nothing_but_such_a_module_the_cause_is_named(audited):
    ran = audited("deepbind finish")
    assert ran.code == 3 and "libsolver.so.1" in ran.output and "RTLD_DEEPBIND" in ran.output


def test_a_gap_can_be_accepted_by_its_id(audited, tmp_path):
    (known := tmp_path / "known.toml").write_text(
        '[[known]]\nid = "module:libsolver.so"\nreason = "read by hand"\n'
    )
    ran = audited("gpu hsa copy", options=["--known", known])
    assert ran.code == 0 and "known gap: " in ran.output and "read by hand" in ran.output
    assert audited("gpu hsa exit", options=["--known", known]).code == 4
    ran = audited("gpu hsa memset copy", options=["--known", known])
    assert (ran.code, gaps(ran)) == (5, ["module:libsolver.so"])
    assert [it["doubts"] for it in ran.found["findings"]] == [["unseen-wait"]]


@pytest.mark.parametrize(
    "name", ["libmpi_halo.so", "libmpichannel.so", "libpsmoother.so", "libhipblaslt.so.1"]
)
def test_a_library_counts_although_its_name_is_like_a_runtimes(audited, name):
    ran = audited("gpu clear copy", module=name)
    assert findings(ran) == [("race", "hipMemsetAsync", "hipMemcpyAsync")]
    own = "unseen.cpp" if "blas" in name else "module.c"
    assert Path(ran.found["findings"][0]["earlier"]["file"]).name == own


@pytest.mark.parametrize(
    ("steps", "certainty", "earlier", "later"),
    [
        ("gpu many_pointers", "race", "hipModuleLaunchKernel", "MPI_Sendrecv"),
        ("gpu many_device_ranges", "race", "hipModuleLaunchKernel", "MPI_Sendrecv"),
        ("gpu many_host_ranges", "possible", "hipModuleLaunchKernel", "MPI_Sendrecv"),
        ("early_receive", "race", "hipMemcpyAsync", "MPI_Start"),
        ("gpu copy_to_unseen_memory", "race", "hipMemcpyAsync", "MPI_Sendrecv"),
        ("gpu memset write_file", "race", "hipMemsetAsync", "MPI_File_write_at_all"),
        ("gpu memset split_write", "race", "hipMemsetAsync", "MPI_File_write_all_begin"),
        ("gpu memset pack", "race", "hipMemsetAsync", "MPI_Pack"),
    ],
)
def test_nothing_is_dropped_in_silence(audited, steps, certainty, earlier, later):
    assert findings(audited(f"init {steps} finalize")) == [(certainty, earlier, later)]


def test_what_a_wrapper_of_mpi_init_allocates_is_seen(audited, libraries):
    line = f'LD_PRELOAD="$LD_PRELOAD {libraries}/wrapper.so" {{}}'
    assert audited("pool_in_init init launch finalize", shell=line).code == 1


def test_a_process_may_end_with__exit(audited):
    assert audited("gpu copy _exit").code == 0


def test_a_job_that_the_recorder_never_reached_is_a_gap(audited, program):
    ran = audited("init gpu finalize", ranks=2, shell=f"{program} gpu; LD_PRELOAD= {{}}")
    assert (ran.code, gaps(ran)) == (4, ["no-mpi"])


def test_force_sees_a_crash_behind_a_pipe(audit, program, recorder_env):
    command = "sh", "-c", f"{program} gpu memset copy kill | cat"
    done = coherence("audit", "--force", audit(*command).folder, "--", *command, env=recorder_env)
    assert done.returncode == 1 and "a rank failed" in done.stdout


def test_the_watch_limit_can_cost_a_proof_but_no_finding(audited):
    ran = audited("init gpu many_device_ranges finalize", options=["--watch-limit", "1"])
    assert (ran.code, gaps(ran)) == (5, [])
    assert findings(ran) == [("possible", "hipModuleLaunchKernel", "MPI_Sendrecv")]


def test_a_transfer_that_is_not_modelled_is_a_gap(audited):
    ran = audited("init gpu partitioned finalize")
    assert (ran.code, gaps(ran)) == (4, ["call:MPI_Psend_init"])


def test_a_log_that_is_written_in_finalize_is_no_gap(audited):
    ran = audited("init gpu copy_to_pageable_memory log_in_finalize finalize")
    assert (ran.code, findings(ran)) == (0, []) and "\n! " not in ran.output, ran.output


def test_a_child_of_a_rank_records_its_own_gpu_calls(audited):
    ran = audited("init in_child gpu memset copy")
    assert (findings(ran), gaps(ran)) == ([("race", "hipMemsetAsync", "hipMemcpyAsync")], [])


def test_a_rank_with_no_gpu_call_is_no_gap_but_a_lost_trace_is(audited):
    ran = audited("init rank_1_is_done gpu finalize", ranks=2, shell="{0} && {0}")
    assert (ran.code, gaps(ran)) == (0, []), ran.output
    next(ran.folder.glob("traces/rank-1.*")).unlink()
    assert again(ran) == (4, ["ranks:1"])


@pytest.mark.parametrize(
    ("prefix", "options", "expected"),
    [
        ("COHERENCE_AUDIT_TRACES=/no/such/folder", [], ["ranks:1"]),
        ("LD_PRELOAD=", ["--ranks", "all"], ["ranks:1"]),
        ("LD_PRELOAD=", ["--ranks", "0"], []),
    ],
)
def test_a_rank_that_did_not_record(audit, program, mpich, prefix, options, expected):
    rank = program, "init", "gpu", "finalize"
    command = *mpich.launcher(1), *rank, ":", "-n", "1", "env", prefix, *rank
    ran = audit(*command, env=mpich.env, options=options)
    assert ran.code == (4 if expected else 0) and gaps(ran) == expected, ran.output


def test_ranks_past_the_default_are_a_gap(audited):
    line = "for rank in $(seq 0 65); do PMI_RANK=$rank PMI_SIZE=66 {}; done"
    ran = audited("gpu", shell=line)
    assert ran.code == 4 and "ranks 64-65 did not record" in ran.output, ran.output
    assert gaps(ran) == ["default-ranks", "no-mpi"]


@pytest.mark.parametrize(("step", "gap"), [("mpi_abort", "abort:7"), ("exit", "exit-code:3")])
def test_a_failure_behind_a_pipe(audited, step, gap):
    ran = audited(f"init gpu {step}", shell="{} | cat")
    assert (ran.found["exit_code"], ran.code) == (0, 4) and gaps(ran) == [gap]


@pytest.mark.parametrize("size", [0, 20, None])
def test_a_run_file_that_is_cut_or_lost(audited, size):
    ran = audited("gpu")
    path = ran.folder / "traces/run.json"
    path.unlink() if size is None else path.write_bytes(path.read_bytes()[:size])
    assert (ran.code, again(ran)) == (0, (4, ["unknown-exit-code"]))


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ("gpu hang_in_dlopen abort", -signal.SIGABRT),
        ("gpu hang_in_dlopen assert", -signal.SIGABRT),
        ("gpu memset early_read hang_in_loader abort", -signal.SIGABRT),
    ],
)
def test_a_watchdog_can_abort_while_a_thread_hangs_in_the_loader(audited, steps, code):
    assert audited(steps, shell="exec {}").found["exit_code"] == code


def test_the_names_of_mpis_own_libraries():
    from coherence.audit.recorder.modules import INTERNAL

    names = """
        libmpi.so.40.40.7 libmpi_cray.so.12.0.0 libmpi_gnu_123.so.12 libmpi_gtl_hsa.so.0.1.0
        libmpi_usempif08.so.40 libmpifort_cray.so.12 libmpich.so.12 libfabric-1a2b3c4d.so.1.2
        libuct_rocm.so.0 libpsm2.so.2 libhsa-runtime64.so.1.14.60303 libcudart.45da57e3.so.12
        mca_accelerator_cuda.so libnccl-net.so libcuda.so.580.178.04 libnvrtc.so.13.0.88
    """
    assert [name for name in names.split() if not re.match(INTERNAL, name)] == []

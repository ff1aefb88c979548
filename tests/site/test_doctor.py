"""`coherence doctor`, and the same fatal checks in `coherence run`."""

import re
from pathlib import Path

import pytest
from launch import ROOT, coherence, python

SIM = "--backend", "sim"
ABORTS = "#include <stdlib.h>\nint MPI_Init_thread() { abort(); }"
CRAY = "MPI VERSION    : CRAY MPICH version 8.1.31.9 (ANL base 3.4a2)"


def table(done):
    """Each check's level. Every check speaks once, and every fault has a fix."""
    assert "Traceback" not in done.stderr
    rows = re.findall(r"^(ok|warning|fatal) +(.{16}) (\S.*(?:\n {26}.*)*)", done.stdout, re.M)
    levels = {name.strip(): level for level, name, _ in rows}
    assert len(levels) == len(rows)
    assert all(("fix: " in text) == (level != "ok") for level, _, text in rows)
    assert done.returncode == (3 if "fatal" in levels.values() else 0), done.stderr
    return levels


def faults(done):
    return {name: level for name, level in table(done).items() if level != "ok"}


def test_a_sound_job_is_ready_and_the_manual_has_every_check():
    done = coherence("doctor", *SIM, "--require", "host-access,device-mpi,multi-gpu", ranks=3)
    levels = table(done)
    assert set(levels.values()) == {"ok"}
    assert {"launcher", "GPU", "gate", "streams", "multi-gpu"} <= set(levels)
    assert "3 ranks" in done.stdout
    assert done.stdout.endswith("Ready, on the simulator.\n")
    manual = Path(ROOT, "docs/install.md").read_text()
    assert [name for name in levels if f"`{name}`" not in manual] == []


def test_all_faults_are_told_at_once():
    quirks = [f"--quirk={name}" for name in ("one-gpu", "no-host-access", "shared-queues")]
    words = *SIM, *quirks, "--require=multi-gpu", "--expect-rocm=6.2"
    done = coherence("doctor", *words, env={"HIP_LAUNCH_BLOCKING": "1"}, ranks=2)
    assert faults(done) == {
        "runtime": "fatal",
        "serializing": "fatal",
        "streams": "warning",
        "host-access": "warning",
        "multi-gpu": "fatal",
    }
    assert done.stderr.count("not ready") == 1


NO_GATE = """
launch = Runtime.kernel
Runtime.kernel = lambda self, name, *rest: (
    (lambda: None) if name == "gate" else launch(self, name, *rest)
)
"""
NO_COMPILER = """
Sim.compile = lambda self, sources, arch: compile_in_subprocess("absent", sources, arch)
"""
NO_MEMORY = """
def alloc(*_):
    raise GpuError("hipHostMalloc failed")
Runtime.alloc = alloc
"""


@pytest.mark.parametrize(
    ("patch", "cause", "fix"),
    [
        (NO_GATE, "does not hold", "Unset whatever serializes"),
        (NO_COMPILER, "No module named", "Check that the compiler"),
        (NO_MEMORY, "hipHostMalloc failed", "try another node"),
    ],
    ids=["gate", "compiler", "call"],
)
def test_a_fault_on_the_way_to_a_gate_has_its_cause_and_then_its_fix(patch, cause, fix):
    code = f"""
import sys
from coherence.cli import main
from coherence.gpu import GpuError, Runtime
from coherence.gpu.compiler import compile_in_subprocess
from coherence.gpu.sim import Sim
{patch}
sys.exit(main(["doctor", "--backend", "sim"]))
"""
    done = python("-c", code, ranks=2)
    assert faults(done) == {"gate": "fatal"}
    assert done.stdout.index(cause) < done.stdout.index(f"fix: {fix}")


def test_it_goes_on_after_a_launcher_that_does_not_match():
    env = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_PROCID": "0", "AMD_SERIALIZE_KERNEL": "3"}
    done = coherence("doctor", *SIM, env=env)
    assert faults(done) == {"launcher": "fatal", "serializing": "fatal", "gate": "warning"}
    assert "--mpi=pmi2" in done.stdout
    other = coherence("doctor", *SIM, env=env | {"SLURM_PROCID": "5"})
    assert (other.returncode, other.stdout, other.stderr) == (3, "", "")


def test_it_goes_on_with_neither_mpi_nor_a_gpu(hip):
    runtime = hip("lib/libamdhip64.so.6.2.60204", 60241134)
    env = {
        "MPI4PY_LIBMPI": "/nonexistent",
        "ROCM_PATH": str(runtime.parent.parent),
        "LD_LIBRARY_PATH": str(runtime.parent),
    }
    done = coherence("doctor", "--backend", "hip", "--expect-rocm", "rocm/6.2.4", env=env)
    assert faults(done) == {"launcher": "fatal", "GPU": "fatal", "gate": "warning"}
    assert "ROCm 6.2.4 is loaded" in done.stdout


@pytest.mark.parametrize("command", ["doctor", "run"])
@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ({"MPICH_GPU_SUPPORT_ENABLED": "1"}, "gtl/lib/libmpi_gtl_hsa.so"),
        ({"LOADEDMODULES": "cray-mpich/8.1.31"}, "pip uninstall mpich"),
    ],
    ids=["no GTL", "wheel"],
)
def test_an_mpi_that_would_abort_is_never_started(banner, tmp_path, command, setting, fix):
    env = setting | {"LD_PRELOAD": str(banner(CRAY, f"\n{ABORTS}"))}
    done = coherence(command, *SIM, env=env, ranks=2, cwd=tmp_path)
    assert done.returncode == 3
    assert (done.stdout + done.stderr).count(fix) == 1


@pytest.mark.parametrize(
    ("words", "env", "said"),
    [
        ((), {"AMD_SERIALIZE_COPY": "3"}, "unset AMD_SERIALIZE_COPY"),
        (("--expect-rocm", "6.2.4"), {}, "ROCm 6.2.4 was expected"),
    ],
)
def test_run_makes_the_fatal_checks_itself(tmp_path, words, env, said):
    done = coherence("run", *SIM, *words, "--out", tmp_path / "out.jsonl", env=env, ranks=2)
    assert (done.returncode, done.stderr.count(said)) == (3, 1)
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize("words", [("--expect-rocm", "latest"), ("--quirk", "lazzy")])
def test_bad_arguments(words):
    done = coherence("doctor", *SIM, *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert words[1] in done.stderr

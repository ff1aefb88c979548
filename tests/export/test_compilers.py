"""The vendors' own compilers, which need no GPU. benchmarks/reproducers.py does the whole lot."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from launch import ROOT, coherence, python
from tools import need

CASES = Path(__file__).with_name("every_step.py")


@pytest.fixture(params=["hip", "cuda"])
def api(request):
    if request.param == "hip":
        need("hipcc", "hipcc, which .ci/rocm fetches")
    elif not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    return request.param


def rccl_header(folder):
    """No package has AMD's own, so it comes from what hip-python made of it."""
    rocm = Path(os.environ["COHERENCE_TEST_ROCM"])
    paths = {"PYTHONPATH": f"{rocm}/hip-python-7.2", "LD_LIBRARY_PATH": f"{rocm}/runtime/lib"}
    declared = python(ROOT / "tests/hip/stand_in/declarations.py", "rccl", env=paths)
    assert declared.returncode == 0, declared.stderr
    (folder / "rccl").mkdir()
    (folder / "rccl/rccl.h").write_text(declared.stdout)


def test_one_variant_for_each_form_of_step_compiles(api, tmp_path):
    words = "compile", "--sample", "--api", api, "--cases", CASES, "--mpiexec", need("mpiexec")
    with_rccl = api == "hip" and "COHERENCE_TEST_ROCM" in os.environ
    if with_rccl:
        rccl_header(tmp_path)
    flags = "-Wall -Werror" if api == "hip" else "-Werror all-warnings"
    words += (f"--flags={flags} -I{tmp_path}",)
    done = python(ROOT / "benchmarks/reproducers.py", *words, timeout=600)
    assert not (with_rccl and "rccl.h" in done.stdout), done.stdout
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stdout


def test_the_build_line_gives_a_program_that_declines_without_a_gpu(api, tmp_path):
    written = coherence("export", "memset_then_cpu", "--cases", CASES, "--api", api).stdout
    (tmp_path / "repro.cpp").write_text(written)
    (line,) = re.findall(r"^// Build: (.*)", written, re.M)
    subprocess.run(line, shell=True, cwd=tmp_path, check=True)
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    if api == "hip" and "COHERENCE_TEST_ROCM" in os.environ:
        hidden["LD_LIBRARY_PATH"] = f"{os.environ['COHERENCE_TEST_ROCM']}/hipcc/lib"
    done = subprocess.run(
        [tmp_path / "repro"], env=os.environ | hidden, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert "no GPU was found" in done.stderr

"""`coherence export --results`, and the header's lines for a Cray."""

import json
import lzma
import re
import subprocess

import pytest
from launch import ROOT
from results.made_up import file, result
from runner.running import CASES

from coherence.cli import main
from coherence.export.observed import observed
from coherence.program.loading import from_files

SMOKE = ROOT / "reports/h200/8-ranks-smoke.jsonl.xz"
RECORDED = ROOT / "reports/ucx/ucx-1.15.0.jsonl"
MEMSET = "memset_then[observer=copy,offset=0,sync=none]"
OURS = "--cases", CASES


@pytest.fixture
def export(capsys):
    def call(*words, code=0):
        assert main(["export", *map(str, words)]) == code
        out, err = capsys.readouterr()
        assert not (out if code else err)
        return out or err

    return call


@pytest.fixture
def results(tmp_path):
    """Writes a run of memset_send on an AMD node, with these changes to its two lines."""
    (variant,) = (each for each in from_files([CASES]) if each.id == "memset_send")

    def write(run=None, row=None, arch="gfx942:sramecc+:xnack-"):
        place = {"rank": 0, "host": "nid7", "gpu": "MI300A", "arch": arch, "pci": "", "visible": 1}
        first = {"type": "run", "backend": "hip", "simulated": False, "ranks": 2, "label": ""}
        first |= {"user": "ada", "account": "project_9", "placements": [place], "kit": "0.0.9"}
        second = {"type": "result", "id": variant.id, "case": variant.case, "ordered": False}
        second |= {"hash": variant.listing.hash, "verdict": "exposed"}
        lines = first | (run or {}), second | (row or {})
        (tmp_path / "run.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
        return "memset_send", "--results", tmp_path / "run.jsonl"

    return write


def header(text):
    return " ".join(text.partition("#include")[0].replace("//", " ").split())


def code(text):
    return re.sub(r"//.*", "", text).split()


def test_the_header_has_the_versions_the_rate_and_the_first_wrong_value(export):
    text = export(MEMSET, "--results", RECORDED)
    assert re.search(r"CUDA 13\.0, NVIDIA H200.*Open MPI 4\.1\.6, UCX 1\.15\.0", header(text))
    assert all(fact in header(text) for fact in ("4 of 4", "0 of 20", "0x1f17e377", "0x66666666"))
    assert "cudaMemset(" in text and "SIMULATED" not in text and "ROCm 5.4.0" not in text


def test_a_row_of_the_call_table_has_its_rate(export):
    rows = map(json.loads, lzma.decompress(SMOKE.read_bytes()).splitlines())
    row = next(row for row in rows if row["type"] == "call" and row["early"])
    text = export(row["id"], "--results", SMOKE)
    assert f"had finished in {row['early']} of {row['trials']} trials" in header(text)


@pytest.mark.parametrize("form", [(), ("--plain",)])
def test_text_from_results_stays_a_comment_and_names_nobody(export, results, form):
    words = "x\nint y; \\"
    stack = {"runtime": words, "modules": [words], "environment": {"HIP_X": "/home/ada"}}
    run, row = {"stack": stack, "simulated": True}, {"reason": f"rank 0 on nid7: {words}"}
    text = export(*results(run, row, arch="$(id)"), *OURS, *form)
    assert code(text) == code(export("memset_send", *OURS, *form))
    assert not re.search(r"\\$|\bada\b|project_9|nid7|arch=\$", text, re.M)
    assert "SIMULATED" in text


def test_what_did_not_run_in_that_file_is_refused(export, results, tmp_path):
    assert "had other steps" in export(*results(row={"hash": "0"}), *OURS, code=2)
    assert "add --cases FILE.py; else use coherence 0.0.9" in export(*results(), code=2)
    assert "Leave out --api" in export(*results(), *OURS, "--api", "cuda", code=2)
    assert "Did you mean memset_send?" in export("memset_sned", *results()[1:], code=2)
    assert "is a folder" in export(MEMSET, "--results", tmp_path, code=2)
    assert "not a results file" in export(MEMSET, "--results", CASES, code=2)


@pytest.mark.parametrize("form", [(), ("--plain",)])
def test_the_cray_lines_give_the_commands_of_olcfs_guide(export, results, form):
    text = export(*results({"peers": "network", "nodes": 2}), *OURS, *form)
    lines = re.search(r"^// Cray: (.*(?:\n// +MPICH.*)?)", text, re.M)[1].replace("//", "")
    cray = {
        "MPICH_DIR": "/mpich",
        "CRAY_XPMEM_POST_LINK_OPTS": "-L/xpmem",
        "PE_MPICH_GTL_DIR_amd_gfx942": "-L/gtl",
        "PE_MPICH_GTL_LIBS_amd_gfx942": "-lmpi_gtl_hsa",
        "CRAY_LD_LIBRARY_PATH": "/cray",
        "LD_LIBRARY_PATH": "/rocm",
    }
    tools = "hipcc() { echo $*; }; srun() { echo $MPICH_GPU_SUPPORT_ENABLED $LD_LIBRARY_PATH $*; }"
    command = ["/bin/bash", "-uec", f"{tools}\n{lines}"]
    build, run = subprocess.check_output(command, env=cray, text=True).splitlines()
    assert build.startswith("--offload-arch=gfx942 ")
    assert build.endswith("/mpich/include -L/mpich/lib -lmpi -L/xpmem -lxpmem -L/gtl -lmpi_gtl_hsa")
    assert run == "1 /cray:/rocm -N 2 -n 2 --gpus-per-node=1 ./repro"


def test_a_violation_has_its_stored_reason():
    made = result("a", "violation", reason="broken: a stream keeps its order (documented)")
    (line,) = (each for each in observed(file(made), made) if each.startswith("Result: violation"))
    assert line.endswith(made.reason)

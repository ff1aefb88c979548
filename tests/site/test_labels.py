"""A run is named after what was loaded."""

import json
import os
from types import SimpleNamespace

import msgspec
import pytest
from launch import python

from coherence.errors import InputError
from coherence.site import environment, mpi, rocm

CORE = """int getROCmVersion(unsigned *a, unsigned *b, unsigned *c) {
    *a = 6; *b = 2; *c = 1; return 0; }"""


@pytest.mark.parametrize(
    ("suffix", "number", "files", "release"),
    [
        ("6.2.60204", 60241134, {}, "6.2.4"),
        ("6.10.61002", 61050000, {}, "6.10.2"),
        ("6.2.60204", 60241134, {".info/version": "6.2.0-66"}, "6.2.4"),
        ("6.2.41134-65d174c", 60241134, {".info/version": "6.2.4-139\n"}, "6.2.4"),
        ("6.3.42134", 60342134, {"conda-meta/hip-runtime-amd-6.3.3-h1_1.json": ""}, "6.3.3"),
        ("7.15.26333", 71526333, {".info/version": "10.0.0"}, "10.0.0"),
        ("7.0.51831", 70051831, {}, None),  # a build number, not ROCm 5.18.31
        ("6.2.41134", 60241134, {".info/version": "5.7.1-98"}, None),  # another release's folder
        ("6.2.41134", 60241134, {".info/version": ""}, None),
        ("6.2.60204", 60443484, {}, None),  # a renamed file
    ],
)
def test_the_release_comes_from_the_library_and_its_folder(
    tmp_path, monkeypatch, suffix, number, files, release
):
    monkeypatch.setenv("ROCM_PATH", "/opt/rocm-6.2.9")
    prefix = tmp_path / "rocm-6.2.9"
    for name, text in files.items():
        (prefix / name).parent.mkdir(parents=True)
        (prefix / name).write_text(text)
    assert rocm.release(f"{prefix}/lib/libamdhip64.so.{suffix}", number) == release


def test_a_rocm_stack_names_the_mapped_files_and_not_the_module(probe, hip, library):
    runtime = hip("lib/libamdhip64.so.6.2.41134", 60241134)
    hsa = library("lib/libhsa-runtime64.so.1.14.0")
    library("lib/librocm-core.so.1", CORE)
    found = probe(preload=[runtime, hsa], env={"LOADEDMODULES": "rocm/6.4.2:craype/2.7"})
    parts = found["stack"]["components"]
    assert found["label"] == "ROCm 6.2.1"
    assert parts["HIP"] == {"version": "6.2.41134", "path": str(runtime)}
    assert parts["HSA"] == {"version": "1.14.0", "path": str(hsa)}
    assert "libmpi" in parts["MPI"]["path"]
    assert found["stack"]["modules"] == ["craype/2.7", "rocm/6.4.2"]


def test_an_unknown_release_is_not_guessed(probe, hip):
    runtime = hip("lib/libamdhip64.so.6.2.41134", 60241134)
    found = probe(preload=[runtime])
    assert (found["label"], found["stack"]["version"]) == ("HIP 6.2.41134", None)
    assert found["runtime"]["level"] == "warning"
    assert probe("--expect", "6.2", preload=[runtime])["runtime"]["level"] == "fatal"


def test_cuda_is_named_after_the_driver(library):
    driver = library("libcuda.so.1", "int cuDriverGetVersion(int *v) { *v = 12040; return 0; }")
    runtime = SimpleNamespace(api="cuda", version=13030, binding=SimpleNamespace(simulated=False))
    code = f"""
from types import SimpleNamespace as namespace
from coherence.site.stack import default_label, describe
stack = describe({runtime})
print(default_label(stack), stack.components["CUDA runtime"].version, sep="|")
"""
    done = python("-c", code, env={"LD_PRELOAD": str(driver)})
    assert done.stdout == "CUDA 12.4|13.3\n", done.stderr


def test_transports_report_their_own_versions(probe, library):
    ucx = 'char *ucp_get_version_string(void) { return "1.17.3"; }'
    fabric = "unsigned fi_version(void) { return 1 << 16 | 22; }"
    files = [library("libucp-0a1b2c.so.0", ucx), library("libfabric-3d4e.so.1", fabric)]
    parts = probe(preload=files)["stack"]["components"]
    assert (parts["UCX"]["version"], parts["libfabric"]["version"]) == ("1.17.3", "1.22")


@pytest.mark.parametrize("words", [["--sim"], []], ids=["simulator", "stand-in"])
def test_a_simulated_run_carries_no_rocm_version(probe, library, words):
    source = "int coherence_stand_in; int hipRuntimeGetVersion(int *v) { return *v = 60241134; }"
    settings = {
        "LOADEDMODULES": "rocm/6.2.4:amd-mixed/6.2.4:ROCm/6.2.4-cpeGNU:gcc/13",
        "ROCM_PATH": "/opt/rocm-6.2.4",
        "ROCM_HOME": "/opt/rocm-6.2.4",
        "ROCM_VERSION": "6.2.4",
        "HSA_XNACK": "1",
    }
    runtime = library("libamdhip64.so.6.2.60204", source)
    found = probe(*words, "--expect", "6.2.4", preload=[runtime], env=settings)
    stack = found["stack"]
    assert (found["label"], stack["version"], stack["modules"]) == ("simulator", None, ["gcc/13"])
    assert not {"HIP", "HSA", "hip-python"} & set(stack["components"])
    assert "6.2.4" not in json.dumps(stack)
    assert stack["environment"]["HSA_XNACK"] == "1"
    assert found["runtime"]["level"] == "fatal"


def test_another_launch_sees_the_same_stack(probe):
    assert probe("--sim")["stack"] == probe("--sim", ranks=3)["stack"]


def test_only_lasting_settings_are_recorded(monkeypatch):
    kept = {
        "AMD_OPT_FLUSH": "0",
        "FI_CXI_RDZV_THRESHOLD": "2048",
        "MPICH_GPU_IPC_THRESHOLD": "1024",
        "NCCL_PROTO": "Simple",
        "OMPI_MCA_pml": "ucx",
        "UCX_TLS": "self,sm",
    }
    dropped = [
        *("HOME", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
        *("OMPI_MCA_orte_hnp_uri", "OMPI_MCA_ess_base_vpid", "OMPI_MCA_initial_wdir"),
        *("OMPI_MCA_num_procs", "OMPI_MCA_orte_precondition_transports", "OMPI_MCA_pmix"),
        *("MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "FI_CXI_COLL_JOB_ID", "FI_PSM3_UUID"),
        *("CUDA_MPS_PIPE_DIRECTORY", "UCX_NET_DEVICES", "AMD_API_KEY", "GPU_cloud_token"),
        "NCCL_HOSTID",
    ]
    odd = {"AMD_MIRROR": "https://me:word@example.org", "HSA_ODD": os.fsdecode(b"\xff")}
    monkeypatch.setattr(os, "environ", kept | dict.fromkeys(dropped, "1") | odd)
    recorded = msgspec.json.decode(msgspec.json.encode(environment.variables()))
    assert recorded.pop("HSA_ODD").startswith("sha256:")
    assert recorded == kept


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("MPICH Version:\t4.0.2\nMPICH Release date:\tThu", "MPICH 4.0.2"),
        ("Open MPI v5.0.1rc2, package: Open MPI me@host Distribution", "Open MPI 5.0.1rc2"),
        ("MPI VERSION    : CRAY MPICH version 8.1.31.9 (ANL base 3.4a2)", "Cray MPICH 8.1.31.9"),
        ("MVAPICH2 Version      :\t2.3.7\n", "MVAPICH2 2.3.7"),
        ("Intel(R) MPI Library 2021.10 for Linux* OS", "Intel(R) MPI Library 2021.10"),
        ("Homemade", "Homemade"),
    ],
)
def test_mpi_banners(text, name):
    assert mpi.short_version(text) == name


@pytest.mark.parametrize("text", ["6.2.4", "6.2", "6", "rocm/6.2.4", " ROCm 6.2 ", "6.2.4-139"])
def test_expectations_that_are_met(text):
    assert rocm.meets("6.2.4", rocm.parse_version(text))


@pytest.mark.parametrize(
    ("loaded", "text"), [("6.10.0", "6.1"), ("6.2.41", "6.2.4"), ("7.0.0", "6")]
)
def test_expectations_that_are_not(loaded, text):
    assert not rocm.meets(loaded, rocm.parse_version(text))


@pytest.mark.parametrize("text", ["", "latest", "6.x", "6.2.4,6.4.2", "cuda/12.4"])
def test_an_expectation_must_be_a_version(text):
    with pytest.raises(InputError, match="--expect-rocm"):
        rocm.parse_version(text)

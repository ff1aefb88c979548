"""What the scripts give each rank, under real Slurm and Lmod, with probe.sh in Python's place."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from launch import ROOT
from tools import need

from coherence.jobscript.profile import JOBS, load, sites

PROBE = Path(__file__).with_name("probe.sh")
AWKWARD = "a b'c\"d $(touch x) `touch x`; #"
SLURM_SITES = [site for site in sites() if load(site).scheduler == "slurm"]


def seen(folder, step, rank=0):
    entries = (folder / f"{step}.jsonl.rank{rank}").read_text().split("\0")
    return dict(entry.split("=", 1) for entry in entries)


def failures(folder):
    return {path.stem: path.read_text().strip() for path in folder.glob("*.failed")}


def launches(folder, step):
    return len((folder / f"{step}.jsonl.launches").read_text().split())


def assert_gpu_aware(rank, root, api="hsa"):
    assert rank["LD_PRELOAD"].split(":")[0] == f"{root}/gtl/lib/libmpi_gtl_{api}.so"
    assert rank["LD_LIBRARY_PATH"].split(":")[0] == f"{root}/lib"
    assert rank["MPICH_GPU_SUPPORT_ENABLED"] == "1"


@pytest.mark.parametrize("site", SLURM_SITES)
def test_slurm_takes_each_sites_script(site, slurm, script, modules, cray, tmp_path):
    """It is submitted with no module loaded, as after `module purge`."""
    profile, out = load(site), tmp_path / "out"
    paired = any("{cpe}" in name for name in profile.modules)
    version = "24.11:6.2.4" if paired else "6.2.4"
    path = script("--site", site, "--account", "a", "--rocm", version, "--python", PROBE)
    code, log = slurm.job(path, out, cwd=tmp_path, env=modules(cray))
    assert (code, failures(out)) == (0, {}), log

    cell = ("cuda" if site == "nvidia" else "rocm") + "-6.2.4"
    if paired:
        cell += "-cpe-24.11"
    one, every = (
        [seen(out, step, rank) for rank in range(profile.gpus)]
        for step in (cell, f"{cell}.all-gpus")
    )
    gpus = [str(gpu) for gpu in range(profile.gpus)]
    assert {rank.get("ROCR_VISIBLE_DEVICES") for rank in every} <= {None, ",".join(gpus)}
    mpich = "8.1.31" if paired else "9.0.1"
    loaded = ":".join(profile.modules).replace("{cray-mpi}", f"PrgEnv-cray/8:cray-mpich/{mpich}")
    assert one[0]["LOADEDMODULES"] == loaded.format(cpe="24.11", version="6.2.4")
    assert "device-mpi" in one[0]["ARGS"]
    assert "multi-gpu" not in one[0]["ARGS"]
    assert "device-mpi,multi-gpu\n--family\nmulti-gpu" in every[0]["ARGS"]
    if profile.backend == "hip":
        assert "--expect-rocm\n6.2.4\n" in one[0]["ARGS"]
    if profile.visible:
        assert [rank[profile.visible] for rank in one] == gpus
    if site == "frontier":  # this cluster's GPUs are next to no core, so `closest` gives all
        assert "gpu:closest" in one[0].values()
        assert "gpu:closest" not in every[0].values()
    if profile.cray:
        assert_gpu_aware(one[0], tmp_path / "mpich" / mpich)


def test_two_nodes_add_a_step_across_the_network(slurm, script, modules, cray, tmp_path):
    path = script("--site", "lumi", "--nodes", 2, "--python", PROBE)
    code, log = slurm.job(path, "out", cwd=tmp_path, env=modules(cray))
    assert code == 0, log
    ranks = [seen(tmp_path / "out", "rocm-default.network", rank) for rank in range(16)]
    assert [(rank["SLURMD_NODENAME"], rank["ROCR_VISIBLE_DEVICES"]) for rank in ranks] == [
        (node, str(gpu)) for node in ("n1", "n2") for gpu in range(8)
    ]
    assert "--peers\nnetwork" in ranks[0]["ARGS"]
    assert "--expect-rocm" not in ranks[0]["ARGS"]


@pytest.fixture
def small(tmp_path):
    (tmp_path / "small.toml").write_text('gpus = 1\nmodules = ["stack/{version}"]')
    return "--site", tmp_path / "small.toml", "--python", PROBE


def test_text_stays_text(slurm, script, modules, small, tmp_path):
    out, cases = tmp_path / AWKWARD, tmp_path / f"{AWKWARD}.py"
    cases.write_text((ROOT / "docs/examples/halo.py").read_text())
    small[1].write_text(small[1].read_text() + f"\nvariables = [{json.dumps('MINE=' + AWKWARD)}]")
    path = script(
        *(*small, "--account", AWKWARD, "--sweep", f"UCX_TLS={AWKWARD}"),
        *("--sweep", "HSA_XNACK=unset", "--", "--cases", cases),
    )
    env = modules({"stack/1": {"HSA_XNACK": 1}})
    code, log = slurm.job(path, out, cwd=tmp_path, env=env)
    assert code == 0, log
    (results,) = out.glob("*.jsonl")
    rank = seen(out, results.stem)
    assert rank["SLURM_JOB_ACCOUNT"] == rank["UCX_TLS"] == rank["MINE"] == AWKWARD
    assert f"--cases\n{cases}\n" in rank["ARGS"]
    assert "HSA_XNACK" not in rank
    assert rank["COHERENCE_SWEPT"] == "UCX_TLS,HSA_XNACK"
    assert not (tmp_path / "x").exists()


def test_a_bad_cell_costs_itself_alone_and_a_second_job_goes_on(
    slurm, script, modules, small, tmp_path
):
    out = tmp_path / "out"
    path = script(*small, "--rocm", "1,2,3,4,5", "--launches", 3, "--time", "0:25")
    endings = {"stack/1": "hang", "stack/2": "crash", "stack/3": "refuse"}
    env = modules({name: {"PROBE": ending} for name, ending in endings.items()} | {"stack/5": {}})
    _, log = slurm.job(path, out, cwd=tmp_path, env=env)
    assert failures(out) == {
        "rocm-1": "its share of the job's time ran out",
        "rocm-2": "still unfinished after 3 launches",
        "rocm-3": "GPU support is off",
        "rocm-4": "the module stack/4 did not load",
    }, log
    assert [launches(out, f"rocm-{n}") for n in (1, 2, 3, 5)] == [1, 3, 1, 1]

    slurm.job(path, out, cwd=tmp_path, env=modules({f"stack/{n}": {} for n in range(1, 6)}))
    assert failures(out) == {}
    assert [launches(out, f"rocm-{n}") for n in range(1, 6)] == [2, 4, 2, 1, 1]


def test_a_launch_that_fails_to_start_gets_one_more_chance(slurm, script, modules, small, tmp_path):
    env = modules({"stack/1": {"PROBE": "flaky"}, "stack/2": {"PROBE": "abort"}})
    _, log = slurm.job(script(*small, "--rocm", "1,2"), tmp_path, cwd=tmp_path, env=env)
    assert failures(tmp_path) == {"rocm-2": "the launch failed; see rocm-2.log"}, log
    assert [launches(tmp_path, f"rocm-{n}") for n in (1, 2)] == [2, 2]


def test_a_job_that_is_killed_leaves_its_other_cells_marked(script, tmp_path):
    (tmp_path / "dies.toml").write_text('after_modules = [": $version; kill -9 $$; exit"]')
    path = script("--site", tmp_path / "dies.toml", "--rocm", "1,2", "--python", PROBE)
    assert subprocess.run(["bash", path, tmp_path], capture_output=True).returncode == -9
    assert sorted(failures(tmp_path)) == ["rocm-1.pending", "rocm-2.pending"]


def test_a_python_without_the_kit_ends_the_job_at_once(script, tmp_path):
    path = script("--site", "slurm", "--python", "false")
    done = subprocess.run(["bash", path, tmp_path], capture_output=True, text=True)
    assert done.returncode == 3
    assert "lacks the kit" in done.stderr


def test_the_flux_script_reaches_its_ranks(script, modules, cray, tmp_path):
    """Flux itself is not packaged for this system: a function drops its options and runs rank 0."""
    flux = """flux() { echo "flux $*"; shift; while [[ $1 == -* ]]; do shift; done; "$@"; }"""
    path = script("--site", "flux", "--rocm", "6.2.4", "--python", PROBE)
    done = subprocess.run(
        ["bash", "-c", f'{flux}; export -f flux; bash "$@"', "-", path, tmp_path],
        env=os.environ | modules(cray),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, failures(tmp_path)) == (0, {}), done.stdout
    one, every = [line for line in done.stdout.splitlines() if line.startswith("flux run")]
    assert "--nodes=1 --exclusive --tasks-per-node=4 --setopt=exit-on-error" in one
    assert "mpibind=off" in every
    assert "mpibind=off" not in one
    assert "--expect-rocm\n6.2.4" in seen(tmp_path, "rocm-6.2.4.all-gpus")["ARGS"]
    assert_gpu_aware(seen(tmp_path, "rocm-6.2.4"), tmp_path / "mpich/9.0.1")


def submitted_with(names, env):
    """The environment of a shell that has loaded these modules."""
    line = 'source "$MODULESHOME/init/bash" && module load "$@" && env -0'
    done = subprocess.run(
        ["bash", "-c", line, "-", *names],
        env={"PATH": os.defpath} | env,
        capture_output=True,
        text=True,
        check=True,
    )
    found = dict(entry.split("=", 1) for entry in done.stdout.split("\0")[:-1])
    del found["PATH"]
    return found


@pytest.mark.parametrize(
    ("site", "versions", "cell", "mpich"),
    [
        ("lumi", "25.09:6.2.4", "rocm-6.2.4-cpe-25.09", "9.0.1"),
        ("setonix", "6.2.4", "rocm-6.2.4", "8.1.31"),
    ],
)
def test_a_cpe_changes_the_loaded_mpi_and_nothing_changes_the_compiler(
    site, versions, cell, mpich, slurm, script, modules, cray, tmp_path
):
    env = submitted_with(["PrgEnv-gnu", "cray-mpich/8.1.31"], modules(cray))
    path = script("--site", site, "--rocm", versions, "--python", PROBE)
    _, log = slurm.job(path, tmp_path, cwd=tmp_path, env=env)
    assert failures(tmp_path) == {}, log
    assert seen(tmp_path, cell)["PE_ENV"] == "GNU"
    assert_gpu_aware(seen(tmp_path, cell), tmp_path / "mpich" / mpich)


def link_to_a_hip_that_is_not_loaded(root):
    hip, cc = root / "libamdhip64.so.7", [need("cc"), "-shared", "-Wl,--no-as-needed"]
    subprocess.run([*cc, f"-Wl,-soname,{hip.name}", "-o", hip, "-xc", "/dev/null"], check=True)
    subprocess.run([*cc, "-o", root / "gtl/lib/libmpi_gtl_hsa.so", hip], check=True)


def test_a_cell_without_a_usable_gtl_says_why_and_launches_nothing(
    slurm, script, modules, small, cray, tmp_path
):
    good, unmet = tmp_path / "mpich/8.1.31", tmp_path / "mpich/9.0.1"
    link_to_a_hip_that_is_not_loaded(unmet)
    roots = {"stack/2": tmp_path, "stack/3": unmet, "stack/4": good}
    files = {name: {"CRAY_MPICH_ROOTDIR": root} for name, root in roots.items()}
    small[1].write_text(small[1].read_text() + "\ncray = true")
    path, out = script(*small, "--rocm", "1,2,3,4"), tmp_path / "out"
    env = modules(files | {"stack/1": {}}) | {"LD_LIBRARY_PATH": "/mine"}
    _, log = slurm.job(path, out, cwd=tmp_path, env=env)
    said = failures(out)
    assert sorted(said) == ["rocm-1", "rocm-2", "rocm-3"], log
    assert "CRAY_MPICH_ROOTDIR is not set. Load a PrgEnv and cray-mpich" in said["rocm-1"]
    assert f"{tmp_path}/gtl/lib/libmpi_gtl_hsa.so is missing" in said["rocm-2"]
    assert "needs libamdhip64.so.7" in said["rocm-3"]
    assert [file.name for file in out.glob("*.launches")] == ["rocm-4.jsonl.launches"]
    assert seen(out, "rocm-4")["LD_LIBRARY_PATH"] == "/mine"  # an empty entry is the current folder


def test_a_simulated_sweep_does_not_ask_cray_mpich_for_gpu_support(
    slurm, script, modules, cray, tmp_path
):
    path = script("--site", "lumi", "--backend", "sim", "--python", PROBE)
    slurm.job(path, tmp_path, cwd=tmp_path, env=modules(cray))
    assert not {"LD_PRELOAD", "MPICH_GPU_SUPPORT_ENABLED"} & set(seen(tmp_path, "sim-1"))


def test_frontiers_ipc_settings_hold_unless_the_user_has_chosen(
    slurm, script, modules, cray, tmp_path
):
    cache, legacy = "GTL_ENABLE_HSA_IPC_SIGNAL_CACHE", "HSA_ENABLE_IPC_MODE_LEGACY"
    names = cache, legacy, "HSA_DISABLE_IPC_MODE_LEGACY"
    path = script("--site", "frontier", "--python", PROBE)
    slurm.job(path, tmp_path, cwd=tmp_path, env=modules(cray))
    assert [seen(tmp_path, "rocm-default").get(name) for name in names] == ["1", "1", "0"]

    path = script("--site", "frontier", "--python", PROBE, "--sweep", f"{cache}=unset")
    slurm.job(path, tmp_path, cwd=tmp_path, env=modules(cray) | {legacy: "0"})
    rank = seen(tmp_path, f"rocm-default+{cache}=unset")
    assert [rank.get(name) for name in names] == [None, "0", "0"]


@pytest.fixture(params=["run.sbatch", "reframe"])
def one_run(request, slurm, reframe, modules, cray, tmp_path):
    """Runs either where Cray MPICH is loaded: its output, and what rank 0 was given, if any."""
    loaded = submitted_with(["PrgEnv-cray", "cray-mpich/8.1.31"], modules(cray))
    python = tmp_path / "bin/python"
    python.parent.mkdir()
    python.write_text(f'#!/bin/bash\nexec "{PROBE}" "$@" "{tmp_path}/step.jsonl"\n')
    python.chmod(0o755)

    def run(backend, **env):
        env = loaded | env | {"PATH": f"{python.parent}:{slurm.env['PATH']}"}
        if request.param == "reframe":
            log = reframe(f"python={python}", f"backend={backend}", env=env).stdout
        else:
            _, log = slurm.job(JOBS / "run.sbatch", "--backend", backend, cwd=tmp_path, env=env)
        return log, (tmp_path / "step.jsonl.rank0").exists() and seen(tmp_path, "step")

    return run


@pytest.mark.parametrize(("backend", "api"), [("hip", "hsa"), ("cuda", "cuda")])
def test_one_run_turns_on_gpu_aware_cray_mpich(backend, api, one_run, tmp_path):
    log, rank = one_run(backend)
    assert rank, log
    assert_gpu_aware(rank, tmp_path / "mpich/8.1.31", api)


def test_one_run_never_preloads_a_file_that_cannot_load(one_run, tmp_path):
    gtl, own = tmp_path / "mpich/8.1.31/gtl/lib/libmpi_gtl_hsa.so", tmp_path / "libmpi_gtl_hsa.so"
    gtl.rename(own)
    log, rank = one_run("hip")
    assert not rank
    assert f"{gtl} is missing. Load a cray-mpich" in log
    link_to_a_hip_that_is_not_loaded(tmp_path / "mpich/8.1.31")
    log, rank = one_run("hip")
    assert not rank
    assert "needs libamdhip64.so.7. Load the ROCm" in log
    assert one_run("hip", LD_PRELOAD=str(own))[1]["LD_PRELOAD"] == str(own)
    assert "LD_PRELOAD" not in one_run("hip", MPICH_GPU_SUPPORT_ENABLED="0")[1]
    assert "LD_PRELOAD" not in one_run("hip", CRAY_MPICH_ROOTDIR="")[1]
    assert "MPICH_GPU_SUPPORT_ENABLED" not in one_run("sim")[1]

"""What the scripts give each rank, under real Slurm and Lmod, with probe.sh in Python's place."""

import os
import subprocess
from pathlib import Path

import pytest
from launch import ROOT

from coherence.site.profile import load, sites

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


def site_modules(site):
    names = [name.format(cpe="24.11", version="6.2.4") for name in load(site).modules]
    cray = {"CRAY_MPICH_ROOTDIR": "/cray/mpich", "CRAY_LD_LIBRARY_PATH": "/cray/lib"}
    return dict.fromkeys(names, cray)


@pytest.mark.parametrize("site", SLURM_SITES)
def test_slurm_takes_each_sites_script(site, slurm, script, modules, tmp_path):
    profile, files, out = load(site), site_modules(site), tmp_path / "out"
    paired = any("{cpe}" in name for name in profile.modules)
    version = "24.11:6.2.4" if paired else "6.2.4"
    path = script("--site", site, "--account", "a", "--rocm", version, "--python", PROBE)
    code, log = slurm.job(path, out, cwd=tmp_path, env=modules(files))
    assert (code, failures(out)) == (0, {}), log

    cell = ("cuda" if site == "nvidia" else "rocm") + "-6.2.4" + "-cpe-24.11" * paired
    one, every = (
        [seen(out, step, rank) for rank in range(profile.gpus)]
        for step in (cell, f"{cell}.all-gpus")
    )
    gpus = [str(gpu) for gpu in range(profile.gpus)]
    assert {rank.get("ROCR_VISIBLE_DEVICES") for rank in every} <= {None, ",".join(gpus)}
    assert one[0]["LOADEDMODULES"].split(":") == list(files)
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
        assert one[0]["LD_PRELOAD"].startswith("/cray/mpich/gtl/lib/libmpi_gtl_hsa.so")
        assert one[0]["LD_LIBRARY_PATH"].startswith("/cray/lib")
        assert one[0]["MPICH_GPU_SUPPORT_ENABLED"] == "1"


def test_two_nodes_add_a_step_across_the_network(slurm, script, modules, tmp_path):
    path = script("--site", "lumi", "--nodes", 2, "--python", PROBE)
    code, log = slurm.job(path, "out", cwd=tmp_path, env=modules(site_modules("lumi")))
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
    path = script(
        *(*small, "--account", AWKWARD, "--sweep", f"UCX_TLS={AWKWARD}"),
        *("--sweep", "HSA_XNACK=unset", "--", "--cases", cases),
    )
    env = modules({"stack/1": {"HSA_XNACK": 1}})
    code, log = slurm.job(path, out, cwd=tmp_path, env=env)
    assert code == 0, log
    (results,) = out.glob("*.jsonl")
    rank = seen(out, results.stem)
    assert rank["SLURM_JOB_ACCOUNT"] == rank["UCX_TLS"] == AWKWARD
    assert f"--cases\n{cases}\n" in rank["ARGS"]
    assert "HSA_XNACK" not in rank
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


def test_the_flux_script_reaches_its_ranks(script, modules, tmp_path):
    """Flux itself is not packaged for this system: a function drops its options and runs rank 0."""
    flux = """flux() { echo "flux $*"; shift; while [[ $1 == -* ]]; do shift; done; "$@"; }"""
    path = script("--site", "flux", "--rocm", "6.2.4", "--python", PROBE)
    done = subprocess.run(
        ["bash", "-c", f'{flux}; export -f flux; bash "$@"', "-", path, tmp_path],
        env=os.environ | modules(site_modules("flux")),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, failures(tmp_path)) == (0, {}), done.stdout
    one, every = [line for line in done.stdout.splitlines() if line.startswith("flux run")]
    assert "--nodes=1 --exclusive --tasks-per-node=4 --setopt=exit-on-error" in one
    assert "mpibind=off" in every
    assert "mpibind=off" not in one
    assert "--expect-rocm\n6.2.4" in seen(tmp_path, "rocm-6.2.4.all-gpus")["ARGS"]

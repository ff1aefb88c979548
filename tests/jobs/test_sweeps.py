"""Sweeps over modules and containers, under real Lmod, with stand-ins for srun and the kit."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from tools import need

from coherence.jobscript.profile import JOBS, sites
from coherence.jobscript.sweep import parse_modules

PROBE = Path(__file__).with_name("probe.sh")
EXAMPLE = JOBS / "examples/apptainer.toml"
AWKWARD = "a b'c\"d $(touch x) `touch x`; #"
STAND_INS = {
    "srun": 'while [[ $1 == --* ]]; do shift; done; exec "$@"',
    "apptainer": f'export STARTED=$(printf "%s\\n" "${{@:1:5}}"); exec {PROBE} "${{@:6}}"',
}


@pytest.fixture
def sweep(script, tmp_path):
    """Runs a script, and gives what the rank of each cell saw, and why the other cells failed."""
    for name, text in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def run(profile, *words, env=None):
        (tmp_path / "site.toml").write_text(f"gpus = 1\n{profile}")
        path = script("--site", tmp_path / "site.toml", "--python", PROBE, *words)
        subprocess.run([need("shellcheck"), path], check=True)
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path)} | (env or {})
        subprocess.run(["bash", path, AWKWARD], cwd=tmp_path, env=env, check=True)
        assert not (tmp_path / "x").exists()
        seen = {
            file.name.removesuffix(".jsonl.rank0"): dict(
                entry.split("=", 1) for entry in file.read_text().split("\0")
            )
            for file in (tmp_path / AWKWARD).glob("*.rank0")
        }
        return seen, {each.stem: each.read_text() for each in tmp_path.glob("*/*.failed")}

    return run


def test_each_cell_has_its_own_cray_mpich_or_is_refused(sweep, modules, cray, tmp_path):
    words = "--module", "cray-mpich=8.1.31,8", "--sweep", "HSA_XNACK=1"  # Lmod takes 8 for 8.1.31
    seen, failed = sweep('cray = true\nmodules = ["{cray-mpi}"]', *words, env=modules(cray))
    ((name, rank),) = seen.items()
    assert name == "rocm-default+cray-mpich=8.1.31+HSA_XNACK=1" and rank["HSA_XNACK"] == "1"
    assert rank["LOADEDMODULES"] == "PrgEnv-cray/8:cray-mpich/8.1.31"  # in place of 9.0.1
    for variable in "LD_PRELOAD", "LD_LIBRARY_PATH":
        assert rank[variable].startswith(f"{tmp_path}/mpich/8.1.31/")
    (reason,) = failed.values()
    assert reason.startswith("the module cray-mpich/8 is not loaded")


def test_each_cell_runs_in_its_own_image(sweep, tmp_path):
    profile = EXAMPLE.read_text().replace("/path/to/images", AWKWARD.replace('"', r"\""))
    seen, failed = sweep(profile, "--rocm", "6.2.4,6.4.1")
    assert (len(seen), failed) == (2, {})
    for version in "6.2.4", "6.4.1":
        rank = seen[f"rocm-{version}"]
        assert rank["STARTED"].split("\n") == [
            *("exec", "--bind", str(tmp_path / AWKWARD)),
            *(f"{AWKWARD}/rocm-{version}.sif", "/opt/kit/bin/python"),
        ]
        assert f"--label\nrocm-{version}\n--expect-rocm\n{version}\n" in rank["ARGS"]


@pytest.mark.parametrize(
    "typed",
    [["ucx=1.17, 1.18"], ["ucx/1.17,1.18"], ["ucx/1.17 ucx/1.18"], ["ucx=1.17", "ucx=1.18"]],
)
def test_modules_as_people_type_them(typed):
    assert parse_modules(typed) == [["ucx/1.17", "ucx/1.18"]]


def test_modules_multiply_and_the_header_makes_the_script_again(jobs, tmp_path):
    known = tmp_path / f"{AWKWARD}.toml"
    known.write_text('[[known]]\nid = "null_stream_orders"\nreason = "reported"')
    first = _, text, _ = jobs(
        *("--site", "lumi", "--module", "cray-mpich=8,9", "--module", "libfabric=1,2"),
        *("--partition", "dev-g", "--known", known),
    )
    assert text.count('    "$1" rocm-default+cray-mpich=') == 4
    assert shlex.split(text.splitlines()[-1])[-2:] == ["--known", str(known)]
    assert jobs(*shlex.split(text.split("# Made by: ")[1].splitlines()[0])[2:]) == first


@pytest.mark.parametrize(
    ("site", "line"),
    [
        ("frontier", "#SBATCH --partition=long"),
        ("slurm", "#SBATCH --partition=long"),
        ("flux", "# flux: --queue=long"),
    ],
)
def test_the_partition_replaces_the_profiles_and_its_limit(script, site, line):
    text = script("--site", site, "--partition", "long", "--time", 300).read_text()
    directives = text.partition("\n\n")[0].splitlines()
    assert [each for each in directives if "partition" in each or "queue" in each] == [line]


@pytest.mark.parametrize("site", sites())
def test_every_site_takes_whole_nodes_in_any_partition(script, site):
    directives = script("--site", site, "--partition", "dev-g").read_text().partition("\n\n")[0]
    assert directives.count("--exclusive") == 1


@pytest.mark.parametrize(
    ("profile", "exclusive"),
    [
        ('base = "lumi"\ndirectives = ["--partition=small-g"]', True),
        ('base = "frontier"\ndirectives = []', True),
        ('one_gpu = ["--cpu-bind=verbose,map_cpu:49,57"]', True),
        ('launch = ["--cpu-bind=cores"]', False),
        ('base = "lumi"\ndirectives = ["--oversubscribe"]', False),
    ],
)
def test_a_profile_that_names_cores_takes_whole_nodes(script, tmp_path, profile, exclusive):
    (tmp_path / "mine.toml").write_text(profile)
    assert ("#SBATCH --exclusive\n" in script("--site", tmp_path / "mine.toml").read_text()) == (
        exclusive
    )


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["--module", "libfabric"], "a module and its versions"),
        (["--module", ""], "a module and its versions"),
        (["--module", "ucx=$(id)"], "a module and its versions"),
        (["--module", "rocm=6.2,6.4"], "with --rocm"),
        (["--module", "amd=6.2", "--backend", "sim"], "name no GPU runtime"),
        (["--module", "ucx=" + ",".join(map(str, range(201)))], "the limit is 200"),
        (["--partition", "a b"], "--partition"),
        (["--site", "frontier", "--partition", "batch", "--time", 121], "allows 120 minutes"),
        (["--site", EXAMPLE], "has no default. Write --rocm"),
        (["--known", "nowhere.toml"], "nowhere.toml"),
        (["--", "--known", "a.toml"], "before the `--`"),
    ],
)
def test_bad_arguments(jobs, words, says):
    code, text, errors = jobs("--site", "slurm", *words)
    assert (code, text) == (2, "") and says in errors


@pytest.mark.parametrize("value", ['["apptainer exec a.sif python"]', '["{image}"]'])
def test_a_bad_container_gets_its_line(jobs, tmp_path, value):
    (tmp_path / "site.toml").write_text(f"gpus = 1\ncontainer = {value}")
    code, _, errors = jobs("--site", tmp_path / "site.toml")
    assert code == 2 and "line 2: `container`" in errors

"""Installs the kit outside the checkout, with no index, and runs the main job from there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launch import ENV, ROOT, lines, results
from tools import missing, need

WHEELS = ROOT / "build/wheels"
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(WHEELS), "PIP_CONFIG_FILE": os.devnull}


def run(*words, cwd, env=None):
    done = subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        env={k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        | ENV
        | OFFLINE
        | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the working tree as it is now."""
    if not (WHEELS / ".fetched").exists():
        missing("the folder of wheels that `make test-setup` fetches")
    git, folder = need("git"), tmp_path_factory.mktemp("clone")
    names = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in names.split("\0"):
        if (ROOT / name).is_file() and not name.startswith("reports/"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run(git, "init", cwd=folder)
    run(git, "add", ".", cwd=folder)
    run(git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m.", cwd=folder)
    return folder


def main_job(kit, mpiexec, cwd):
    """The first line of a run of the installed catalogue."""
    python = kit / "bin/python"
    where = run(python, "-c", "import mpi_cases; print(mpi_cases.__file__)", cwd=cwd)
    assert Path(where.strip()).is_relative_to(kit)
    options = "--backend", "sim", "--suite", "smoke", "--trials", 1
    run(mpiexec, "-n", 2, python, "-m", "coherence.run", *options, cwd=cwd)
    (path,) = (cwd / "reports").glob("*.jsonl")
    first, *_, last = lines(path)
    assert (first["ranks"], last["type"]) == (2, "end")
    assert {"exposed", "pass"} <= {line["verdict"] for line in results(path).values()}
    assert path.with_suffix(".html").exists()
    assert "standard-g" in run(kit / "bin/coherence", "jobs", "--site", "lumi", cwd=cwd)
    return first


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_on_a_laptop(source, clone, tmp_path):
    kit, pip = tmp_path / "kit", (sys.executable, "-m", "pip")
    run(sys.executable, "-m", "venv", "--without-pip", kit, cwd=tmp_path)
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", clone, cwd=tmp_path)
        wanted = f"{next(tmp_path.glob('*.whl'))}[local]"
    else:
        wanted = f"coherence-kit[local] @ git+file://localhost{clone}"
    run(*pip, "--python", kit, "install", "--no-compile", wanted, cwd=tmp_path)
    main_job(kit, kit / "bin/mpiexec", tmp_path)


def test_the_documented_offline_install_builds_against_the_sites_mpi(clone, tmp_path):
    mpicc, mpiexec = (
        need(f"{program}.mpich", "a system MPICH (Debian: mpich libmpich-dev)")
        for program in ("mpicc", "mpiexec")
    )
    section = (ROOT / "docs/install.md").read_text().split("with no network")[1]
    fetch, install = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[:2]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run("bash", "-ec", fetch, cwd=clone, env=path)  # with the fetched wheels as its index
    shutil.move(clone / "wheels", tmp_path)
    # From here on there is that folder alone. Unoptimized, mpi4py builds several times sooner.
    site = path | {"PIP_FIND_LINKS": "", "MPICC": mpicc, "CFLAGS": "-O0 -g0"}
    run("bash", "-ec", install, cwd=tmp_path, env=site)
    first = main_job(tmp_path / "kit", mpiexec, tmp_path)
    assert first["stack"]["components"]["MPI"]["path"].startswith("/usr/lib/")

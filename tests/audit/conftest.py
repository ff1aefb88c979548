"""The recorder, and the other MPIs that programs are built and launched with."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from launch import ENV
from stand_in.building import Mpi, check, run, shared_folder
from tools import missing, need

OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Shared memory between the ranks, and loopback to the launcher. The launcher itself does not
    # start with prte_if_include=lo on a machine that has another interface.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,sm",
    "OMPI_MCA_coll": "^ucc",
    "OMPI_MCA_osc": "^ucx",
    "PMIX_MCA_ptl_base_if_include": "lo",
    # Ranks may outnumber cores.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}


@dataclass(frozen=True)
class Audited:
    code: int
    output: str  # the application's and the audit's, with errors last
    found: dict | None  # findings.json, if it was written
    folder: Path


@pytest.fixture(scope="session")
def recorder_env(tmp_path_factory):
    """The variables under which `coherence audit` finds the recorder built, with no warning."""
    with shared_folder(tmp_path_factory, "cache") as folder:
        env = {"XDG_CACHE_HOME": str(folder), "CXX": f"{need('g++')} -Wall -Wextra -Werror"}
        if not any(folder.glob("coherence/recorder-*.so")):
            build = "from coherence.audit.recorder.build import recorder; recorder()"
            check(sys.executable, "-c", build, env=env, timeout=600)
    return env


@pytest.fixture(scope="session")
def audit(tmp_path_factory, recorder_env):
    """Runs `coherence audit --out TMP OPTIONS -- COMMAND`."""

    def audited(*command, options=(), env=None):
        folder = tmp_path_factory.mktemp("audit")
        words = sys.executable, "-m", "coherence", "audit", "--out", folder, *options
        ran = run(*words, "--", *command, env=recorder_env | (env or {}))
        findings = folder / "findings.json"
        found = json.loads(findings.read_bytes()) if findings.exists() else None
        return Audited(ran.returncode, ran.stdout + ran.stderr, found, folder)

    return audited


@pytest.fixture(scope="session")
def system_mpich():
    """Debian's MPICH, which has all three Fortran forms."""
    need("gfortran")
    names = "mpicc", "mpicxx", "mpifort", "mpiexec"
    return Mpi(*(need(f"{name}.mpich") for name in names), ENV)


@pytest.fixture(scope="session")
def open_mpi():
    """From conda-forge, with all three Fortran forms. Under its `env`, mpi4py loads it too."""
    need("gfortran")
    prefix = Path(os.environ.get("COHERENCE_TEST_ROCM", ""), "openmpi/env")
    if not prefix.is_dir():
        missing('Open MPI: eval "$(bash .ci/rocm)"')
    programs = (str(prefix / "bin" / name) for name in ("mpicc", "mpicxx", "mpifort", "mpiexec"))
    return Mpi(*programs, OPEN_MPI_SETTINGS | {"MPI4PY_LIBMPI": str(prefix / "lib/libmpi.so")})

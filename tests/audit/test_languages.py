"""The same race from Fortran and from Python, on MPICH and on Open MPI."""

import shlex
import sys
from pathlib import Path

import pytest

from coherence.audit.replay.rank import replay

PROGRAMS = Path(__file__).with_name("programs")


def check(audit, mpi, source, *command, env=None):
    """One audit has both forms, on two ranks each."""
    launch = shlex.join(map(str, [*mpi.launcher(), *command]))
    ran = audit("sh", "-c", f"{launch} racy; {launch} correct", env=mpi.env | (env or {}))
    assert ran.found and (ran.code, ran.found["exit_code"]) == (1, 0), ran.output
    assert len(ran.found["findings"]) == 1, ran.output
    traces = (ran.folder / "traces").glob("*.trace")
    assert sorted(len(replay(path).pairs) for path in traces) == [0, 0, 1, 1]
    (finding,) = ran.found["findings"]
    assert (finding["ranks"], finding["times"], finding["memory"]["size"]) == ([0, 1], 2, 64)
    lines = source.read_text().splitlines()
    for side, call in (("earlier", "hipMemsetAsync"), ("later", "MPI_Allreduce")):
        assert (finding[side]["call"], finding[side]["file"]) == (call, str(source))
        assert lines[finding[side]["line"] - 1].endswith(side.upper())


@pytest.mark.parametrize("form", ["MPIF_H", "USE_MPI", "USE_MPI_F08"])
@pytest.mark.parametrize("name", ["system_mpich", "open_mpi"])
def test_fortran(request, audit, stand_in, name, form):
    mpi, source = request.getfixturevalue(name), PROGRAMS / "reduce.F90"
    check(audit, mpi, source, stand_in.compile(source, f"-D{form}", mpi=mpi))


@pytest.mark.parametrize("name", ["mpich", "open_mpi"])
def test_python(request, audit, stand_in, name):
    mpi, source = request.getfixturevalue(name), PROGRAMS / "reduce.py"
    check(audit, mpi, source, sys.executable, source, env=stand_in.env())


def test_mpi4py_gets_its_large_count_calls_from_an_mpi_that_has_none(audit, stand_in, open_mpi):
    command = *open_mpi.launcher(), sys.executable, PROGRAMS / "large_counts.py"
    # Rank 1 is not recorded, and has the recorder's symbols all the same.
    ran = audit(*command, options=("--ranks", "0"), env=open_mpi.env | stand_in.env())
    assert (ran.code, ran.output.count("right")) == (0, 2), ran.output

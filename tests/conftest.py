"""Which tests are long, and the fixtures that the audit's and the exporter's tests share."""

import pytest
from launch import ENV, ROOT
from stand_in.building import Mpi, StandIn
from tools import need

# `make test` leaves these files out. They run in this order, the longest first, or one core would
# be left to finish them alone.
LONG = [
    "runner/test_quirks.py",
    "hip/test_catalogue.py",
    "test_install.py",
    "jobs/test_end_to_end.py",
    "audit/test_confirm.py",
    "runner/test_survival.py",
    "program/test_generated.py",
    "jobs/test_launching.py",
    "audit/test_directives.py",
    "audit/test_command.py",
    "audit/test_gaps.py",
    "runner/test_faults.py",
    "audit/test_recorder_harm.py",
    "export/test_running.py",
    "cli/test_ids.py",
    "runner/test_worlds.py",
    "fuzz/test_runs.py",
    "runner/test_dangers.py",
    "site/test_doctor.py",
    "audit/test_languages.py",
    "oracle/test_schedules.py",
    "export/test_compilers.py",
    "hip/test_stand_in.py",
    "site/test_checks.py",
    "runner/test_steps.py",
    "audit/test_folder.py",
    "runner/test_applications.py",
    "runner/test_near_misses.py",
    "hip/test_real_runtime.py",
    "hip/test_known_bugs.py",
    "export/test_plain.py",
    "audit/test_driver.py",
    "audit/test_frameworks.py",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    places = {ROOT / "tests" / name: place for place, name in enumerate(LONG)}
    items.sort(key=lambda item: places.get(item.path, len(LONG)))
    for item in items:
        if item.path in places:
            item.add_marker("long")


@pytest.fixture(scope="session")
def mpich():
    """The MPI that mpi4py loads. Its wheel has no Fortran."""
    return Mpi(need("mpicc"), need("mpicxx"), None, need("mpiexec"), ENV)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory, mpich):
    return StandIn(tmp_path_factory, mpich)

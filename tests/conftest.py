"""The order of the tests, and the fixtures that the audit's and the exporter's tests share."""

import pytest
from launch import ENV
from stand_in.building import Mpi, StandIn
from tools import need

# Files with a few long tests start first, or one core would be left to finish them alone.
LONG = "hip/test_catalogue", "test_install", "jobs/", "runner/test_quirks", "runner/test_survival"


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.removeprefix("tests/").startswith(LONG))


@pytest.fixture(scope="session")
def mpich():
    """The MPI that mpi4py loads. Its wheel has no Fortran."""
    return Mpi(need("mpicc"), need("mpicxx"), None, need("mpiexec"), ENV)


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory, mpich):
    return StandIn(tmp_path_factory, mpich)

"""Correct programs that are generated from axes, so that coverage does not rest on a list."""

from collections.abc import Callable
from functools import cache

from coherence import Program
from coherence.program import Test
from mpi_cases.generated import suites
from mpi_cases.generated.axes import AXES, NEEDS
from mpi_cases.generated.calls import CALLS
from mpi_cases.generated.covering import Covering, Row
from mpi_cases.generated.programs import Writer
from mpi_cases.generated.rules import RULES, promised_by_hip_alone


@cache
def tests(suite: str) -> list[Test]:
    """Those that this suite adds, with the tests of one call together."""
    rows = Covering(AXES, RULES, NEEDS).rows(suites.full() if suite == "full" else suites.default())
    known = {test.id for test in tests("default")} if suite == "full" else set()
    found = {test.id: test for test in (_test(row, suite) for row in rows) if test.id not in known}
    calls = list(CALLS)
    return sorted(found.values(), key=lambda test: (test.family, calls.index(test.case)))


def _test(row: Row, suite: str) -> Test:
    values = {axis: value for axis, value in row.items() if value and axis != "call"}
    hip_alone = suite == "default" and promised_by_hip_alone(row)
    depth, default_on = ("full", "hip") if hip_alone else (suite, None)
    family = "generated-multi-gpu" if row["gpu"] else "generated"  # a sweep runs these apart
    return Test(_body(row["call"]), row["call"], values, family, depth, None, default_on)


@cache
def _body(call: str) -> Callable[..., None]:
    def body(p: Program, **values: str) -> None:
        Writer(p, call, **values).write()

    body.__doc__ = f"A correct use of {call} must give the right data, whatever its setting."
    return body

"""`explain` and `run`, for a function under `@case` or a case of the catalogue."""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches

from coherence.errors import InputError
from coherence.explanation import Explanation, explanation
from coherence.oracle import APIS
from coherence.oracle.plan import plan
from coherence.program import Test
from coherence.program.cases import MARK, case_tests
from coherence.program.loading import Selection
from coherence.runner.job import choice
from coherence.runner.job.inputs import Options
from coherence.site.launcher import launcher_size
from coherence.testing import launch
from coherence.testing.outcomes import VariantResult
from coherence.testing.settings import check, check_choice

Case = Callable[..., None] | str


def explain(
    case: Case, axes: Mapping[str, object] | None = None, *, api: str = "hip"
) -> list[Explanation]:
    """The steps, races and fix of each test that has these `axes`. Needs no GPU and no MPI."""
    check_choice("API", api, APIS)
    tests = _tests(case, axes or {})
    name = tests[0].case
    since = choice.since(name) if isinstance(case, str) else ""
    planned = {entry.id: entry for entry in plan(tests, api)}
    return [explanation(planned[test.id], api, since) for test in tests]


def run(
    case: Case,
    axes: Mapping[str, object] | None = None,
    *,
    backend: str,
    mpi: bool = False,
    suite: str = "default",
    dangerous: bool = False,
    trials: int | None = None,
    timeout: float = 120.0,
    quirks: Sequence[str] = (),
    require: Sequence[str] = (),
    device_mpi: str = "auto",
) -> list[VariantResult]:
    """Runs each test that has these `axes`, on one rank in a child process.

    With `mpi`, every rank of MPI_COMM_WORLD must call it, and a crash ends the job.
    """
    if launcher_size() > 1 and not mpi:
        raise InputError(f"this process is one of {launcher_size()} ranks; pass mpi=True")
    options = Options(
        selection=Selection(suite=suite, dangerous=dangerous),
        backend=backend,
        trials=trials,
        timeout=timeout,
        quirks=quirks,
        require=require,
        device_mpi=device_mpi,
    )
    check(options)
    return launch.results(_tests(case, axes or {}), options, mpi)


def _tests(case: Case, axes: Mapping[str, object]) -> list[Test]:
    """Never none, or a check of all the results would pass."""
    if isinstance(case, str):
        every = _of_the_catalogue(case)
    elif hasattr(case, MARK):
        every = list(case_tests(case, case.__module__.rpartition(".")[2]))
    else:
        raise InputError(f"{case!r} is no case; put @case() above a function that takes a Program")
    chosen = [each for each in every if all(item in each.values.items() for item in axes.items())]
    if not chosen:
        raise InputError(f"no test has the parameters {dict(axes)}; one is {every[0].id}")
    return chosen


def _of_the_catalogue(name: str) -> list[Test]:
    every = choice.without_call_table(Selection(keep=[name]))
    if found := [test for test in every if name in (test.id, test.case)]:
        return found
    close = get_close_matches(name, [each.id if "[" in name else each.case for each in every], n=1)
    hint = f"Did you mean {close[0]}?" if close else "`coherence list` shows the ids."
    raise InputError(f"the catalogue has no case or test called {name!r}. {hint}")

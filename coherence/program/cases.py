"""`@case`, and the tests that it makes."""

import inspect
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, cached_property
from itertools import islice, product
from math import prod
from traceback import walk_tb
from typing import Any, TypeVar

from coherence.program.builder import Program
from coherence.program.listing import Listing
from coherence.program.mistakes import CaseError, caller, require

SUITES = ("smoke", "default", "full")
DEPTHS = (*SUITES, "dangerous")
MAX_TESTS = 20_000
MARK = "coherence_grids"
DEFERRED = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
Body = TypeVar("Body", bound=Callable[..., None])


@dataclass(frozen=True)
class Grid:
    depth: str
    axes: dict[str, list[Any]]
    where: str
    default_on: str | None = None  # the API on which the default suite has it too


class Marker:
    """`@case(size=[...])` makes a test of each combination of values. Repeat it to add more."""

    def __call__(self, *misplaced: object, **axes: Iterable[Any]) -> Callable[[Body], Body]:
        require(not misplaced, "call the decorator, as in @case() or @case(size=[64])")
        return self._mark("default", axes)

    def smoke(self, **axes: Iterable[Any]) -> Callable[[Body], Body]:
        """Tests that every suite runs."""
        return self._mark("smoke", axes)

    def full(self, **axes: Iterable[Any]) -> Callable[[Body], Body]:
        """Tests that only `--suite full` runs."""
        return self._mark("full", axes)

    def full_on_hip(self, **axes: Iterable[Any]) -> Callable[[Body], Body]:
        """Tests of the default suite on CUDA, and of `full` on HIP, where they are unproven."""
        return self._mark("full", axes, default_on="cuda")

    def dangerous(self, **axes: Iterable[Any]) -> Callable[[Body], Body]:
        """Tests that can take a node down; they need `--dangerous`."""
        return self._mark("dangerous", axes)

    def _mark(
        self, depth: str, axes: Mapping[str, Iterable[Any]], default_on: str | None = None
    ) -> Callable[[Body], Body]:
        for name, values in axes.items():
            listed = isinstance(values, Iterable) and not isinstance(values, str | bytes)
            require(listed, f"a parameter takes a list of values: write {name}=[{values!r}]")
            unordered = isinstance(values, set | frozenset)
            require(not unordered, f"{name} is a set; ranks need a list's order")
        lists = {name: list(islice(values, MAX_TESTS + 1)) for name, values in axes.items()}
        grid = Grid(depth, lists, caller(), default_on)
        count = prod(map(len, grid.axes.values()))
        require(count, "a parameter has no values, so the case would have no tests")
        require(count <= MAX_TESTS, f"too many tests; the limit is {MAX_TESTS:,}")

        def mark(body: Body) -> Body:
            plain = callable(body) and not any(is_kind(body) for is_kind in DEFERRED)
            require(plain, "a case is a plain function: with yield or async, no step would run")
            setattr(body, MARK, (grid, *getattr(body, MARK, ())))
            return body

        return mark


case = Marker()


@dataclass(frozen=True)
class Test:
    """A case with one value for each parameter. Its program is built on first use."""

    __test__ = False  # not a class for pytest to collect

    body: Callable[..., None]
    case: str
    values: dict[str, Any] = field(default_factory=dict)
    family: str = ""
    depth: str = "default"
    drawn: Callable[[], Listing] | None = None  # what `body` would build, if that is at hand
    default_on: str | None = None

    @property
    def params(self) -> dict[str, str]:
        return {name: str(getattr(value, "__name__", value)) for name, value in self.values.items()}

    @cached_property
    def id(self) -> str:
        axes = ",".join(f"{name}={value}" for name, value in self.params.items())
        return f"{self.case}[{axes}]" if axes else self.case

    def suite(self, api: str) -> str:
        """The smallest suite that has this test."""
        return "default" if api == self.default_on else self.depth

    @property
    def doc(self) -> str:
        return self._docstring[0]

    @property
    def source(self) -> str:
        """The report that the docstring cites after "Source:"."""
        return self._docstring[1]

    @property
    def listing(self) -> Listing:
        return self._built[0]

    @property
    def controls(self) -> list[Listing]:
        return self._built[1]

    @property
    def case_hashes(self) -> frozenset[str]:
        """The hashes of all the tests of its case, whichever of them a run has chosen."""
        return _hashes(self.body) if hasattr(self.body, MARK) else frozenset([self.listing.hash])

    @cached_property
    def _docstring(self) -> tuple[str, str]:
        doc, _, source = " ".join((self.body.__doc__ or "").split()).partition("Source:")
        return doc.strip(), source.strip(" .")

    @cached_property
    def _built(self) -> tuple[Listing, list[Listing]]:
        if self.drawn:
            return self.drawn(), []
        program = Program()
        try:
            with redirect_stdout(sys.stderr):  # standard output may be JSON or C++
                self.body(program, **self.values)
            return program.build(), program.controls
        except CaseError as error:
            raise CaseError(f"{error} (in {self.id})") from None
        except (Exception, SystemExit) as error:
            place = failing_line(error, inspect.getfile(inspect.unwrap(self.body)))
            what = str(error)
            if isinstance(error, AttributeError) and error.obj is program and error.name:
                what = _no_such_step(error.name)
            raise CaseError(f"{place}: {type(error).__name__}: {what} (in {self.id})") from None


def _no_such_step(name: str) -> str:
    """Users also type the vendor's name, such as hipMemset or MPI_Isend."""
    steps = [each for each in dir(Program) if not each.startswith("_")]
    bare = re.sub(r"^(hip|cuda|mpi_)|async$|(?<=sync)hronize$", "", name.lower())
    close = get_close_matches(bare, steps, n=1, cutoff=0.5)
    hint = f"Did you mean p.{close[0]}?" if close else f"The steps are {', '.join(sorted(steps))}."
    return f"there is no step p.{name}. {hint}"


@cache
def _hashes(body: Callable[..., None]) -> frozenset[str]:
    found = set()
    for test in case_tests(body, ""):
        with suppress(CaseError):  # it is told when that test is asked for
            found.add(test.listing.hash)
    return frozenset(found)


def failing_line(error: BaseException, file: str) -> str:
    """The last line of `file` that the error passed through."""
    frames = walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    return f"{file}:{lines[-1]}" if lines else file


def case_tests(body: Callable[..., None], family: str) -> Iterator[Test]:
    found: dict[str, Test] = {}
    signature = inspect.signature(body)
    grids: list[Grid] = getattr(body, MARK)
    for grid in sorted(grids, key=lambda grid: (DEPTHS.index(grid.depth), not grid.default_on)):
        try:
            signature.bind(None, **grid.axes)
        except TypeError as error:
            raise CaseError(
                f"{grid.where}: the parameters do not fit {body.__name__}{signature}: {error}"
            ) from None
        for combination in product(*grid.axes.values()):
            values = dict(zip(grid.axes, combination, strict=True))
            test = Test(body, body.__name__, values, family, grid.depth, None, grid.default_on)
            first = found.setdefault(test.id, test)
            if first.values != values or re.search(r" at 0x|~|[\x00-\x1f]", test.id):
                raise CaseError(
                    f"{grid.where}: {test.id!r} cannot serve as an id; "
                    "use distinct numbers or plain words as parameter values"
                )
    return iter(found.values())

"""Finding the tests of the catalogue or of a user's file, and choosing among them."""

import ast
import pkgutil
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType

from coherence.program.cases import MARK, MAX_TESTS, SUITES, Test, case_tests, failing_line
from coherence.program.memory import MEMORY
from coherence.program.mistakes import CaseError

CALLS, GENERATED = "calls", "generated"


def catalogue() -> list[Test]:
    """The tests of the cases that are written by hand."""
    names = (each.name for each in pkgutil.iter_modules(import_module("mpi_cases").__path__))
    return [test for name in names if name not in (CALLS, GENERATED) for test in _family(name)]


def generated(suite: str = "default") -> list[Test]:
    """The generated tests that this suite adds."""
    tests: list[Test] = import_module(f"mpi_cases.{GENERATED}").tests(suite)
    return tests


def call_table() -> list[Test]:
    """Programs of one call each, which only test whether that call waits."""
    return _family(CALLS)


def known_since(case: str) -> str:
    """For a case of the catalogue: the version and its source, if any source names one."""
    facts: dict[str, tuple[str, ...]] = import_module("mpi_cases._since").KNOWN_SINCE
    return next((fact for fact, cases in facts.items() if case in cases), "")


def _family(name: str) -> list[Test]:
    return _tests(import_module(f"mpi_cases.{name}"), name.replace("_", "-"))


def from_files(paths: Sequence[Path]) -> list[Test]:
    tests = [test for path in paths for test in _from_file(path)]
    if len(tests) > MAX_TESTS:
        raise CaseError(f"{len(tests):,} tests; the limit is {MAX_TESTS:,}")
    check_ids(tests)
    return tests


def check_ids(tests: Sequence[Test]) -> None:
    for name, count in Counter(test.id for test in tests).items():
        if count > 1:
            raise CaseError(f"{count} tests are called {name}; rename a case")


def parsed(path: Path) -> ast.Module:
    try:
        tree = ast.parse(path.read_bytes(), str(path))
    except OSError as error:
        raise CaseError(f"cannot read the case file {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        line = getattr(error, "lineno", None) or 1
        raise CaseError(f"{path}:{line}: not valid Python: {error.args[0]}") from None
    _refuse_redefinitions(tree, path)
    return tree


def _from_file(path: Path) -> list[Test]:
    tree, module = parsed(path), ModuleType(f"coherence_case_file_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    sys.path.append(str(path.parent.resolve()))  # for the file's own helpers
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(tree, str(path), "exec"), vars(module))
    except CaseError:
        raise
    except (Exception, SystemExit) as error:
        raise CaseError(
            f"{failing_line(error, str(path))}: {type(error).__name__}: {error}"
        ) from None
    tests = _tests(module, f"{CALLS}.py" if path.stem == CALLS else path.stem)
    if not tests:
        raise CaseError(f"{path} has no case; put @case() above a function that takes a Program")
    return tests


def _refuse_redefinitions(tree: ast.Module, path: Path) -> None:
    """Python would drop the first case without a word."""
    seen: set[str] = set()
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            if node.name in seen:
                raise CaseError(f"{path}:{node.lineno}: {node.name} is defined twice; rename one")
            if node.decorator_list:
                seen.add(node.name)


def _tests(module: ModuleType, family: str) -> list[Test]:
    bodies = dict.fromkeys(each for each in vars(module).values() if hasattr(each, MARK))
    return [test for body in bodies for test in case_tests(body, family)]


@dataclass(frozen=True)
class Selection:
    keep: Sequence[str] = ()
    exclude: Sequence[str] = ()
    families: Sequence[str] = ()
    suite: str = "default"
    dangerous: bool = False
    api: str = "hip"

    def apply(self, tests: Sequence[Test]) -> list[Test]:
        families = sorted({test.family for test in tests})
        for family in self.families:
            if family not in families:
                raise CaseError(f"unknown family {family!r}; choose from {', '.join(families)}")
        depths = list(SUITES[: SUITES.index(self.suite) + 1])
        if self.dangerous:
            depths.append("dangerous")
        kin = [v for v in tests if not self.families or v.family in self.families]
        offered = [test for test in kin if test.suite(self.api) in depths]
        wanted = {test.id for test in offered if not self.keep}
        for pattern in self.keep:
            found = [v.id for v in offered if _matches(pattern, v)]
            # A whole id or a case's name, as a results file gives them, needs no --suite.
            name = pattern.partition("~")[0]
            found = found or [v.id for v in kin if name in (v.id, v.case) and v.depth in SUITES]
            if not found:
                raise CaseError(f"-k {pattern!r} matches nothing. {_hint(name, tests)}")
            wanted.update(found)
        for pattern in self.exclude:
            # A memory kind is no typo, and one command line should serve all suites and files.
            if pattern not in MEMORY and not any(pattern in test.id for test in tests):
                raise CaseError(f"--exclude {pattern!r} matches nothing. {_hint(pattern, tests)}")
        chosen = [
            test
            for test in kin
            if test.id in wanted and not any(pattern in test.id for pattern in self.exclude)
        ]
        if not offered and not chosen and any(test.depth == "full" for test in kin):
            raise CaseError(f"the {self.suite} suite has none of these tests; add --suite full")
        if not chosen:
            raise CaseError("no test is left to run; loosen --exclude, --family or --suite")
        return chosen


def _matches(pattern: str, test: Test) -> bool:
    """A pattern with a `~` is for a control or a fix, whose id begins with its test's."""
    start, tilde, _ = pattern.partition("~")
    return start + tilde in f"{test.id}~"


def _hint(pattern: str, tests: Sequence[Test]) -> str:
    for test in tests:
        if pattern in test.id:
            flag = "--dangerous" if test.depth == "dangerous" else f"--suite {test.depth}"
            return f"{test.id} needs {flag}, and is of the family {test.family}."
    close = get_close_matches(pattern, {test.case for test in tests}, n=1)
    return f"Did you mean {close[0]}?" if close else "`coherence list` shows the ids."

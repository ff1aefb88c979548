"""A pytest item for each test of a case, under `pytest --coherence-backend NAME`."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pytest

from coherence.errors import InputError, Refusal
from coherence.program import CaseError, Test
from coherence.program.cases import MARK, case_tests
from coherence.program.loading import Selection, check_ids, parsed
from coherence.results.schema import Run
from coherence.runner.job.inputs import Options
from coherence.site.launcher import launcher_size
from coherence.testing import launch
from coherence.testing.outcomes import VariantResult
from coherence.testing.settings import check

RACY = ("exposed", "masked", "unseen")
SHOWN_STEPS = 30
KEYWORD = "coherence_variant"  # marks a report, also one from a worker of pytest-xdist
LISTING = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")
NONE_RAN = (
    "coherence: no case ran, so this run fails. -rs says why cases were skipped. pytest finds "
    "cases only in files that you name, or that are called test_*.py or *_test.py."
)


def _options(config: pytest.Config, mpi: bool) -> Options:
    given = config.option
    if launcher_size() > 1 and not mpi:
        raise InputError(
            f"this pytest is one of {launcher_size()} ranks. Add --with-mpi, from pytest-mpi."
        )
    if mpi and config.getoption("numprocesses", None):
        raise InputError("the workers of -n are no MPI ranks. Leave out -n, or --with-mpi.")
    return Options(
        selection=Selection(suite=given.coherence_suite, dangerous=given.coherence_dangerous),
        backend=given.coherence_backend,
        trials=given.coherence_trials,
        timeout=given.coherence_timeout,
        quirks=given.coherence_quirk,
        require=",".join(given.coherence_require).replace(",", " ").split(),
        device_mpi=given.coherence_device_mpi,
        flag_prefix="--coherence-",
    )


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        self.mpi = bool(config.getoption("with_mpi", False) or config.getoption("only_mpi", False))
        try:
            self.options = _options(config, self.mpi)
            check(self.options)
        except Refusal as refusal:
            raise pytest.UsageError(f"coherence: {refusal}") from None
        self.run: Run | None = None
        self.ran = self.skipped = 0
        # A worker sees only its share of the tests, and a listing runs none.
        listing = any(config.getoption(name, False) for name in LISTING)
        self.must_run = not listing and not hasattr(config, "workerinput")

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> "File":
        return File.from_parent(parent, path=module_path, plugin=self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, obj: Any
    ) -> list["CaseItem"] | None:
        file = collector.getparent(File)
        if file is None or not (body := _case(obj)):
            return None
        return file.new_items(body) if collector is file else []  # the file collects its classes'

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if KEYWORD not in report.keywords:
            return
        if report.skipped and not hasattr(report, "wasxfail"):
            self.skipped += 1
        elif report.when == "call":
            self.ran += 1

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.must_run and not self.ran and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        where = f"the back end {self.options.backend}"
        if run := self.run:
            ranks = "1 rank, which sends to itself" if run.ranks == 1 else f"{run.ranks} ranks"
            where = f"{run.label}, {ranks}"
        if self.options.backend == "sim" or (run and run.simulated):
            where += ". Simulated: this says nothing about a GPU"
        counts = f"Tests: {self.ran:,} ran, {self.skipped:,} skipped"
        terminalreporter.write_line(f"coherence: {where}. {counts}.")
        if self.must_run and not self.ran:
            terminalreporter.write_line(NONE_RAN, red=True)


def _case(thing: object) -> Any:
    """The function under `@case`, or None. Not by hasattr: a mock has every attribute."""
    try:
        if isinstance(thing, staticmethod | classmethod):
            if MARK in vars(thing):  # @case stands above @staticmethod
                setattr(thing.__func__, MARK, getattr(thing, MARK))
            thing = thing.__func__
        return thing if callable(thing) and MARK in vars(thing) else None
    except Exception:  # a test module can hold any object, such as a proxy that is not bound
        return None


def _in_classes(owner: object, seen: set[type]) -> Iterator[Any]:
    """Finds the cases in all classes. pytest itself looks only into those called Test*."""
    for member in list(vars(owner).values()):
        if issubclass(type(member), type) and member not in seen:
            seen.add(member)
            for source in member.__mro__:
                yield from filter(None, map(_case, list(vars(source).values())))
            yield from _in_classes(member, seen)


class File(pytest.Module):
    """A file's chosen tests make one run, since they share the start-up and their controls."""

    def __init__(self, *, plugin: Plugin, **more: Any) -> None:
        super().__init__(**more)
        self.plugin = plugin
        self._cases: dict[object, list[Test]] = {}
        self._results: dict[str, VariantResult] | None = None

    def new_items(self, body: Any) -> list["CaseItem"]:
        """Empty for a second name of the same case."""
        if body in self._cases:
            return []
        self._cases[body] = list(case_tests(body, self.path.stem))
        return [
            CaseItem.from_parent(self, name=test.id, test=test, file=self)
            for test in self._cases[body]
        ]

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        self._cases = {}
        try:
            found = list(super().collect())
            for body in _in_classes(self.obj, set()):
                found += self.new_items(body)
            if self._cases:
                parsed(self.path)  # refuses a case that is defined twice
                tests = [test for kin in self._cases.values() for test in kin]
                check_ids(tests)
                for test in tests:
                    test.listing  # noqa: B018 (building it finds its mistakes)
        except CaseError as error:
            raise self.CollectError(f"coherence: {error}") from None
        return found

    def result(self, name: str) -> VariantResult:
        if self._results is None:
            tests = list(self._chosen())
            try:
                with self._uncaptured():
                    results = launch.results(tests, self.plugin.options, self.plugin.mpi)
            except (Refusal, CaseError) as error:
                results = [VariantResult(each.id, "error", str(error)) for each in tests]
            self._results = {one.id: one for one in results}
        self.plugin.run = self._results[name].run or self.plugin.run
        return self._results[name]

    def _chosen(self) -> Iterator[Test]:
        """In the file's order, which is the same on all ranks."""
        items = (item for item in self.session.items if isinstance(item, CaseItem))
        ids = {item.test.id for item in items if item.path == self.path}
        return (test for kin in self._cases.values() for test in kin if test.id in ids)

    def _uncaptured(self) -> AbstractContextManager[None]:
        """Turns capture off: warnings matter for passes too, and a crash would lose its message."""
        manager = self.config.pluginmanager.getplugin("capturemanager")
        return manager.global_and_fixture_disabled() if manager else nullcontext()


class CaseItem(pytest.Item):
    def __init__(self, *, test: Test, file: File, **more: Any) -> None:
        super().__init__(**more)
        self.test, self.file = test, file
        self.keywords[KEYWORD] = True
        if self.config.getoption("only_mpi", False):
            self.add_marker("mpi")

    def runtest(self) -> None:
        result = self.file.result(self.test.id)
        if result.passed:
            return
        if result.verdict == "skipped":
            # As a mark would, so that the summary names the case's line and not this one.
            raise pytest.skip.Exception(f"{self.name}: {result.text}", _use_item_location=True)
        if result.verdict in RACY and not self.config.getoption("runxfail", False):
            pytest.xfail(" ".join(f"{result.verdict}: {result.text}".split()))
        steps = result.row.steps if result.row else []
        numbered = (f"  {number}. {step}" for number, step in enumerate(steps[:SHOWN_STEPS], 1))
        more = ["  ..."] if steps[SHOWN_STEPS:] else []
        pytest.fail("\n".join([str(result), *numbered, *more]), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        code = getattr(self.test.body, "__code__", None)
        return self.path, code.co_firstlineno - 1 if code else 0, self.name

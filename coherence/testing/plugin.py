"""A test for each variant, under `pytest --coherence-backend NAME`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pytest

from coherence.errors import InputError, Refusal
from coherence.program import CaseError, Variant
from coherence.program.cases import MARK, variants_of
from coherence.program.loading import parsed
from coherence.results.schema import Run
from coherence.site.launcher import launcher_size
from coherence.testing import launch
from coherence.testing.outcomes import VariantResult
from coherence.testing.settings import Settings

RACY = ("exposed", "masked", "unseen")
SHOWN_STEPS = 30


def _settings(config: pytest.Config) -> Settings:
    given = config.option
    mpi = bool(config.getoption("with_mpi", False) or config.getoption("only_mpi", False))
    if launcher_size() > 1 and not mpi:
        raise InputError(
            f"this pytest is one of {launcher_size()} ranks. Add --with-mpi, from pytest-mpi."
        )
    if mpi and config.getoption("numprocesses", None):
        raise InputError("the workers of -n are no MPI ranks. Leave out -n, or --with-mpi.")
    return Settings(
        backend=given.coherence_backend,
        mpi=mpi,
        suite=given.coherence_suite,
        dangerous=given.coherence_dangerous,
        trials=given.coherence_trials,
        timeout=given.coherence_timeout,
        quirks=given.coherence_quirk,
        require=",".join(given.coherence_require).replace(",", " ").split(),
        device_mpi=given.coherence_device_mpi,
    )


class Plugin:
    def __init__(self, config: pytest.Config) -> None:
        try:
            self.settings = _settings(config)
        except Refusal as refusal:
            raise pytest.UsageError(f"coherence: {refusal}") from None
        self.run: Run | None = None

    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> "File":
        return File.from_parent(parent, path=module_path, plugin=self)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, obj: Any
    ) -> list["VariantTest"] | None:
        file = collector.getparent(File)
        if file is None or not _is_case(obj):
            return None
        return [
            VariantTest.from_parent(collector, name=variant.id, variant=variant, file=file)
            for variant in file.new_variants(obj)
        ]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        where = f"the back end {self.settings.backend}"
        if run := self.run:
            ranks = "1 rank, which sends to itself" if run.ranks == 1 else f"{run.ranks} ranks"
            where = f"{run.label}, {ranks}"
        if self.settings.backend == "sim" or (run and run.simulated):
            where += ". Simulated: this says nothing about a GPU"
        terminalreporter.write_line(f"coherence: {where}.")


def _is_case(thing: object) -> bool:
    """Not by hasattr: a mock has every attribute."""
    try:
        return callable(thing) and MARK in vars(thing)
    except Exception:  # a test module can hold any object, such as a proxy that is not bound
        return False


class File(pytest.Module):
    """Its chosen variants make one run, since they share the start-up and serve as controls."""

    def __init__(self, *, plugin: Plugin, **more: Any) -> None:
        super().__init__(**more)
        self.plugin = plugin
        self._cases: dict[object, list[Variant]] = {}
        self._results: dict[str, VariantResult] | None = None

    def new_variants(self, body: Any) -> list[Variant]:
        """Empty for a second name of the same case."""
        if body in self._cases:
            return []
        self._cases[body] = list(variants_of(body, self.path.stem))
        return self._cases[body]

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        self._cases = {}
        try:
            found = list(super().collect())
            if self._cases:
                parsed(self.path)  # refuses a case that is defined twice
                self._check([variant for kin in self._cases.values() for variant in kin])
        except CaseError as error:
            raise self.CollectError(f"coherence: {error}") from None
        return found

    def _check(self, variants: list[Variant]) -> None:
        for name, count in Counter(variant.id for variant in variants).items():
            if count > 1:
                raise CaseError(f"{count} variants are called {name}; rename a case")
        for variant in variants:
            variant.listing  # noqa: B018 (building it finds its mistakes)

    def result(self, name: str) -> VariantResult:
        if self._results is None:
            variants = list(self._chosen())
            try:
                with self._uncaptured():
                    results = launch.results(variants, self.plugin.settings)
            except (Refusal, CaseError) as error:
                text = re.sub(r"--(backend|require|device-mpi)\b", r"--coherence-\1", str(error))
                results = [VariantResult(each.id, "error", text) for each in variants]
            self._results = {result.id: result for result in results}
        self.plugin.run = self._results[name].run or self.plugin.run
        return self._results[name]

    def _chosen(self) -> Iterator[Variant]:
        """In the file's order, which is the same on all ranks."""
        tests = (item for item in self.session.items if isinstance(item, VariantTest))
        ids = {test.variant.id for test in tests if test.path == self.path}
        return (variant for kin in self._cases.values() for variant in kin if variant.id in ids)

    def _uncaptured(self) -> AbstractContextManager[None]:
        """Warnings hold for passes too, and under MPI a crash would take its message with it."""
        manager = self.config.pluginmanager.getplugin("capturemanager")
        return manager.global_and_fixture_disabled() if manager else nullcontext()


class VariantTest(pytest.Item):
    def __init__(self, *, variant: Variant, file: File, **more: Any) -> None:
        super().__init__(**more)
        self.variant, self.file = variant, file
        if self.config.getoption("only_mpi", False):
            self.add_marker("mpi")

    def runtest(self) -> None:
        result = self.file.result(self.variant.id)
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
        code = getattr(self.variant.body, "__code__", None)
        return self.path, code.co_firstlineno - 1 if code else 0, self.name

"""How cases are run, for the Python functions and for pytest alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from coherence.errors import InputError
from coherence.gpu import BACKENDS
from coherence.gpu.sim import quirks
from coherence.oracle.plan import Entry
from coherence.program import Test
from coherence.program.cases import SUITES
from coherence.program.loading import Selection
from coherence.runner.job.inputs import Options
from coherence.runner.rank.capabilities import DEVICE_MPI, REQUIREMENTS


def check_choice(what: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{value!r} is no {what}; choose from {', '.join(choices)}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields are named after the options of `coherence run`."""

    backend: str
    mpi: bool
    suite: str
    dangerous: bool
    trials: int | None
    timeout: float
    quirks: Sequence[str]
    require: Sequence[str]
    device_mpi: str

    def __post_init__(self) -> None:
        check_choice("back end", self.backend, BACKENDS)
        check_choice("suite", self.suite, SUITES)
        check_choice("setting for device pointers in MPI", self.device_mpi, DEVICE_MPI)
        for names in self.quirks, self.require:
            if isinstance(names, str):
                raise InputError(f"give a list of names, as in [{names!r}]")
        for name in self.require:
            check_choice("requirement", name, REQUIREMENTS)
        if self.quirks and self.backend != "sim":
            raise InputError("quirks belong to the simulator; choose the back end sim")
        if self.quirks:
            quirks.chosen(self.quirks)  # refuses an unknown name
        if self.trials is not None and not (isinstance(self.trials, int) and self.trials >= 1):
            raise InputError(f"the trials are a whole number of 1 or more, not {self.trials!r}")
        if not (isinstance(self.timeout, int | float) and 0 < self.timeout < 1e8):
            raise InputError(f"the timeout is a number of seconds above 0, not {self.timeout!r}")

    @property
    def api(self) -> str:
        return "cuda" if self.backend == "cuda" else "hip"

    def left_out(self, test: Test) -> str:
        """Why a run with these settings skips the test. Empty if it does not."""
        suite = test.suite(self.api)
        if suite == "dangerous":
            return "" if self.dangerous else "it can take a node down, so it runs only on request"
        if SUITES.index(suite) > SUITES.index(self.suite):
            return f"it is of the {suite} suite, and this is the {self.suite} suite"
        return ""

    def options(self, entries: list[Entry], out: Path) -> Options:
        return Options(
            selection=Selection(suite=self.suite, dangerous=self.dangerous),
            cases=[],
            backend=self.backend,
            quirks=list(self.quirks),
            trials=self.trials,
            gates=True,
            label=None,
            out=out,
            resume=not self.mpi,  # only a child process can be started again
            timeout=self.timeout,
            baseline=None,
            peers="node",
            require=list(self.require),
            expect_rocm=None,
            device_mpi=self.device_mpi,
            fuzz=None,
            seed=0,
            entries=entries,
        )

"""What the user asked for, and the files that it names. Reading them changes nothing on disk."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coherence.errors import InputError
from coherence.oracle.plan import Entry
from coherence.program import Test
from coherence.program.loading import Selection, from_files
from coherence.results.collect import read_baselines
from coherence.results.columns import Column, columns
from coherence.results.known import NOTHING_KNOWN, Known
from coherence.results.known_file import read_known
from coherence.results.read import XZ, RunFile, read
from coherence.results.schema import Flags
from coherence.results.write import check_writable
from coherence.runner.job import choice
from coherence.runner.job.resume import has_torn_header

REPORTS = Path("reports")


@dataclass(frozen=True)
class Options:
    selection: Selection
    backend: str | None
    quirks: Sequence[str]
    trials: int | None
    timeout: float
    require: Sequence[str]
    device_mpi: str
    out: Path | None = None
    resume: bool = False
    cases: Sequence[Path] = ()
    gates: bool = True
    label: str | None = None
    baseline: Path | None = None
    peers: str = "node"
    expect_rocm: str | None = None
    fuzz: int | None = None
    seed: int = 0
    flag_prefix: str = "--"  # pytest's flags have a longer one
    known: Path | None = None
    entries: list[Entry] | None = None  # a plan that the caller made, in place of the selection

    def recorded(self) -> Flags | None:
        """No flags describe a plan that the caller made."""
        if self.entries:
            return None
        return Flags(
            keep=_text(self.selection.keep),
            exclude=_text(self.selection.exclude),
            families=_text(self.selection.families),
            cases=_text(path.name for path in self.cases),
            fuzz=self.fuzz,
            seed=self.seed,
            dangerous=self.selection.dangerous,
            device_mpi=self.device_mpi,
            trials=self.trials,
            timeout=self.timeout,
        )


@dataclass(frozen=True)
class Inputs:
    """Rank 0 reads these; on the other ranks they stay empty."""

    tests: list[Test] = field(default_factory=list)
    baselines: list[Column] = field(default_factory=list)
    earlier: RunFile | None = None  # the run to go on with
    excluded: list[str] | None = None  # as in `Run`
    known: Known = NOTHING_KNOWN

    @classmethod
    def read(cls, options: Options) -> "Inputs":
        baselines, known = _baselines(options), read_known(options.known)
        tests = _tests(options)
        return cls(tests, baselines, _earlier(options), _excluded(options, tests), known)


def _text(words: Iterable[str]) -> list[str]:
    """An argument may hold bytes that are not UTF-8, and a results file may not."""
    return [word.encode(errors="replace").decode() for word in words]


def _baselines(options: Options) -> list[Column]:
    if options.baseline is None:
        return []
    if not os.path.isdir(options.baseline):
        return [Column.of(read(options.baseline))]
    folder = options.out.parent if options.out else REPORTS
    if os.path.realpath(folder) == os.path.realpath(options.baseline):
        raise InputError(
            f"the results would be written into the --baseline folder {options.baseline}, and "
            "count as accepted from then on; choose an --out elsewhere"
        )
    # The folder of a job also has its other steps, whose tests this run could never have.
    files = [file for column in read_baselines(options.baseline) for file in column.files]
    return columns([file for file in files if file.run.peers == options.peers] or files)


def _tests(options: Options) -> list[Test]:
    selection = options.selection
    if options.entries:
        return []
    if options.fuzz is not None:
        choice.places(selection, options.fuzz, options.seed)
        return []  # they are drawn once it is known what the machine can run
    if not options.cases:
        return choice.chosen(selection, choice.built_in(selection))
    every = from_files(options.cases)
    for test in every:
        test.listing  # noqa: B018 (building it finds its mistakes)
    return choice.chosen(selection, every)


def _excluded(options: Options, tests: list[Test]) -> list[str] | None:
    if options.entries or options.cases or options.fuzz is not None:
        return None
    return choice.excluded(options.selection, tests)


def _earlier(options: Options) -> RunFile | None:
    out = options.out
    if options.resume and out is None:
        raise InputError("--resume needs the results file to go on with, as --out FILE.jsonl")
    if options.resume and out and out.suffix == XZ:
        raise InputError(f"--resume cannot add to {out}; unpack it with unxz first")
    if options.resume and out and out.is_file():
        return None if has_torn_header(out) else read(out)
    check_writable(out or REPORTS / "new results")
    if out and out.suffix != ".jsonl":
        raise InputError(f"--out {out} must end in .jsonl, or a report of its folder would miss it")
    return None

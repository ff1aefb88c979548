"""What the user asked for, and the files that it names. Reading them changes nothing on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from coherence import fuzz
from coherence.errors import InputError
from coherence.program import Listing, Variant, steps
from coherence.program.handles import MEMORY
from coherence.program.loading import Selection, call_table, catalogue, from_files
from coherence.results.read import RunFile, read
from coherence.results.write import check_writable
from coherence.runner.resume import is_stillborn

REPORTS = Path("reports")


@dataclass(frozen=True)
class Options:
    selection: Selection
    cases: list[Path]
    backend: str | None
    quirks: list[str]
    trials: int | None
    gates: bool
    label: str | None
    out: Path | None
    resume: bool
    timeout: float
    baseline: Path | None
    peers: str
    require: list[str]
    expect_rocm: str | None
    device_mpi: str
    fuzz: int | None
    seed: int


@dataclass(frozen=True)
class Inputs:
    """Rank 0 reads these; on the other ranks they stay empty."""

    variants: list[Variant] = field(default_factory=list)
    baseline: RunFile | None = None
    earlier: RunFile | None = None  # the run to go on with

    @classmethod
    def read(cls, options: Options) -> "Inputs":
        baseline = read(options.baseline) if options.baseline else None
        return cls(_variants(options), baseline, _earlier(options))


def chosen(selection: Selection, variants: Sequence[Variant]) -> list[Variant]:
    """An excluded memory kind also drops the variants that use it without saying so in their id."""
    kinds = set(selection.exclude).intersection(MEMORY)
    kept = [
        variant
        for variant in selection.apply(variants)
        if not any(kinds & _kinds(each) for each in (variant.listing, *variant.controls))
    ]
    if not kept:
        raise InputError(
            f"every variant uses {' or '.join(sorted(kinds))} memory; loosen --exclude"
        )
    return kept


def _kinds(listing: Listing) -> set[str]:
    far_ends = {step.peer_memory for _, step in listing.numbered(steps.Message)}
    return far_ends | {buffer.memory for buffer in listing.buffers}


def _variants(options: Options) -> list[Variant]:
    selection = options.selection
    if options.fuzz is not None:
        selection.apply(fuzz.variants(options.fuzz, options.seed, selection.exclude))
        return []  # they are drawn once it is known what the machine can run
    if not options.cases:
        # The call table goes first: UCX makes a memset wait on any buffer that it has seen.
        return chosen(selection, call_table() + catalogue())
    every = from_files(options.cases)
    for variant in every:
        variant.listing  # noqa: B018 (building it finds its mistakes)
    return chosen(selection, every)


def _earlier(options: Options) -> RunFile | None:
    out = options.out
    if options.resume and out is None:
        raise InputError("--resume needs the results file to go on with, as --out FILE.jsonl")
    if options.resume and out and out.is_file():
        return None if is_stillborn(out) else read(out)
    check_writable(out or REPORTS / "new results")
    if out and out.suffix != ".jsonl":
        raise InputError(f"--out {out} must end in .jsonl, or a report of its folder would miss it")
    return None

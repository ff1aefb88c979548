"""What "No violation" says nothing about: what the kit leaves out, and what a run left out."""

from collections.abc import Sequence

from coherence.report import words
from coherence.report.coverage import selection
from coherence.report.grouping import grouped
from coherence.report.hazards.answers import Group, cases, written
from coherence.results.columns import Column
from coherence.results.rows import Key, Row, outcome
from coherence.results.schema import CallResult

HEADING = "Not tested"
BRIEF_CAUSES = 5  # how many causes of skips a terminal shows
LEFT_OUT = (
    "The kit does not test OpenMP offload.",
    "The kit does not test ranks with different roles: every rank runs the same steps.",
    "The kit does not test partitioned MPI.",
    "The kit does not test MPI datatypes other than bytes, uint32 sums and vectors; wildcards; "
    "messages shorter than their receive; MPI_Barrier's wait; "
    "or destroying a busy stream or event.",
)
# A report must not load the catalogue, so a test keeps this list in step with it.
FAMILIES = (
    "calls", "caches", "descriptors", "host-to-device", "lifetimes", "loops", "memset", "modules",
    "mpi-paths", "multi-gpu", "streams",
    "shapes", "graphs", "host-functions", "mpi-calls", "queues", "rccl", "running-kernels",
)  # fmt: skip
# Where the name does not tell a reader what is missing.
CONTENTS = {"mpi-calls": "in-place, persistent, vectors"}


def omissions(columns: Sequence[Column]) -> list[str]:
    by_flags = words.by_column(columns, selection.left_out)
    return [*by_flags, *words.by_column(columns, _families), *LEFT_OUT]


def skips(columns: Sequence[Column]) -> list[Group]:
    """By cause, the commonest first."""
    skipped = [
        (key, row, column)
        for column in columns
        for key, row in written(column).items()
        if outcome(row) == "skipped"
    ]

    def group(cause: str, found: list[tuple[Key, Row, Column]]) -> Group:
        detail = cases([row for _, row, _ in found])
        names = dict.fromkeys(column.name for _, _, column in found)
        if len(names) < len(columns):
            detail += f", in {words.some(names, 2, '; ')}"
        return Group(cause, detail, list(dict.fromkeys(key for key, _, _ in found)))

    causes = grouped(skipped, lambda hit: words.cause(hit[1]))
    return sorted((group(*item) for item in causes.items()), key=lambda one: -len(one.rows))


def skip_heading(columns: Sequence[Column]) -> str:
    """It counts cross-checks as the decision does, though `skips` leaves them out."""
    every = {key for c in columns for key, row in c.rows.items() if outcome(row) == "skipped"}
    own = {key for c in columns for key, row in written(c).items() if outcome(row) == "skipped"}
    said = f"Skipped: {words.count(len(every), 'row')}"
    if checks := len(every) - len(own):
        said += f" ({len(own):,} listed by cause, and {words.count(checks, 'cross-check')})"
    return said


def _families(column: Column) -> list[str]:
    """From the rows, so that it holds for any selection and for the results of any release."""
    rows = grouped(written(column).values(), _family)
    if rows.keys().isdisjoint(FAMILIES):  # the user's own cases, or random programs
        return []
    absent = [name for name in FAMILIES if name not in rows]
    idle = [name for name in FAMILIES if set(map(outcome, rows.get(name, []))) == {"skipped"}]
    lines = []
    if idle:
        lines.append(f"Groups of tests that were all skipped: {_names(idle)}.")
    if absent:
        lines.append(
            f"Groups of tests that did not run: {_names(absent)}. Other groups may use some of "
            "the same calls. A whole --suite full runs every group."
        )
    return lines


def _names(families: list[str]) -> str:
    return ", ".join(
        f"{name} ({CONTENTS[name]})" if name in CONTENTS else name for name in families
    )


def _family(row: Row) -> str:
    return "calls" if isinstance(row, CallResult) else row.family

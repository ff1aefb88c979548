"""What "No violation" says nothing about: what the kit leaves out, and what a run left out."""

from collections.abc import Sequence

from coherence.report import words
from coherence.report.coverage import selection
from coherence.report.sections import Entry, Section, count_tests, first, lines
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.rows import Key, Row, is_written, outcome
from coherence.results.schema import CallResult

HEADING = "Not tested"
LEFT_OUT = (
    "The kit does not test OpenMP offload, partitioned MPI, or ranks with different roles.",
    "Nor does it test MPI datatypes other than bytes, uint32 sums and vectors; "
    "or MPI_Barrier's wait.",
)
# A report must not load the catalogue, so a test keeps this list in step with it.
FAMILIES = (
    "generated", "calls", "caches", "descriptors", "host-to-device", "lifetimes", "loops", "memset",
    "modules", "mpi-paths", "multi-gpu", "streams", "shapes", "graphs", "host-functions",
    "mpi-calls", "queues", "rccl", "running-kernels", "random", "matching", "windows", "handles",
    "generated-multi-gpu",
)  # fmt: skip
# Where the name does not tell a reader what is missing.
CONTENTS = {"mpi-calls": "in-place, persistent, vectors"}


def omissions(columns: Sequence[Column]) -> list[str]:
    by_flags = words.by_column(columns, selection.left_out)
    return [*by_flags, *words.by_column(columns, _families), *LEFT_OUT]


def section(columns: Sequence[Column], not_compared: Sequence[str]) -> Section:
    skips = _skips(columns)
    brief = [flags] if (flags := selection.briefly(columns)) else []
    if skips:
        causes = words.some((one.text for one in skips), 2, "; ")
        brief.append(f"Skipped, {count_tests(skips)}: {causes}.")
    brief += words.by_column(columns, lambda column: _families(column, most=6))
    entries = [Entry(f"Skipped: {one.text}", tests=one.tests) for one in skips]
    return Section(
        "untested",
        HEADING,
        [*lines([*not_compared, *omissions(columns)]), *entries],
        [*first(lines(not_compared), 1), *first(lines(brief), 4), Entry(LEFT_OUT[0])],
    )


def _skips(columns: Sequence[Column]) -> list[Entry]:
    """By cause, the commonest first. Controls and fixes count, as they do in the decision."""
    hits = [(c, key) for c in columns for key, row in c.rows.items() if outcome(row) == "skipped"]
    causes = grouped(hits, lambda hit: words.cause(hit[0].rows[hit[1]]))

    def entry(cause: str, found: list[tuple[Column, Key]]) -> Entry:
        names = {column.name: None for column, _ in found}
        where = f", in {words.some(names, 2, '; ')}" if len(names) < len(columns) else ""
        keys = list(dict.fromkeys(key for _, key in found))
        return Entry(f"{cause} ({len(keys):,}{where})", tests=keys)

    return sorted((entry(*item) for item in causes.items()), key=lambda one: -len(one.tests))


def _families(column: Column, most: int = len(FAMILIES)) -> list[str]:
    """From the results, so that it holds for any selection and for any release of the kit."""
    tests = grouped(filter(is_written, column.rows.values()), _family)
    if tests.keys().isdisjoint(FAMILIES):  # the user's own cases, or random programs
        return []
    absent = [name for name in FAMILIES if name not in tests]
    idle = [name for name in FAMILIES if set(map(outcome, tests.get(name, []))) == {"skipped"}]
    said = {"were all skipped": idle, "did not run": absent}
    return [
        f"Families of tests that {what}: {words.some(map(_name, names), most)}."
        for what, names in said.items()
        if names
    ]


def _name(family: str) -> str:
    return f"{family} ({CONTENTS[family]})" if family in CONTENTS else family


def _family(row: Row) -> str:
    return "calls" if isinstance(row, CallResult) else row.family

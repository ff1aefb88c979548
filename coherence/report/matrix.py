"""The version matrix: all that a report says, before it has a format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from coherence.errors import Exit, InputError
from coherence.report import acceptance, untested, words
from coherence.report.answers import Group
from coherence.report.dissent import dissenters
from coherence.report.findings import Finding, findings, runtimes
from coherence.report.grouping import grouped
from coherence.results.collect import Gap
from coherence.results.columns import Column, columns
from coherence.results.compare import compare
from coherence.results.facets import Facet
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Key, Row, outcome
from coherence.results.status import column_code, objections, own_objections, proves_nothing, worst


@dataclass(frozen=True)
class Trouble:
    """The rows of one case or call that broke the contract, or did not finish, alike."""

    outcome: str
    subject: str
    columns: list[str]
    rows: list[Key]
    example: str


@dataclass(frozen=True)
class Acceptance:
    """One column against the baseline."""

    column: str
    accepted: bool
    sentence: str
    details: list[str]

    @property
    def decision(self) -> str:
        """The details end with it, unless nothing could be compared."""
        return self.details[-1] if self.details else self.sentence


class Matrix:
    def __init__(
        self, files: Sequence[RunFile], gaps: Sequence[Gap] = (), baseline: Column | None = None
    ) -> None:
        self.columns = columns(files, baseline)
        self.gaps = list(gaps)
        self.baseline = baseline
        # Each row is described by its newest result, and they stand in the newest run's order.
        self.rows: dict[Key, Row] = {}
        for column in reversed(self.columns):
            for key, row in column.rows.items():
                self.rows.setdefault(key, row)

    def cells(self, key: Key) -> list[Row | None]:
        return [column.rows.get(key) for column in self.columns]

    def outcomes(self, key: Key) -> list[str]:
        return [outcome(cell) if cell else "" for cell in self.cells(key)]

    def notes(self, key: Key) -> list[str]:
        """What holds for a row in any column."""
        return words.notes(filter(None, self.cells(key)))

    @cached_property
    def families(self) -> dict[str, list[Key]]:
        return grouped(self.rows, lambda key: words.family(self.rows[key]))

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.columns, self.rows)

    @property
    def unchanged(self) -> str:
        """What to say if there is no finding, which may be for want of anything to compare."""
        shared = {
            key
            for series in runtimes(self.columns)
            for key, held in Counter(key for column in series for key in column.rows).items()
            if held > 1
        }
        if not shared:
            return "Nothing was compared: no two columns of one runtime hold the same row."
        return f"No change in the {words.count(len(shared), 'row')} that could be compared."

    @cached_property
    def stacks(self) -> dict[Facet, list[str | None]]:
        every = sorted({facet for column in self.columns for facet in column.facets})
        return {facet: [column.facets.get(facet) for column in self.columns] for facet in every}

    @cached_property
    def violations(self) -> list[Trouble]:
        return self._troubles("violation")

    @cached_property
    def failures(self) -> list[Trouble]:
        return self._troubles(*FAILURES)

    @cached_property
    def faults(self) -> list[str]:
        """Crashes and hangs, also of rows that passed when they were tried again."""
        return [f"{c.name}: {fault}" for c in self.columns for fault in words.faults(c)]

    @cached_property
    def dissenters(self) -> list[str]:
        return [
            f"{words.title(column)}: {sentence}"
            for column in self.columns
            for sentence in dissenters(column.rows.values())
        ]

    @cached_property
    def notices(self) -> list[str]:
        return words.by_column(self.columns, self.about)

    @cached_property
    def skips(self) -> list[Group]:
        return untested.skips(self.columns)

    @cached_property
    def omissions(self) -> list[str]:
        return untested.omissions(self.columns)

    @property
    def caveats(self) -> list[str]:
        """All that qualifies the headline, for a reader who does not open the report."""
        lines = list(self.notices)
        if self.skips:
            lines.append(untested.skip_heading(self.skips))
            lines += words.indented([group.line for group in self.skips], untested.BRIEF_CAUSES)
        return [*lines, untested.HEADING, *words.indented(self.omissions)]

    def about(self, column: Column) -> list[str]:
        """What limits the trust that a column deserves."""
        found = words.caveats(column)
        lacking = len(self.rows) - len(column.rows)
        if lacking and column.finished:
            found.append(
                f"Lacks {words.count(lacking, 'row')} of other columns. Rows are compared only "
                "where the id, the program and --peers agree."
            )
        return found

    @cached_property
    def acceptances(self) -> list[Acceptance]:
        baseline = self.baseline
        return [_accept(baseline, column) for column in self.candidates] if baseline else []

    @cached_property
    def candidates(self) -> list[Column]:
        """The baseline may stand among the columns, and is then no candidate."""
        baseline = self.baseline
        others = [c for c in self.columns if not (baseline and baseline.holds(c.files[0]))]
        return others or self.columns

    @cached_property
    def headline(self) -> str:
        def rows(groups: Sequence[Trouble | Finding]) -> int:
            return len({key for group in groups for key in group.rows})

        def say(number: int, noun: str, what: str) -> list[str]:
            return [f"{words.count(number, noun)} {what}."] if number else []

        tested = any(outcome(row) != "skipped" for c in self.columns for row in c.rows.values())
        worse = [finding for finding in self.findings if finding.kind == "worse"]
        other = [finding for finding in self.findings if finding.kind in ("better", "neutral")]
        unproven = sum(bool(proves_nothing(f)) for c in self.columns for f in c.files)
        clear = "No violation." if tested else "Nothing was tested."
        return " ".join(
            (say(rows(self.violations), "row", "in violation of the contract") or [clear])
            + say(rows(worse), "row", "changed for the worse")
            + say(0 if worse else rows(other), "row", "changed, none for the worse")
            + say(sum(not one.accepted for one in self.acceptances), "column", "failed acceptance")
            + say(rows(self.failures), "row", "did not finish")
            + say(len(self.faults), "fault", "ended a job")
            + say(unproven, "run", "proved nothing")
            + say(sum(not column.finished for column in self.columns), "column", "unfinished")
            + say(len(self.gaps), "run", "missing")
        )

    @property
    def decisions(self) -> list[str]:
        """Why `status` is what it is, by column."""
        if self.baseline:
            return [f"{one.column}: {one.decision}" for one in self.acceptances]
        return [
            f"{words.title(column)}: {acceptance.refusal(reasons)}"
            for column in self.columns
            if (reasons := [why for _, why in own_objections(column)])
        ]

    @cached_property
    def status(self) -> Exit:
        codes = [column_code(column, self.baseline) for column in self.candidates]
        return worst([*codes, *(gap.code for gap in self.gaps)])

    def _troubles(self, *outcomes: str) -> list[Trouble]:
        hits = [
            (key, row, column)
            for column in self.columns
            for key, row in column.rows.items()
            if outcome(row) in outcomes
        ]
        groups = grouped(hits, lambda hit: (outcome(hit[1]), words.subject(hit[1])))
        return [
            Trouble(
                name,
                subject,
                list(dict.fromkeys(words.title(column) for _, _, column in found)),
                list(dict.fromkeys(key for key, _, _ in found)),
                words.example(found[0][1]),
            )
            for (name, subject), found in groups.items()
        ]


def _accept(baseline: Column, column: Column) -> Acceptance:
    try:
        comparison = compare(baseline, column)
    except InputError as error:
        return Acceptance(words.title(column), False, f"Not compared: {error}", [])
    details = acceptance.changes(comparison) + acceptance.left_out(comparison)
    accepted = not any(objections(comparison))
    details.append(acceptance.decision(comparison))
    return Acceptance(words.title(column), accepted, acceptance.overview(comparison), details)

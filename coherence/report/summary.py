"""All that a report says in words. The terminal, Markdown and the page only lay it out."""

from collections import Counter
from functools import cached_property

from coherence.report import failures, words
from coherence.report.changes import headers
from coherence.report.changes import sections as changes
from coherence.report.coverage import untested
from coherence.report.decision import acceptance, known_faults
from coherence.report.hazards import races
from coherence.report.matrix import Matrix
from coherence.report.sections import Entry, Section, Tone, first, lines
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.rows import FAILURES, OUTCOMES, is_written, outcome
from coherence.results.status import proves_nothing
from coherence.results.upgrades import Choice


class Summary:
    """The first screen is `subject`, `headline`, `decisions`, `warnings` and `screen`."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.bugs = failures.found_bugs(matrix)

    @property
    def subject(self) -> str:
        matrix = self.matrix
        columns = matrix.candidates
        if not columns:
            return "No results"
        counts = words.count(len({key for column in columns for key in column.rows}), "test")
        if columns[1:]:
            ends = " to ".join(map(words.title, (columns[0], columns[-1])))
            return f"{words.count(len(columns), 'column')}, from {ends}: {counts}"
        name = words.title(columns[0])
        scale = words.some(words.scale(file.run) for file in columns[0].files)
        for one in matrix.acceptances:
            name = one.column + (one.baseline and f", against {one.baseline}")
        return f"{name}: {scale}, {counts}"

    @property
    def headline(self) -> str:
        return " ".join(self.sentences)

    @property
    def tone(self) -> Tone:
        return "bad" if self.matrix.status else "good"

    @property
    def sentences(self) -> list[str]:
        return [self.decision, *self.counts] if self.matrix.acceptances else self.counts

    @cached_property
    def counts(self) -> list[str]:
        """A sentence for each thing that bears on the decision."""

        def say(number: int, noun: str, what: str) -> list[str]:
            return [f"{words.count(number, noun)} {what}."] if number else []

        matrix, shown = self.matrix, self.matrix.reported
        worse = {change.key for one in matrix.comparisons for change in one.worse}
        recovered = {key for one in matrix.episodes if one.recovered for key in one.rows}
        excused = known_faults.excused_tests(matrix.known_faults)
        expired = sum(use.state == "expired" for use in matrix.known_faults)
        failed = {key for c in shown for key, row in c.rows.items() if outcome(row) in FAILURES}
        unproven = sum(bool(proves_nothing(f, matrix.known)) for c in shown for f in c.files)
        unfinished = sum(not file.finished for column in shown for file in column.files)
        versions = words.some(matrix.unmatched_versions, 3, "; ")
        hosts = words.some(matrix.bad_hosts)
        return [
            *([f"No earlier version has the settings of {versions}."] if versions else []),
            self._violations(cut_short=bool(failed or unfinished or matrix.faults)),
            *([f"Bad on some nodes only: {hosts}."] if hosts else []),
            *say(len(worse), "test", "changed for the worse"),
            *say(len(recovered), "test", "recovered"),
            *say(len(excused), "test", "excused as known faults"),
            *say(expired, "known fault", "expired"),
            *say(len(failed), "test", "did not finish"),
            *say(len(matrix.faults), "job step", "crashed or hung"),
            *say(unproven, "run", "proved nothing"),
            *say(unfinished, "run", "unfinished"),
            *say(len(matrix.gaps), "run", "missing"),
        ]

    def _violations(self, cut_short: bool) -> str:
        if fresh := [bug for bug in self.bugs if not bug.known]:
            tests = words.count(len({key for bug in fresh for key in bug.tests}), "test")
            return f"{words.count(len(fresh), 'bug')}: correct code went wrong in {tests}."
        if self.bugs:
            return "No violation but known faults."
        seen = {outcome(row) for column in self.matrix.candidates for row in column.rows.values()}
        if seen <= {"skipped"}:
            return "Nothing was tested."
        if cut_short:
            return "No violation in the tests that finished."
        if "pass" not in seen:
            return "No violation, but no test of correct code passed."
        if self._exposed and not self.matrix.acceptances:
            return "No violation, but code that lacks a synchronization gives wrong data."
        return "No violation."

    @property
    def decision(self) -> str:
        """For all columns together."""
        every = self.matrix.acceptances
        if refused := [one.column for one in every if not one.accepted]:
            return f"Not accepted: {words.some(refused, 3, '; ')}."
        if self.matrix.gaps:
            return "Not accepted: a run is missing."
        if len(every) > 3:
            return f"Accepted: all {len(every)} columns that were compared."
        return f"Accepted: {'; '.join(one.column for one in every)}."

    @property
    def has_one_decision(self) -> bool:
        matrix = self.matrix
        return len(matrix.acceptances) == 1 == len(matrix.choices) and not matrix.gaps

    @cached_property
    def decisions(self) -> list[Entry]:
        """With their reasons. Columns with the same decision share a line."""
        matrix = self.matrix
        if self.has_one_decision:
            return [Entry(matrix.acceptances[0].decision, tone=self.tone)]
        alike = grouped(matrix.acceptances, lambda one: (one.accepted, one.decision))
        entries = []
        for (accepted, decision), found in sorted(alike.items(), key=lambda item: item[0][0]):
            names = "; ".join(headers.without_shared_parts([one.column for one in found]))
            if len(found) == 1 and found[0].baseline:
                names += f", against {found[0].baseline}"
            entries.append(Entry(f"{names}: {decision}", tone="good" if accepted else "bad"))
        return entries

    @property
    def own_decisions(self) -> list[str]:
        """For the columns that had nothing to be judged against."""
        said = ((column, acceptance.own_decision(column)) for column in self.matrix.judged_alone)
        return [f"{words.title(column)}: {decision}" for column, decision in said if decision]

    @cached_property
    def warnings(self) -> list[Entry]:
        """What limits the trust that the headline deserves."""
        matrix = self.matrix
        choices = [choice for _, choice in matrix.choices if isinstance(choice, Choice)]
        said = [acceptance.passed_over(one) for one in choices if one.refused and matrix.baselines]
        said += words.by_column(matrix.columns, matrix.about)
        return self.oversights + [Entry(text, tone="warning") for text in dict.fromkeys(said)]

    @property
    def oversights(self) -> list[Entry]:
        """The warnings about which results were given."""
        matrix = self.matrix
        found = [Entry(f"Missing: {gap.name}: {gap.why}", tone="bad") for gap in matrix.gaps]
        if matrix.baselines and all(map(matrix.is_baseline, matrix.candidates)):
            found.append(Entry(words.OWN_BASELINE, tone="warning"))
        return found

    @cached_property
    def _exposed(self) -> list[races.Pattern]:
        return races.patterns(self.matrix, "exposed")

    @cached_property
    def sections(self) -> list[Section]:
        """Those that have something to say, what bears on the decision first."""
        matrix = self.matrix
        if not matrix.columns:
            return []
        hosts = lines(matrix.dissenters)
        known = [Entry(use.sentence, tests=use.rows) for use in matrix.known_faults]
        new = changes.newly_wrong(matrix)
        urgent = [
            failures.bug_section(matrix, self.bugs),
            new,
            changes.other_worse(matrix),
            failures.failure_section(matrix),
            Section("hosts", "Hosts that disagree", hosts, first(hosts, 2), tone="warning"),
            Section("known", known_faults.HEADING, known, first(known, 3), tone="warning"),
            changes.history(matrix),
        ]
        # What bears on the decision takes its room from the other patterns.
        crowded = bool(matrix.acceptances) or any(one.brief for one in urgent)
        exposed, lucky = (0, 0) if new.brief[3:] else (1, 1) if crowded else (4, 2)
        not_compared = [line for one in matrix.comparisons for line in acceptance.left_out(one)]
        every = [
            *urgent,
            changes.decisions(matrix),
            changes.findings(matrix),
            races.wrong_data(matrix, self._exposed, exposed, named_above=new.entries),
            races.luck(matrix, lucky),
            races.inconclusive(matrix),
            untested.section(matrix.candidates, list(dict.fromkeys(not_compared))),
        ]
        return [section for section in every if section.entries or section.lead]

    @property
    def screen(self) -> list[Section]:
        shown = [section for section in self.sections if section.on_screen]
        columns = self.matrix.candidates
        return [*shown, _counts(columns[0])] if len(columns) == 1 and columns[0].rows else shown

    @property
    def totals(self) -> dict[str, list[tuple[int, int]]]:
        """By verdict, for each column: its tests as written, and its controls and fixes."""
        counts = [
            Counter((outcome(row), is_written(row)) for row in column.rows.values())
            for column in self.matrix.columns
        ]
        totals = {name: [(it[name, True], it[name, False]) for it in counts] for name in OUTCOMES}
        return {name: found for name, found in totals.items() if any(map(any, found))}


def _counts(column: Column) -> Section:
    kinds = grouped(column.rows.values(), is_written)
    written, derived = (
        ", ".join(f"{n:,} {name}" for name, n in words.totals(kinds.get(kind, ())).items())
        for kind in (True, False)
    )
    lead = f"{written or 'none'}." + (derived and f" Their controls and fixes: {derived}.")
    return Section("totals", "Tests", [], lead=lead)

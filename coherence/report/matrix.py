"""The version matrix: all that a report says, before it has a format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from coherence.errors import Exit, InputError
from coherence.report import acceptance, known_faults, untested, words
from coherence.report.answers import Group
from coherence.report.dissent import dissenters
from coherence.report.findings import Finding, findings, runtimes
from coherence.report.grouping import grouped
from coherence.report.history import Episode, episodes
from coherence.report.known_faults import KnownUse
from coherence.report.nodes import BROKEN, OddHosts, odd_hosts
from coherence.results import timeline
from coherence.results.baselines import baseline_for, choice
from coherence.results.collect import Gap
from coherence.results.columns import Column, columns
from coherence.results.compare import Comparison, compare
from coherence.results.consensus import consensus
from coherence.results.facets import Facet
from coherence.results.hosts import host_of
from coherence.results.known import NOTHING_KNOWN, Known, KnownFault
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Key, Row, outcome
from coherence.results.status import objections, own_objections, proves_nothing, worst


@dataclass(frozen=True)
class Trouble:
    """The rows of one case or call that broke the contract, or did not finish, alike."""

    outcome: str
    subject: str
    columns: list[str]
    rows: list[Key]
    example: str
    known: KnownFault | None = None  # the entry that names them all; it may have expired
    hosts: tuple[str, ...] = ()  # of the single-node runs that had it, unless all hosts did


@dataclass(frozen=True)
class Acceptance:
    """One column against its baseline."""

    column: str  # its title
    accepted: bool
    sentence: str
    details: list[str]
    baseline: str = ""  # the name of the column that it was judged against; empty if none fits
    choice: str = ""  # why that one, such as "the same stack"; empty if there was no other
    code: Exit = Exit.OK

    @property
    def decision(self) -> str:
        """The details end with it, unless nothing could be compared."""
        return self.details[-1] if self.details else self.sentence


class Matrix:
    """`columns` is all that is shown, `reported` is what was named as results, and `candidates`
    is what is judged. They differ only by columns of the baseline.
    """

    def __init__(
        self,
        files: Sequence[RunFile],
        gaps: Sequence[Gap] = (),
        baseline: Column | Sequence[Column] | None = None,
        known: Known = NOTHING_KNOWN,
        *,
        history: bool = False,
        show_baselines: bool = True,
    ) -> None:
        """With `history`, a column for each run in order of time, in place of each stack."""
        self.gaps, self.known, self.history = list(gaps), known, history
        self.baselines = [baseline] if isinstance(baseline, Column) else list(baseline or ())
        added = self._baseline_files(files) if show_baselines else []
        self.columns = columns([*files, *added], self.baselines, known)
        if history:
            self.columns = self._by_run(self.columns)
        named = set(map(id, files))
        self.columns = [
            consensus(column) if named.isdisjoint(map(id, column.files)) else column
            for column in self.columns
        ]
        self.reported = [c for c in self.columns if not named.isdisjoint(map(id, c.files))]
        # Each row is described by its newest result, and they stand in the newest run's order.
        self.rows: dict[Key, Row] = {}
        for column in reversed(self.columns):
            for key, row in column.rows.items():
                self.rows.setdefault(key, row)

    def _baseline_files(self, files: Sequence[RunFile]) -> list[RunFile]:
        """Of the baselines that some run is judged against, as far as `files` lacks them."""
        own = [file for file in files if not any(one.holds(file) for one in self.baselines)]
        used = {id(one): one for file in own if (one := self._baseline_of(file))}
        every = (file for one in used.values() for file in one.files)
        return [file for file in every if not any(file.lines == other.lines for other in files)]

    def _baseline_of(self, file: RunFile) -> Column | None:
        try:
            return baseline_for(file.run, self.baselines)
        except InputError:
            return None

    def _by_run(self, stacks: list[Column]) -> list[Column]:
        """A baseline stays whole and stands first, unless there is nothing else."""
        own = [stack for stack in stacks if not self.is_baseline(stack)]
        whole = [stack for stack in stacks if self.is_baseline(stack)]
        return [*whole, *timeline.by_run(own)] if own else timeline.by_run(stacks)

    @property
    def baseline(self) -> Column | None:
        """The first of `baselines`. For the one that judges a column, see `judged_against`."""
        return self.baselines[0] if self.baselines else None

    def is_baseline(self, column: Column) -> bool:
        return any(baseline.holds(column.files[0]) for baseline in self.baselines)

    def judged_against(self, column: Column) -> Column | None:
        """The baseline of a candidate: one of `columns`, if it is shown. None if none fits."""
        chosen = self._baseline_of(column.files[0])
        if chosen is None:
            return None
        shown = (c for c in self.columns if len(c.files) == len(chosen.files))
        return next((c for c in shown if all(map(chosen.holds, c.files))), chosen)

    def comparison(self, column: Column) -> Comparison | None:
        """A candidate's changes against its baseline. None if they cannot be compared."""
        found = self._comparisons.get(id(column))
        return found if isinstance(found, Comparison) else None

    @cached_property
    def _comparisons(self) -> dict[int, Comparison | InputError]:
        found: dict[int, Comparison | InputError] = {}
        for column in self.candidates if self.baselines else []:
            try:
                baseline = self.judged_against(column) or baseline_for(column.run, self.baselines)
                found[id(column)] = compare(baseline, column)
            except InputError as error:
                found[id(column)] = error
        return found

    @cached_property
    def known_faults(self) -> list[KnownUse]:
        """Each entry of `--known`: accepted, expired or unmatched. For a cell, see
        `Column.entries`, `Column.excused` and `known_faults.label`.
        """
        return known_faults.uses(self.known, self.candidates)

    @cached_property
    def episodes(self) -> list[Episode]:
        """With `history`: when rows broke, and when they recovered."""
        return episodes(self.reported) if self.history else []

    @cached_property
    def odd_hosts(self) -> list[OddHosts]:
        """The hosts that stand out among single-node runs. `dissenters` has their sentences."""
        return odd_hosts(self.candidates)

    @cached_property
    def bad_hosts(self) -> list[str]:
        """Those of `odd_hosts` with a violation, a crash or an unfinished run."""
        return sorted({host for odd in self.odd_hosts if odd.broken for host in odd.hosts})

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
        """From column to column. Several baselines would stand between the versions."""
        return findings(
            self.reported if self.baselines[1:] else self.columns, self.rows, self.history
        )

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
        skipped = sum(set(self.outcomes(key)) <= {"", "skipped"} for key in shared)
        rows = words.count(len(shared) - skipped, "row")
        rest = f" ({skipped:,} more skipped)" if skipped else ""
        return f"No change in the {rows} that could be compared{rest}."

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
        return [f"{c.name}: {fault}" for c in self.reported for fault in words.faults(c)]

    @cached_property
    def dissenters(self) -> list[str]:
        return [odd.sentence for odd in self.odd_hosts] + [
            f"{words.title(column)}: {sentence}"
            for column in self.reported
            for sentence in dissenters(column.rows.values())
        ]

    @cached_property
    def notices(self) -> list[str]:
        return words.by_column(self.columns, self.about)

    @cached_property
    def skips(self) -> list[Group]:
        return untested.skips(self.reported)

    @cached_property
    def omissions(self) -> list[str]:
        return untested.omissions(self.reported)

    @property
    def caveats(self) -> list[str]:
        """All that qualifies the headline, for a reader who does not open the report."""
        lines = list(self.notices)
        if self.skips:
            lines.append(untested.skip_heading(self.reported))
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
        """One for each of `candidates`, in their order; none without a baseline."""
        return [self._accept(column) for column in self.candidates] if self.baselines else []

    @cached_property
    def candidates(self) -> list[Column]:
        """A baseline may stand among the columns, and is then no candidate."""
        return [column for column in self.columns if not self.is_baseline(column)] or self.columns

    @cached_property
    def headline(self) -> str:
        """With a baseline it leads with the decision, and counts changes against the baseline."""

        def rows(groups: Sequence[Trouble | Finding | Episode | KnownUse]) -> int:
            return len({key for group in groups for key in group.rows})

        def say(number: int, noun: str, what: str) -> list[str]:
            return [f"{words.count(number, noun)} {what}."] if number else []

        shown = self.reported
        tested = any(outcome(row) != "skipped" for c in shown for row in c.rows.values())
        accepted = [one for one in self.violations if one.known and not one.known.expired]
        broken = [one for one in self.violations if not one.known or one.known.expired]
        clear = "No violation but known faults." if accepted else "No violation."
        if self.baselines:
            compared = filter(None, map(self.comparison, self.candidates))
            worse, other = len({c.key for one in compared for c in one.worse}), 0
        else:
            worse = rows([one for one in self.findings if one.kind == "worse"])
            other = rows([one for one in self.findings if one.kind in ("better", "neutral")])
        excused = [use for use in self.known_faults if use.state == "accepted"]
        expired = sum(use.state == "expired" for use in self.known_faults)
        unproven = sum(bool(proves_nothing(f, self.known)) for c in shown for f in c.files)
        hosts = words.some(self.bad_hosts)
        return " ".join(
            self._decision
            + (
                say(rows(broken), "row", "in violation: correct code went wrong")
                or [clear if tested else "Nothing was tested."]
            )
            + ([f"Bad on some nodes only: {hosts}."] if hosts else [])
            + say(worse, "row", "changed for the worse")
            + say(0 if worse else other, "row", "changed, none for the worse")
            + say(rows([one for one in self.episodes if one.recovered]), "row", "recovered")
            + say(rows(excused), "row", "excused as known faults")
            + say(expired, "known fault", "expired")
            + say(rows(self.failures), "row", "did not finish")
            + say(len(self.faults), "fault", "ended a job")
            + say(unproven, "run", "proved nothing")
            + say(sum(not column.finished for column in shown), "column", "unfinished")
            + say(len(self.gaps), "run", "missing")
        )

    @property
    def _decision(self) -> list[str]:
        refused = [one.column for one in self.acceptances if not one.accepted]
        if refused:
            return [f"Not accepted: {words.some(refused, 3, '; ')}."]
        if self.acceptances and self.gaps:
            return ["Not accepted."]
        names = words.some((one.column for one in self.acceptances), 3, "; ")
        return [f"Accepted: {names}."] if names else []

    @property
    def decisions(self) -> list[str]:
        """Why `status` is what it is, by column."""
        if self.baselines:
            return [
                f"{one.column}{one.choice and f', against {one.baseline}'}: {one.decision}"
                for one in self.acceptances
            ]
        return [
            f"{words.title(column)}: {decision}"
            for column in self.columns
            if (decision := acceptance.own_decision(column))
        ]

    def code(self, column: Column) -> Exit:
        """A candidate's part in `status`."""
        if comparison := self.comparison(column):
            return worst(code for code, _ in objections(comparison))
        codes = [code for code, _ in own_objections(column)]
        # A baseline that cannot be compared excuses no violation, and accepts nothing.
        return worst([*codes, Exit.BAD_INPUT] if self.baselines else codes)

    @cached_property
    def status(self) -> Exit:
        return worst([*map(self.code, self.candidates), *(gap.code for gap in self.gaps)])

    def _troubles(self, *outcomes: str) -> list[Trouble]:
        hits = [
            (key, row, column)
            for column in self.reported
            for key, row in column.rows.items()
            if outcome(row) in outcomes
        ]
        groups = grouped(
            hits, lambda hit: (outcome(hit[1]), words.subject(hit[1]), hit[2].entries.get(hit[0]))
        )
        return [
            Trouble(
                name,
                subject,
                list(dict.fromkeys(words.title(column) for _, _, column in found)),
                list(dict.fromkeys(key for key, _, _ in found)),
                words.example(found[0][1]),
                entry,
                self._hosts_with(name, {key.id for key, _, _ in found}),
            )
            for (name, subject, entry), found in groups.items()
        ]

    @cached_property
    def _single_nodes(self) -> list[RunFile]:
        return [file for column in self.reported for file in column.files if host_of(file)]

    @cached_property
    def _broken_on(self) -> dict[tuple[str, str], set[str]]:
        """The hosts, by outcome and id."""
        found: dict[tuple[str, str], set[str]] = {}
        for file in self._single_nodes:
            for row in file.rows:
                if outcome(row) in BROKEN:
                    found.setdefault((outcome(row), row.id), set()).add(host_of(file))
        return found

    def _hosts_with(self, name: str, ids: set[str]) -> tuple[str, ...]:
        """A node with another driver has a column of its own, and must be named all the same."""
        found = {host for one in ids for host in self._broken_on.get((name, one), ())}
        return tuple(sorted(found)) if found < set(map(host_of, self._single_nodes)) else ()

    def _accept(self, column: Column) -> Acceptance:
        title, code, found = words.title(column), self.code(column), self._comparisons[id(column)]
        if isinstance(found, InputError):
            return Acceptance(title, False, f"Not compared: {found}", [], code=code)
        why = choice(column, found.old, self.baselines)
        found = acceptance.named(found)
        title = words.title(found.new)
        details = [*acceptance.changes(found), *acceptance.left_out(found)]
        details.append(acceptance.decision(found))
        sentence = acceptance.overview(found, why)
        return Acceptance(title, code == Exit.OK, sentence, details, found.old.name, why, code)

"""The version matrix: all that a report says, before it has a format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from coherence.errors import Exit, InputError
from coherence.report import words
from coherence.report.changes.findings import Finding, findings, runtimes
from coherence.report.changes.history import Episode, episodes
from coherence.report.coverage import untested
from coherence.report.decision import acceptance, known_faults
from coherence.report.decision.acceptance import Acceptance
from coherence.report.decision.known_faults import KnownUse
from coherence.report.grouping import grouped
from coherence.report.hazards.answers import Group
from coherence.report.hosts.dissent import dissenters
from coherence.report.hosts.nodes import BROKEN, OddHosts, odd_hosts
from coherence.results import timeline
from coherence.results.baselines import Baselines
from coherence.results.collect import Gap
from coherence.results.columns import Column, columns
from coherence.results.compare import Comparison
from coherence.results.consensus import consensus
from coherence.results.facets import Facet
from coherence.results.hosts import host_of
from coherence.results.known import NOTHING_KNOWN, Known, KnownFault
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Key, Row, outcome
from coherence.results.status import own_objections, proves_nothing, worst
from coherence.results.upgrades import Choice, Upgrades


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


class Matrix:
    """`columns` is all that is shown, `reported` is what was named as results, and `candidates`
    is what is judged. They differ only by columns of the baseline. With no baseline, each version
    is judged against the one before it.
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
        self._baselines = Baselines(self.baselines)
        self.columns: list[Column] = []
        self._arrange(files)
        if show_baselines and (added := self._baseline_files(files)):
            self._arrange([*files, *added])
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

    def _arrange(self, files: Sequence[RunFile]) -> None:
        self._stacks = columns(files, self.baselines, self.known)
        self.columns = self._by_run(self._stacks) if self.history else self._stacks

    def _baseline_files(self, files: Sequence[RunFile]) -> list[RunFile]:
        """Of the baselines that some run is judged against, as far as `files` lacks them."""
        own = [column for column in self.columns if self.baselines and not self.is_baseline(column)]
        choices = (one for one in map(self._choice, own) if isinstance(one, Choice))
        used = {id(one.baseline): one.baseline for one in choices}
        every = (file for one in used.values() for file in one.files)
        return [file for file in every if not any(file.lines == other.lines for other in files)]

    def _choice(self, column: Column) -> Choice | InputError | None:
        """None if there is no baseline, and no earlier version either."""
        if not self.baselines:
            return self._upgrades.choice(column)
        try:
            return self._baselines.choice(column)
        except InputError as error:
            return error

    @cached_property
    def _upgrades(self) -> Upgrades:
        return Upgrades(self._stacks)

    def _by_run(self, stacks: list[Column]) -> list[Column]:
        """A baseline stays whole and stands first, unless there is nothing else."""
        own = [stack for stack in stacks if not self.is_baseline(stack)]
        whole = [stack for stack in stacks if self.is_baseline(stack)]
        return [*whole, *timeline.by_run(own)] if own else timeline.by_run(stacks)

    def is_baseline(self, column: Column) -> bool:
        return any(baseline.holds(column.files[0]) for baseline in self.baselines)

    def _shown(self, baseline: Column) -> Column:
        """The same runs as one of `columns`, whose name may differ."""
        shown = (c for c in self.columns if len(c.files) == len(baseline.files))
        return next((c for c in shown if all(map(baseline.holds, c.files))), baseline)

    def comparison(self, column: Column) -> Comparison | None:
        """A candidate's changes against its baseline. None if they cannot be compared."""
        return self._judgements.get(id(column), (None, None))[1]

    @property
    def against(self) -> str:
        return "the baseline" if self.baselines else "the earlier version"

    @property
    def judgements(self) -> list[tuple[Acceptance, Comparison | None]]:
        return list(self._judgements.values())

    @cached_property
    def _judgements(self) -> dict[int, tuple[Acceptance, Comparison | None]]:
        """A sweep's versions are judged whole, even where `history` shows each run."""
        judged = self.candidates if self.baselines else self._stacks
        choices = [(column, self._choice(column)) for column in judged]
        if not any(choice for _, choice in choices):
            return {}
        found = {id(column): self._judge(column, choice) for column, choice in choices}
        return {key: judgement for key, judgement in found.items() if judgement}

    def _judge(
        self, column: Column, choice: Choice | InputError | None
    ) -> tuple[Acceptance, Comparison | None] | None:
        if choice is None:
            refused = acceptance.refused_alone(column)
            return (refused, None) if refused else None
        if isinstance(choice, InputError):
            return acceptance.not_compared(column, choice), None
        old = self._shown(choice.baseline) if self.baselines else choice.baseline
        found = self._upgrades.comparison(old, column)
        if isinstance(found, InputError):
            return acceptance.not_compared(column, found), None
        return acceptance.judged(found, choice, in_sweep=not self.baselines), found

    @cached_property
    def _not_compared(self) -> list[str]:
        """Later versions whose settings no earlier version has."""
        left = [] if self.baselines else [c for c in self._stacks if id(c) not in self._judgements]
        return [words.title(c) for c in left if not self._upgrades.is_first_version(c)]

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
        """One for each candidate. In a sweep, a first version has one only if it is refused."""
        return [one for one, _ in self.judgements]

    @cached_property
    def candidates(self) -> list[Column]:
        """A baseline may stand among the columns, and is then no candidate."""
        return [column for column in self.columns if not self.is_baseline(column)] or self.columns

    @cached_property
    def headline(self) -> str:
        """It leads with the decision, and counts only the changes that were judged as worse."""

        def rows(groups: Sequence[Trouble | Finding | Episode | KnownUse]) -> int:
            return len({key for group in groups for key in group.rows})

        def say(number: int, noun: str, what: str) -> list[str]:
            return [f"{words.count(number, noun)} {what}."] if number else []

        shown = self.reported
        tested = any(outcome(row) != "skipped" for c in shown for row in c.rows.values())
        accepted = [one for one in self.violations if one.known and not one.known.expired]
        broken = [one for one in self.violations if not one.known or one.known.expired]
        clear = "No violation but known faults." if accepted else "No violation."
        compared = [found for _, found in self.judgements if found]
        worse = len({change.key for one in compared for change in one.worse})
        changes = {c.key for one in compared for c in one.changes if c.kind != "noise"}
        differing = {key for one in self.findings if one.kind != "noise" for key in one.rows}
        other, unjudged = (0, 0) if self.baselines else (len(changes), len(differing - changes))
        if any(change.excused for one in compared for change in one.changes):
            other = 0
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
            + say(unjudged, "row", "changed between settings or runs, which is not judged")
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
        names = words.some(refused or (one.column for one in self.acceptances), 3, "; ")
        if refused:
            said = [f"Not accepted: {names}."]
        elif self.acceptances:
            said = ["Not accepted." if self.gaps else f"Accepted: {names}."]
        else:
            said = []
        if left := words.some(self._not_compared, 3, "; "):
            said.append(f"No earlier version has the settings of {left}.")
        return said

    @property
    def decisions(self) -> list[str]:
        """Why `status` is what it is, by column."""
        alone = [] if self.baselines else self.columns
        if self.acceptances:  # they hold every refusal
            alone = [c for c in self._stacks if alone and id(c) not in self._judgements]
        return [
            f"{words.title(column)}: {decision}"
            for column in alone
            if (decision := acceptance.own_decision(column))
        ] + [
            f"{one.column}{one.choice and f', against {one.baseline}'}: {one.decision}"
            for one in self.acceptances
        ]

    @cached_property
    def status(self) -> Exit:
        alone = [] if self.baselines else self.columns
        own = (code for column in alone for code, _ in own_objections(column))
        return worst(
            [*own, *(one.code for one in self.acceptances), *(gap.code for gap in self.gaps)]
        )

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

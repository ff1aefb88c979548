"""The version matrix: the results by column and test, and how each column is judged."""

from collections.abc import Collection, Sequence
from functools import cached_property

from coherence.errors import Exit, InputError
from coherence.report import words
from coherence.report.changes import headers
from coherence.report.changes.findings import Finding, findings
from coherence.report.changes.history import Episode, episodes
from coherence.report.coverage import untested
from coherence.report.decision import acceptance, known_faults
from coherence.report.decision.acceptance import Acceptance
from coherence.report.decision.known_faults import KnownUse
from coherence.report.hosts.dissent import dissenters
from coherence.report.hosts.nodes import OddHosts, odd_hosts
from coherence.results import timeline
from coherence.results.baselines import choose_baseline
from coherence.results.collect import Gap
from coherence.results.columns import Column, columns
from coherence.results.compare import Comparison
from coherence.results.consensus import consensus
from coherence.results.facets import Facet
from coherence.results.grouping import grouped
from coherence.results.hosts import host_of
from coherence.results.known import NOTHING_KNOWN, Known
from coherence.results.read import RunFile
from coherence.results.renamed import newest_keys, renamed
from coherence.results.rows import BROKEN, Key, Row, outcome
from coherence.results.status import code_of, own_objections, worst
from coherence.results.upgrades import Choice, Upgrades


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
        self._arrange(files)
        if show_baselines and (added := self._baseline_files(files)):
            self._arrange([*files, *added])
        named = set(files)
        self.columns: list[Column] = [
            consensus(column) if named.isdisjoint(column.files) else column
            for column in self.columns
        ]
        self.reported = [c for c in self.columns if not named.isdisjoint(c.files)]
        # A test whose id has changed has one line, under its newest id.
        moves = newest_keys(self.columns)
        self.aligned = list(map(renamed, self.columns, moves))
        self._own_keys = [{now: was for was, now in moved.items()} for moved in moves]
        self._moves = {was: now for moved in moves for was, now in moved.items()}
        # Each test is described by its newest result, and they stand in the newest run's order.
        self.rows: dict[Key, Row] = {}
        for column in reversed(self.aligned):
            for key, row in column.rows.items():
                self.rows.setdefault(key, row)
        self._reported = [c for c in self.aligned if not named.isdisjoint(c.files)]

    def _arrange(self, files: Sequence[RunFile]) -> None:
        self._stacks = columns(files, self.baselines, self.known)
        self.columns = self._by_run(self._stacks) if self.history else self._stacks

    def _baseline_files(self, files: Sequence[RunFile]) -> list[RunFile]:
        """Of the baselines that some run is judged against, as far as `files` lacks them."""
        own = [column for column in self.columns if self.baselines and not self.is_baseline(column)]
        choices = (one for one in map(self._choice, own) if isinstance(one, Choice))
        used = dict.fromkeys(one.baseline for one in choices)
        return [file for one in used for file in one.files if not file.is_among(files)]

    def _choice(self, column: Column) -> Choice | InputError | None:
        """None if there is no baseline, and no earlier version either."""
        if not self.baselines:
            return self._upgrades.choice(column)
        try:
            return choose_baseline(column, self._upgrades)
        except InputError as error:
            return error

    @cached_property
    def _upgrades(self) -> Upgrades:
        return Upgrades(self.baselines or self._stacks, any_settings=bool(self.baselines))

    def _by_run(self, stacks: list[Column]) -> list[Column]:
        """A baseline stays whole and stands first, unless there is nothing else."""
        own = [stack for stack in stacks if not self.is_baseline(stack)]
        whole = [stack for stack in stacks if self.is_baseline(stack)]
        return [*whole, *timeline.by_run(own)] if own else timeline.by_run(stacks)

    def is_baseline(self, column: Column) -> bool:
        return any(baseline.holds(column.files[0]) for baseline in self.baselines)

    def title(self, column: Column) -> str:
        """A baseline on a candidate's software stack has the word before its label already."""
        unmarked = self.is_baseline(column) and column.name.startswith(column.run.label)
        return f"baseline {words.title(column)}" if unmarked else words.title(column)

    def _shown(self, baseline: Column) -> Column:
        """The same runs as one of `columns`, whose name may differ."""
        shown = (c for c in self.columns if len(c.files) == len(baseline.files))
        return next((c for c in shown if all(map(baseline.holds, c.files))), baseline)

    def comparison(self, column: Column) -> Comparison | None:
        """A candidate's changes against its baseline. None if they cannot be compared."""
        found = self._judgements.get(column)
        return found.comparison if found else None

    @property
    def against(self) -> str:
        return "the baseline" if self.baselines else "the earlier version"

    @property
    def acceptances(self) -> list[Acceptance]:
        """One for each candidate. In a sweep, a first version has one only if it is refused."""
        return list(self._judgements.values())

    @property
    def comparisons(self) -> list[Comparison]:
        return [one.comparison for one in self.acceptances if one.comparison]

    @cached_property
    def choices(self) -> list[tuple[Column, Choice | InputError | None]]:
        """A sweep's versions are judged whole, even where `history` shows each run."""
        judged = self.candidates if self.baselines else self._stacks
        return [(column, self._choice(column)) for column in judged]

    @cached_property
    def _judgements(self) -> dict[Column, Acceptance]:
        if not any(choice for _, choice in self.choices):
            return {}
        found = {column: self._judge(column, choice) for column, choice in self.choices}
        return {key: judgement for key, judgement in found.items() if judgement}

    def _judge(self, column: Column, choice: Choice | InputError | None) -> Acceptance | None:
        if choice is None:
            return acceptance.refused_alone(column)
        if isinstance(choice, InputError):
            return acceptance.not_compared(column, choice)
        old = self._shown(choice.baseline) if self.baselines else choice.baseline
        found = self._upgrades.comparison(old, column)
        if isinstance(found, InputError):
            return acceptance.not_compared(column, found)
        return acceptance.judged(found, choice, in_sweep=not self.baselines)

    @cached_property
    def unmatched_versions(self) -> list[str]:
        """Later versions whose settings no earlier version has."""
        left = [] if self.baselines else [c for c in self._stacks if c not in self._judgements]
        return [words.title(c) for c in left if not self._upgrades.is_first_version(c)]

    @cached_property
    def known_faults(self) -> list[KnownUse]:
        """Each entry of `--known`: accepted, expired or unmatched. For a cell, see
        `Column.entries`, `Column.excused` and `known_faults.label`.
        """
        return known_faults.uses(self.known, self.candidates)

    @cached_property
    def episodes(self) -> list[Episode]:
        """With `history`: when tests broke, and when they recovered."""
        return episodes(self._reported) if self.history else []

    @cached_property
    def odd_hosts(self) -> list[OddHosts]:
        """The hosts that stand out among single-node runs. `dissenters` has their sentences."""
        return odd_hosts(self.candidates)

    @cached_property
    def bad_hosts(self) -> list[str]:
        """Those of `odd_hosts` with a violation, a crash or an unfinished run."""
        return sorted({host for odd in self.odd_hosts if odd.broken for host in odd.hosts})

    def line_of(self, key: Key) -> Key:
        """The key in `rows` of a test of any column."""
        return key if key in self.rows else self._moves.get(key, key)

    def line(self, key: Key) -> list[tuple[Column, Key | None]]:
        """Each column, and its own key for a test of `rows`, if it has that test."""
        return [
            (column, own.get(key, key) if key in aligned.rows else None)
            for column, aligned, own in zip(self.columns, self.aligned, self._own_keys, strict=True)
        ]

    def cells(self, key: Key) -> list[Row | None]:
        return [column.rows[own] if own else None for column, own in self.line(key)]

    def outcomes(self, key: Key) -> list[str]:
        return [outcome(cell) if cell else "" for cell in self.cells(key)]

    def notes(self, key: Key) -> list[str]:
        """What holds for a test in any column."""
        return words.notes([cell for cell in self.cells(key) if cell])

    @cached_property
    def families(self) -> dict[str, list[Key]]:
        return grouped(self.rows, lambda key: words.family(self.rows[key]))

    @cached_property
    def findings(self) -> list[Finding]:
        """From column to column. Several baselines would stand between the versions."""
        return findings(
            self._reported if self.baselines[1:] else self.aligned, self.rows, self.history
        )

    @cached_property
    def stacks(self) -> dict[Facet, list[str | None]]:
        every = sorted({facet for column in self.columns for facet in column.facets})
        return {facet: [column.facets.get(facet) for column in self.columns] for facet in every}

    @cached_property
    def faults(self) -> list[str]:
        """Crashes and hangs, also of tests that passed when they were tried again."""
        return [f"{c.name}: {fault}" for c in self.reported for fault in words.faults(c)]

    @cached_property
    def dissenters(self) -> list[str]:
        return [odd.sentence for odd in self.odd_hosts] + [
            f"{words.title(column)}: {sentence}"
            for column in self.reported
            for sentence in dissenters(column.rows.values())
        ]

    @cached_property
    def omissions(self) -> list[str]:
        return untested.omissions(self.reported)

    def only_in(self, names: Collection[str]) -> str:
        """Such as " in UCX 1.15.0 to UCX 1.17.0". Empty if those are all the candidates."""
        every = [column.name for column in self.candidates]
        short = headers.without_shared_parts(every)
        places = [at for at, name in enumerate(every) if name in names]
        if len(places) == len(every):
            return ""
        if len(places) > 2 and places[-1] - places[0] < len(places):
            return f" in {short[places[0]]} to {short[places[-1]]}"
        return f" in {words.some((short[at] for at in places), 3, ' and ')}"

    def about(self, column: Column) -> list[str]:
        """What limits the trust that a column deserves."""
        found = words.caveats(column)
        lacks = column.finished and self._reported_tests - set(map(self.line_of, column.rows))
        if lacks and not self.is_baseline(column):
            found.append("Lacks tests that other columns have.")
        return found

    @cached_property
    def _reported_tests(self) -> set[Key]:
        return {key for column in self._reported for key in column.rows}

    @cached_property
    def candidates(self) -> list[Column]:
        """A baseline may stand among the columns, and is then no candidate."""
        return [column for column in self.columns if not self.is_baseline(column)] or self.columns

    @property
    def judged_alone(self) -> list[Column]:
        """The columns that no acceptance speaks for."""
        if self.baselines:
            return []
        if not self.acceptances:
            return self.columns
        return [column for column in self._stacks if column not in self._judgements]

    @cached_property
    def status(self) -> Exit:
        alone = [] if self.baselines else self.columns
        own = (code_of(own_objections(column)) for column in alone)
        gaps = (gap.code for gap in self.gaps)
        return worst([*own, *(one.code for one in self.acceptances), *gaps])

    @cached_property
    def broken_on(self) -> dict[tuple[str, str], set[str]]:
        """The hosts of single-node runs, by outcome and id."""
        found: dict[tuple[str, str], set[str]] = {}
        for file in filter(host_of, (file for column in self.reported for file in column.files)):
            for row in file.rows:
                if outcome(row) in BROKEN:
                    found.setdefault((outcome(row), row.id), set()).add(host_of(file))
        return found

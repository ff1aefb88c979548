"""Finds the tests that changed from column to column, and says so in sentences."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from coherence.report import words
from coherence.report.changes import headers
from coherence.report.changes.history import by_host
from coherence.report.changes.subjects import kin, subjects
from coherence.results.advice import shared_fix
from coherence.results.columns import Column
from coherence.results.compare import KINDS, Change, Kind, judge
from coherence.results.facets import version_key
from coherence.results.grouping import grouped
from coherence.results.rows import Key, Row, outcome
from coherence.results.schema import CallResult, Result

Timeline = tuple[tuple[int, str], ...]  # the columns that hold a test, and its outcome in each


@dataclass(frozen=True)
class Transition:
    """A change from one column to another."""

    old: str
    new: str
    before: str
    after: str
    kind: Kind
    why: str
    differences: tuple[str, ...]  # what else differed between the two

    @property
    def when(self) -> str:
        """Any release between two columns may be the one that changed."""
        old, new = headers.without_shared_parts([self.old, self.new])
        return f"in {new}" if headers.next_release(old, new) else f"between {old} and {new}"


@dataclass(frozen=True)
class Finding:
    """Tests that changed alike."""

    kind: Kind
    sentence: str
    subjects: list[str]  # the cases, and the axes that set these tests apart
    steps: tuple[Transition, ...]
    remarks: list[str]
    rows: list[Key]
    fix: str = ""  # of the pattern that the sentence names, if that began to give wrong data


def runtimes(columns: Sequence[Column]) -> list[list[Column]]:
    return list(grouped(columns, lambda column: column.run.series).values())


def findings(
    columns: Sequence[Column], rows: dict[Key, Row], history: bool = False
) -> list[Finding]:
    every = grouped(rows.values(), kin)
    found = [
        finding
        for runtime in runtimes(columns)
        for series in (by_host(runtime) if history else [runtime])
        for finding in Series(series, alone=len(series) == len(columns)).findings(rows, every)
    ]
    return sorted(
        found,
        key=lambda finding: (
            KINDS.index(finding.kind),
            all(step.after != "violation" for step in finding.steps),
            isinstance(rows[finding.rows[0]], Result),  # a call's change explains the others
            all("inconclusive" in (s.before, s.after) for s in finding.steps),  # a consequence
            -len(finding.rows),
        ),
    )


def _plainly(rows: list[Row]) -> str:
    """Empty for calls, whose names are plain already, and for tests that store no steps."""
    if not all(isinstance(row, Result) and row.steps for row in rows):
        return ""
    first, *others = words.by_pattern(rows)
    return first + (f", and {words.count(len(others), 'more pattern')}" if others else "")


class Series:
    """Columns that can be compared. A name such as "ROCm 6.4, HSA_XNACK=1" has two axes."""

    def __init__(self, columns: list[Column], alone: bool) -> None:
        self.columns = columns
        self.alone = alone
        self.parts = [column.name.split(", ") for column in columns]
        # In a sweep over two axes, a column's forerunner differs from it along one alone.
        self.forerunners = [
            sorted(range(at - 1, -1, -1), key=lambda other: len({*parts} ^ {*self.parts[other]}))
            for at, parts in enumerate(self.parts)
        ]
        self._differences: dict[tuple[int, int], tuple[str, ...]] = {}

    def findings(
        self, rows: dict[Key, Row], every: dict[tuple[str, str], list[Row]]
    ) -> Iterator[Finding]:
        alike: dict[tuple[str, tuple[Transition, ...], str, str], list[Key]] = {}
        for key, row in rows.items():
            timeline = tuple(
                (at, outcome(cell))
                for at, column in enumerate(self.columns)
                if (cell := column.rows.get(key))
            )
            differs = len({name for _, name in timeline}) > 1
            # A violation may also differ in its cause.
            steps = tuple(self._steps(key, timeline)) if differs or row.causes else ()
            if differs or steps:
                story = self._story(timeline) if differs else f"{steps[0].why} {steps[0].when}"
                call = row.call if isinstance(row, CallResult) else ""
                alike.setdefault((story, steps, call, key.peers), []).append(key)
        for (story, steps, _, peers), keys in alike.items():
            changed = [rows[key] for key in keys]
            names = subjects(changed, every)
            subject = (_plainly(changed) or words.some(names, 2, "; ")) + words.between(peers)
            if self.columns[0].run.simulated:
                story += " (simulated)"
            kind = min((step.kind for step in steps), key=KINDS.index)
            fix = self._fix(keys, {step.new for step in steps if step.after == "exposed"})
            sentence = f"{subject}: {story}"
            yield Finding(kind, sentence, names, steps, words.notes(changed), keys, fix)

    def _fix(self, keys: list[Key], names: set[str]) -> str:
        """Of the first pattern, as the columns with those names found it."""
        columns = [column for column in self.columns if column.name in names]
        rows = (column.rows[key] for column in columns for key in keys if key in column.rows)
        return shared_fix(next(iter(words.by_pattern(rows).values()), []))

    def _steps(self, key: Key, timeline: Timeline) -> Iterator[Transition]:
        held = dict(timeline)
        for at, _ in timeline[1:]:
            earlier = next(other for other in self.forerunners[at] if other in held)
            if change := judge(key, self.columns[earlier], self.columns[at]):
                yield self._step(change, earlier, at)

    def _step(self, change: Change, earlier: int, at: int) -> Transition:
        old, new = self.columns[earlier], self.columns[at]
        if (earlier, at) not in self._differences:
            self._differences[earlier, at] = tuple(words.run_differences(old, new))
        told = (change.before, change.after, change.kind, change.why)
        return Transition(old.name, new.name, *told, self._differences[earlier, at])

    def _story(self, timeline: Timeline) -> str:
        """Told along one axis, if that axis alone decides the outcome."""
        outcomes = [name for _, name in timeline]
        parts = [self.parts[at] for at, _ in timeline]
        if len(set(map(len, parts))) == 1:
            for axis in zip(*parts, strict=True):
                told = dict(zip(axis, outcomes, strict=True))
                if [told[value] for value in axis] == outcomes:
                    return self._tell(told)
        return self._tell(dict(zip(map(", ".join, parts), outcomes, strict=True)))

    def _tell(self, told: dict[str, str]) -> str:
        versions = [re.fullmatch(r"([^\d=]*)\d[\w.+-]*", place) for place in told]
        stems = {match and match[1] for match in versions}
        mixed = stems == {"HIP ", "ROCm "}  # a ROCm of unknown release goes by HIP's number
        # A baseline stands first even if it is the newer one, and "up to" would then be false.
        falling = not mixed and list(told) != sorted(told, key=version_key)
        if (len(stems) > 1 and not mixed) or not versions[0] or falling:
            word = "in" if told.keys() & {parts[0] for parts in self.parts} else "with"
            return "; ".join(
                f"{name} {word} {words.some(places, 4, ' and ')}"
                for name, places in grouped(told, told.__getitem__).items()
            )
        prefix = f"{self.columns[0].run.stack.runtime} " if self.alone and not mixed else ""
        spans = [
            (name, [place.removeprefix(prefix) for place in places])
            for name, places in groupby(told, told.__getitem__)
        ]
        (first, oldest), *middle, (last, newest) = spans
        phrases = [
            f"{name} in {span[0]}" if len(span) == 1 else f"{name} from {span[0]} to {span[-1]}"
            for name, span in middle
        ]
        return ", ".join([f"{first} up to {oldest[-1]}", *phrases, f"{last} from {newest[0]}"])

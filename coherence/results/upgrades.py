"""Finds the version before each column, and the last one that was accepted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from coherence.errors import InputError
from coherence.results.columns import Column, label_series, label_stem
from coherence.results.compare import Comparison, compare
from coherence.results.facets import (
    COMPONENT,
    MODULE,
    QUIRK,
    SETTING,
    VARIABLE,
    Facet,
    Facets,
    Version,
    release,
    version_key,
)
from coherence.results.hosts import hosts_of
from coherence.results.rows import outcome, program
from coherence.results.status import run_objections
from coherence.results.timeline import UNDATED, started

BEFORE = "the version before"
_MPI = Facet(COMPONENT, "MPI")
# A sweep puts the variables that results do not record into the label, and may add a digest.
_SETTING_IN_LABEL = re.compile(r"(?:^|[+,\s])([A-Z]\w*)=([^+,\s]*?)(?:-[0-9a-f]{8})?(?=$|[+,\s])")

# Runs that are closer in time were made side by side, as the settings of one sweep are.
NEXT_NIGHT = timedelta(hours=12)


@dataclass(frozen=True)
class Choice:
    """The column that another is judged against."""

    baseline: Column
    why: str  # such as "the same stack"; empty if there was no other
    refused: Column | None = None  # a nearer one, which was passed over as it is not accepted


@dataclass(frozen=True, eq=False)
class _Stack:
    """A column's facets, split into what an upgrade changes and what a site chooses."""

    column: Column
    place: int
    series: tuple[bool, str]
    release: Version
    libraries: dict[Facet, Version]
    settings: Facets
    label: str  # without the name of its node

    @classmethod
    def of(cls, place: int, column: Column) -> "_Stack":
        found, label = column.facets, column.run.label
        libraries = {f: version_key(v) for f, v in found.items() if f.rank in (COMPONENT, MODULE)}
        settings = dict.fromkeys(libraries, "loaded") | {_MPI: label_stem(found.get(_MPI, ""))}
        for name, value in _SETTING_IN_LABEL.findall(label):
            if Facet(MODULE, f"module {name}") not in found:
                settings[Facet(VARIABLE, name)] = value
        settings |= {f: v for f, v in found.items() if f.rank in (VARIABLE, SETTING) and f != QUIRK}
        hosts = (host.partition(".")[0] for file in column.files for host in hosts_of(file))
        for host in set(hosts):
            label = re.sub(rf"(?<![^\W_]){re.escape(host)}(?![^\W_])", "", label)
        version = version_key(release(column.run.stack))
        return cls(column, place, column.run.series, version, libraries, settings, label)

    @cached_property
    def times(self) -> list[datetime]:
        return [time for time in map(started, self.column.files) if time != UNDATED]

    @cached_property
    def programs(self) -> set[object]:
        return {program(key, row) for key, row in self.column.rows.items()}

    def same_release(self, other: "_Stack") -> bool:
        return (self.series, self.release) == (other.series, other.release)

    def same_version(self, other: "_Stack") -> bool:
        """The simulator's quirks stand for its version."""
        return (
            self.release == other.release
            and self.column.run.quirks == other.column.run.quirks
            and all(other.libraries.get(name, own) == own for name, own in self.libraries.items())
        )

    def follows(self, other: "_Stack") -> bool:
        """Whether it is an upgrade of `other`, which stands before it."""
        if self.series != other.series:
            return False
        if self.release != other.release:
            return True
        if not self.same_version(other):
            return self.settings[_MPI] == other.settings[_MPI]
        # Labels such as "before" and "after" mark an upgrade of what no file records.
        return "" != self.label != other.label != "" and self.settings == other.settings

    def replaces(self, other: "_Stack") -> bool:
        """Whether it has the same release, and first ran on a later night than the other."""
        if not (self.same_release(other) and self.times and other.times):
            return False
        return min(self.times) - max(other.times) > NEXT_NIGHT

    def has_newer_libraries_only(self, other: "_Stack") -> bool:
        return bool(self.newer_libraries(other)) and not other.newer_libraries(self)

    def other_settings(self, other: "_Stack") -> set[Facet]:
        return {name for name, _ in self.settings.items() ^ other.settings.items()}

    def newer_libraries(self, other: "_Stack") -> int:
        return sum(own > other.libraries.get(name, own) for name, own in self.libraries.items())

    def shares_tests(self, other: "_Stack") -> bool:
        return not self.programs.isdisjoint(other.programs)


class Upgrades:
    """The upgrades in a sweep or a baseline's folder, in the order of `columns()`."""

    def __init__(self, columns: Sequence[Column], *, any_settings: bool = False) -> None:
        """With `any_settings`, a column whose settings no earlier version has is compared too."""
        self.columns = columns
        self._stacks = [_Stack.of(place, column) for place, column in enumerate(columns)]
        self._stack = {stack.column: stack for stack in self._stacks}
        self._any_settings = any_settings
        self._comparisons: dict[tuple[Column, Column], Comparison] = {}

    def choice(self, column: Column) -> Choice | None:
        """The version before it. None for the first version with its settings."""
        earlier = self._earlier[column]
        chosen = [self.choose(column, earlier, BEFORE)] if earlier else []
        every = [*chosen, *(Choice(one, BEFORE) for one in self._older_libraries(column))]
        return self._showing_worse(every, column) or next(iter(chosen), None)

    def choose(self, column: Column, nearest: Sequence[Column], why: str) -> Choice:
        """A column that is not accepted excuses nothing, but can show a change for the worse."""
        accepted = [
            Choice(one, why)
            if self.last_accepted(one) is one
            else Choice(self.last_accepted(one), "the last accepted version", refused=one)
            for one in nearest
        ]
        every = [*accepted, *(Choice(one.refused, why) for one in accepted if one.refused)]
        if len(every) == 1:
            return every[0]
        return self._showing_worse(every, column) or every[0]

    def last_accepted(self, column: Column) -> Column:
        """The column itself, unless it would be refused against an earlier version."""
        found = self._accepted[column]
        if not self._any_settings or not self.is_first_version(found):
            return found
        # A new setting or a rolled-back library is no first version if it took another's place.
        replaced = list(filter(self._stack[found].replaces, self._stacks))
        replaced.sort(key=lambda stack: min(stack.times))
        return next((old.column for old in replaced if self._fails(old.column, found)), found)

    def is_first_version(self, column: Column) -> bool:
        return not self._older[column]

    def comparison(self, old: Column, new: Column) -> Comparison | InputError:
        if (old, new) not in self._comparisons:
            try:
                self._comparisons[old, new] = compare(old, new)
            except InputError as error:
                return error
        return self._comparisons[old, new]

    def _showing_worse(self, choices: Sequence[Choice], column: Column) -> Choice | None:
        found = ((one, self.comparison(one.baseline, column)) for one in choices)
        return next((one for one, c in found if isinstance(c, Comparison) and c.worse), None)

    def _older_libraries(self, column: Column) -> list[Column]:
        """The nearest older version of each library on the same release, whatever its label."""
        new, nearest = self._stack[column], list[_Stack]()
        for old in reversed(self._stacks):
            if (
                new.same_release(old)
                and new.has_newer_libraries_only(old)
                and not any(one.has_newer_libraries_only(old) for one in nearest)
                and self._alike(old, new)
                and _is_useful(old)
            ):
                nearest.append(old)
        return [old.column for old in nearest]

    @cached_property
    def _accepted(self) -> dict[Column, Column]:
        found: dict[Column, Column] = {}
        for column in self.columns:
            standards = (found[one] for one in self._earlier[column])
            found[column] = next((one for one in standards if self._fails(one, column)), column)
        return found

    def _fails(self, old: Column, new: Column) -> bool:
        """Counts known faults too, since an entry may hold for this version and not the next."""
        found = self.comparison(old, new)
        if isinstance(found, InputError):
            return not new.finished or "violation" in map(outcome, new.rows.values())
        return any(one.kind == "worse" for one in found.changes) or any(run_objections(found))

    @cached_property
    def _older(self) -> dict[Column, list[_Stack]]:
        def serves(old: _Stack, new: _Stack) -> bool:
            useful = self._any_settings or _is_useful(old)
            # On one release, labels may also name the parts of a suite.
            return useful and (old.release != new.release or new.shares_tests(old))

        return {
            new.column: [
                old for old in self._stacks[: new.place] if new.follows(old) and serves(old, new)
            ]
            for new in self._stacks
        }

    @cached_property
    def _swept(self) -> set[Facet]:
        """The settings that differ on one version. A module sets others along with its version."""
        return {_MPI}.union(
            *(
                new.other_settings(old)
                for new in self._stacks
                for old in self._stacks[: new.place]
                if new.settings != old.settings and new.series == old.series
                if new.same_version(old)
            )
        )

    @cached_property
    def _earlier(self) -> dict[Column, list[Column]]:
        """For each column, the one of the release before and the one before it in its release."""
        found = {
            new: _nearest(new, [old for old in self._older[new.column] if self._alike(old, new)])
            for new in self._stacks
        }
        compared = {(old.release, new.release) for new, olds in found.items() for old in olds}
        for new, olds in found.items():
            if not olds:  # other settings are better than a release that nothing judges
                olds += (
                    old
                    for old in _nearest(new, self._older[new.column])
                    if self._any_settings or (old.release, new.release) not in compared
                )
        return {new.column: [old.column for old in olds] for new, olds in found.items()}

    def _alike(self, old: _Stack, new: _Stack) -> bool:
        return self._swept.isdisjoint(new.other_settings(old))


def _is_useful(stack: _Stack) -> bool:
    return any(file.tested and file.run.gates for file in stack.column.files)


def _nearest(new: _Stack, older: list[_Stack]) -> list[_Stack]:
    def of_another_release(old: _Stack) -> tuple[object, ...]:
        closeness = -len(new.other_settings(old)), -old.newer_libraries(new)
        return new.shares_tests(old), old.release, *closeness, old.label == new.label, old.place

    def of_this_release(old: _Stack) -> tuple[object, ...]:
        in_order_of_time = label_series(old.label) != label_series(new.label)
        return in_order_of_time or not old.newer_libraries(new), old.place

    before = [old for old in older if old.release != new.release]
    within = [old for old in older if old.release == new.release]
    found = (
        max(before, key=of_another_release, default=None),
        max(within, key=of_this_release, default=None),
    )
    return [old for old in found if old]

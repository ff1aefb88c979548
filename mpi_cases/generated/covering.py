"""Finds few rows of values that together hold each wanted combination."""

import inspect
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

Row = dict[str, Any]  # a value for each axis; a combination has values for only some
Rule = Callable[..., object]  # its parameters are named for axes; it is true if a row is valid
Getter = Callable[[Row], Any]


class Axis(NamedTuple):
    """The axes that a combination leaves free get common values. None means "does not apply".

    A rare value is only in the rows of its own combinations. So a row needs no more of the machine
    than its combination does, and a new rare value changes no other row.
    """

    common: tuple[object, ...]
    rare: tuple[object, ...] = ()

    @property
    def values(self) -> tuple[object, ...]:
        return tuple(value for value in self.common + self.rare if value is not None)


class Covering:
    def __init__(
        self, axes: Mapping[str, Axis], rules: Iterable[Rule], needs: Mapping[object, Sequence[str]]
    ) -> None:
        """A rule names two axes or more. `needs` has the rare values that another cannot lack."""
        self.axes, self.needs = axes, needs
        self._rules = {rule: tuple(inspect.signature(rule).parameters) for rule in rules}
        self._filter, self._plan = cache(self._new_filter), cache(self._new_plan)

    def rows(self, wanted: Iterable[Row]) -> Iterator[Row]:
        """Combinations that no valid row can hold are left out."""
        by_rare_values: dict[frozenset[object], list[Row]] = defaultdict(list)
        for each in wanted:
            rare = frozenset(value for axis, value in each.items() if value in self.axes[axis].rare)
            by_rare_values[rare].append(each)
        for rare, combinations in by_rare_values.items():
            allowed = rare.union(*(self.needs.get(value, ()) for value in rare))
            choices = {
                name: (*axis.common, *(value for value in axis.rare if value in allowed))
                for name, axis in self.axes.items()
            }
            yield from self._cover(combinations, choices)

    def _cover(self, wanted: list[Row], choices: Mapping[str, Sequence[object]]) -> Iterator[Row]:
        left: dict[tuple[str, ...], set[object]] = defaultdict(set)
        for each in wanted:
            left[tuple(each)].add(tuple(each.values()))
        lookups = [(set(axes), itemgetter(*axes), values) for axes, values in left.items()]

        def best_first(row: Row, axis: str, values: list[object]) -> list[object]:
            """By how many wanted combinations each would add. Of equals, None costs least."""
            near = [
                (of, missing)
                for axes, of, missing in lookups
                if axis in axes and missing and len(axes.difference(row)) == 1
            ]
            gains = {}
            for row[axis] in values:
                gains[row[axis]] = sum([of(row) in missing for of, missing in near]), not row[axis]
            return sorted(values, key=gains.__getitem__, reverse=True)

        for each in wanted:
            if tuple(each.values()) in left[tuple(each)] and (
                row := self.completed(each, choices, best_first)
            ):
                yield row
                for _, of, missing in lookups:
                    missing.discard(of(row))

    def completed(
        self,
        combination: Row,
        choices: Mapping[str, Sequence[object]],
        ranked: Callable[[Row, str, list[object]], list[object]] = lambda row, axis, values: values,
    ) -> Row | None:
        """A valid row with this combination. Among values of equal rank, its hash picks one."""
        row, (at_once, plan) = dict(combination), self._plan(tuple(combination))
        if not all(rule(*of(row)) for rule, of in at_once):
            return None
        seed = zlib.crc32(repr(combination).encode())

        def fill(position: int) -> bool:
            if position == len(plan):
                return True
            axis, filters = plan[position]
            valid = set(choices[axis]).intersection(*[allows(of(row)) for allows, of in filters])
            values = [value for value in choices[axis] if value in valid]
            if len(values) > 1:
                start = seed * (position + 1) % 1009 % len(values)
                values = ranked(row, axis, values[start:] + values[:start])
            for row[axis] in values:
                if fill(position + 1):
                    return True
            row.pop(axis, None)
            return False

        return {axis: row[axis] for axis in self.axes} if fill(0) else None

    def _new_plan(self, given: tuple[str, ...]) -> tuple[list[Any], list[tuple[str, list[Any]]]]:
        """The rules that can be checked at once; and each free axis, with those that it settles."""
        at_once, filters = [], {axis: list[Any]() for axis in self.axes if axis not in given}
        for rule, names in self._rules.items():
            if free := [axis for axis in filters if axis in names]:
                filters[free[-1]].append(self._filter(rule, free[-1]))
            else:
                at_once.append((rule, itemgetter(*names)))
        return at_once, list(filters.items())

    def _new_filter(self, rule: Rule, axis: str) -> tuple[Callable[[Any], set[object]], Getter]:
        """The values of an axis that a rule allows. Each run asks, so the answers are kept."""
        others = [name for name in self._rules[rule] if name != axis]

        @cache
        def allows(known: Any) -> set[object]:
            asked = partial(
                rule, **dict(zip(others, known if others[1:] else [known], strict=True))
            )
            values = self.axes[axis].common + self.axes[axis].rare
            return {value for value in values if asked(**{axis: value})}

        return allows, itemgetter(*others)

"""When rows broke and when they recovered, from a column for each run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.results.columns import Column
from coherence.results.compare import judge
from coherence.results.rows import FAILURES, Key, Row, outcome
from coherence.results.schema import Result

RACING = ("exposed", "returns early", "varies")
SYMPTOMS = {
    "violation": "wrong data, or no wait, in correct code",
    "exposed": "wrong data in code that lacks a synchronization",
    "returns early": "the call stopped waiting",
    "varies": "the call does not always wait",
    "crashed": "a crash",
    "hung": "a hang",
    "error": "a failed call",
}


@dataclass(frozen=True)
class Episode:
    """Rows that broke in one run and recovered in one run. The strings are columns' names."""

    outcome: str  # what they were when they broke
    last_good: str  # empty if they were bad from their first run on
    broke: str
    recovered: str  # empty if no later run has shown them sound
    rows: list[Key]
    sentence: str


def episodes(columns: Sequence[Column]) -> list[Episode]:
    """`columns` are in order of time. What is still broken comes first."""
    found = []
    for series in _series(columns):
        rows = {key: row for column in series for key, row in column.rows.items()}
        spells = [(spell, key) for key in rows for spell in _spells(key, series)]
        for spell, hits in grouped(spells, lambda hit: hit[0]).items():
            keys = [key for _, key in hits]
            found.append(Episode(*spell, keys, _sentence(spell, [rows[key] for key in keys])))
    place = {column.name: at for at, column in enumerate(columns)}
    return sorted(
        found, key=lambda one: (bool(one.recovered), one.outcome in RACING, place[one.broke])
    )


def _series(columns: Sequence[Column]) -> list[list[Column]]:
    """A stack continues one that was given up before it began. Stacks that take turns stay apart.

    Else a nightly over a good and a bad version would break and recover each night.
    """
    place = {id(column): at for at, column in enumerate(columns)}
    found: list[list[Column]] = []
    for runs in grouped(columns, lambda one: frozenset(one.facets.items())).values():
        first = runs[0]
        ended = [
            series
            for series in found
            if place[id(series[-1])] < place[id(first)] and _runtime(series[-1]) == _runtime(first)
        ]
        if ended:
            min(ended, key=lambda one: len(one[-1].facets.items() ^ first.facets.items())).extend(
                runs
            )
        else:
            found.append(runs)
    return found


def _runtime(column: Column) -> tuple[bool, str, bool]:
    return column.run.simulated, column.run.stack.runtime, column.run.gates


def _spells(key: Key, series: list[Column]) -> Iterator[tuple[str, str, str, str]]:
    good: Column | None = None
    spell: tuple[str, str, str] | None = None
    for column in series:
        row = column.rows.get(key)
        if row is None or (now := outcome(row)) == "skipped":
            continue
        if now in ("violation", *FAILURES) or (good and _began_to_race(key, good, column)):
            if spell is None or (now == "violation" and spell[0] != now):
                if spell:  # a crash that turned into wrong data has not recovered
                    yield (*spell, "")
                spell = (now, good.name if good else "", column.name)
        elif spell is None or _shows_recovery(spell[0], now):
            if spell:
                yield (*spell, column.name)
            spell = None
            if now != "inconclusive":
                good = column
    if spell:
        yield (*spell, "")


def _began_to_race(key: Key, good: Column, column: Column) -> bool:
    row = column.rows[key]
    if outcome(row) not in RACING or (isinstance(row, Result) and row.twin_of):
        return False
    change = judge(key, good, column)
    return change is not None and change.kind == "worse"


def _shows_recovery(was: str, now: str) -> bool:
    """A test that could not have failed shows nothing."""
    if was == "violation":
        return now in ("pass", "waits")
    return was in FAILURES or now not in RACING


def _sentence(spell: tuple[str, str, str, str], rows: list[Row]) -> str:
    name, last_good, broke, recovered = spell
    start = (
        f"Broke in {broke} (last good: {last_good})."
        if last_good
        else f"Already so in {broke}, with no good run before it."
    )
    end = f"Recovered in {recovered}." if recovered else "Has not recovered."
    return (
        f"{words.some(map(words.subject, rows), 3)} ({words.count(len(rows), 'row')}): "
        f"{SYMPTOMS[name]}. {start} {end}"
    )

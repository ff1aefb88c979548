"""When tests broke and when they recovered, from a column for each run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, pairwise

from coherence.report import words
from coherence.results.columns import Column
from coherence.results.compare import judge
from coherence.results.grouping import grouped
from coherence.results.hosts import host_of
from coherence.results.rows import BROKEN, FAILURES, RACING, Key, Row, is_written, outcome
from coherence.results.timeline import started
from coherence.wording.steps import capital


@dataclass(frozen=True)
class Episode:
    """Tests that broke in one run and recovered in one run. The strings are columns' names."""

    outcome: str  # what they broke as; a violation if they ever were one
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


def previous(column: Column, columns: Sequence[Column]) -> Column | None:
    """The run before it in its own history, and not one that ran beside it."""
    pairs = (pair for series in _series(columns) for pair in pairwise(series))
    return next((earlier for earlier, later in pairs if later is column), None)


def _series(columns: Sequence[Column]) -> list[list[Column]]:
    """An upgrade, and a rollback, go on with one history. Stacks that run side by side do not:
    a nightly over a good and a bad version would then break and recover each night.
    """
    stacks = list(grouped(range(len(columns)), lambda at: columns[at].stack).values())
    jobs = [{file.run.job for file in column.files} - {""} for column in columns]

    def side_by_side(ours: list[int], theirs: list[int]) -> bool:
        turns = groupby(sorted([*ours, *theirs]), set(ours).__contains__)
        one_job = {job for at in ours for job in jobs[at]} & {j for at in theirs for j in jobs[at]}
        return bool(one_job) or len(list(turns)) > 3

    found: list[list[list[int]]] = []
    for runs in stacks:
        first = columns[runs[0]]
        fitting = [
            series
            for series in found
            if _runtime(columns[series[0][0]]) == _runtime(first)
            and not any(side_by_side(runs, other) for other in series)
        ]
        if fitting:
            nearest = min(fitting, key=lambda one: len(columns[one[-1][0]].stack ^ first.stack))
            nearest.append(runs)
        else:
            found.append([runs])
    histories = ([columns[at] for at in sorted(chain(*series))] for series in found)
    return [own for history in histories for own in by_host(history)]


def by_host(series: list[Column]) -> list[list[Column]]:
    """Nodes that are tested side by side are followed apart. A nightly that lands on another
    node each night is not.
    """

    def host(column: Column) -> str:
        return host_of(column.files[0])

    days = grouped(filter(host, series), lambda one: (started(one.files[0]).date(), one.stack))
    if any(len(set(map(host, runs))) > 1 for runs in days.values()):
        return list(grouped(series, host).values())
    return [series]


def _runtime(column: Column) -> tuple[object, ...]:
    return column.run.series, column.run.gates


def _spells(key: Key, series: list[Column]) -> Iterator[tuple[str, str, str, str]]:
    good: Column | None = None
    spell: tuple[str, str, str] | None = None
    for column in series:
        row = column.rows.get(key)
        if row is None or (now := outcome(row)) == "skipped":
            continue
        if now in BROKEN or (good and _began_to_race(key, good, column)):
            if spell is None:
                spell = (now, good.name if good else "", column.name)
            elif now == "violation":  # the worst names the spell, and only a pass ends it
                spell = (now, spell[1], spell[2])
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
    if outcome(row) not in RACING or not is_written(row):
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
        f"{capital(words.some(words.by_pattern(rows), 2, '; '))}: {name}. "
        f"{start} {end} ({words.count(len(rows), 'test')}, such as {rows[0].id})"
    )

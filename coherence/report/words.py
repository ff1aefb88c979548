"""The phrases that all formats share."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.facets import Facets, differences
from coherence.results.grouping import grouped
from coherence.results.read import RunFile
from coherence.results.rows import OUTCOMES, Row, outcome
from coherence.results.schema import CallResult, Fault, Result, Run, Stalled, Tally
from coherence.results.status import proves_nothing
from coherence.wording import titles

DERIVED = "the same test with a synchronization taken out, or added"
TOTALS = f"After a “+” stand the controls and fixes: {DERIVED}. Controls are meant to fail."
OWN_BASELINE = "Warning: these results are their own baseline, so nothing can have changed."
CALLS = "call table"
DISPUTED = "the vendor's docs can be read either way on whether this is safe, so treat it as unsafe"
EVERY_VERSION = "the caller's mistake, on every version"
TAGS = {DISPUTED: "disputed", EVERY_VERSION: "every version"}

_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\ud800-\udfff\ufffe\uffff]+"
)


def plain(text: str) -> str:
    """One line, with nothing that a terminal would obey or XML would refuse."""
    return _UNPRINTABLE.sub(" ", text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    every = list(dict.fromkeys(names))
    more = f" and {len(every) - most:,} more" if len(every) > most else ""
    return separator.join(every[:most]) + more


def sentence(text: str) -> str:
    return text.rstrip(".") + "."


def on_hosts(hosts: Iterable[str]) -> str:
    names = some(hosts)
    return names and f" on {names}"


def number(text: str) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 19 else None


def size(number: int) -> str:
    for unit, name in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB")):
        if number >= unit and number % unit == 0:
            return f"{number // unit} {name}"
        if number > unit and number % unit <= 64:  # a sweep steps just past each threshold
            return f"{number // unit} {name} + {number % unit} B"
    return f"{number} B"


def totals(rows: Iterable[Row]) -> dict[str, int]:
    found = Counter(map(outcome, rows))
    return {name: found[name] for name in OUTCOMES if name in found}


def total(written: int, derived: int) -> str:
    return f"{written:,}" + (f" + {derived:,}" if derived else "")


def subject(row: Row) -> str:
    """What the tests of one case or call have in common."""
    return row.call if isinstance(row, CallResult) else row.case


def call_on(call: str, memory: str) -> str:
    return f"{call} {'from' if ' to ' in memory else 'on'} {memory} memory"


def rates(gated: Tally, natural: Tally) -> str:
    return ", ".join(
        f"{tally.wrong:,} of {tally.trials:,} {name} trials wrong"
        for name, tally in (("delayed", gated), ("ordinary", natural))
        if tally.trials
    )


def how_often(rows: Sequence[Result]) -> str:
    """No wrong data in ordinary trials must not read as harmless."""
    gated = sum((row.gated for row in rows), Tally())
    natural = sum((row.natural for row in rows), Tally())
    if not gated.wrong:
        return f"wrong in {_share(natural)} ordinary trials"
    what = titles.delayed(rows[0])
    forced = f"wrong in {percent(gated)} of the trials in which {what} was delayed"
    if gated.wrong == gated.trials:
        forced = f"wrong every time that {what} was delayed"
    if natural.wrong:
        return f"{forced}, and in {_share(natural)} ordinary trials"
    if natural.trials:
        return f"{forced}. It did not show without the delay, so ordinary tests will miss it"
    return forced


def _share(tally: Tally) -> str:
    return "all" if tally.wrong == tally.trials else f"{percent(tally)} of"


def percent(tally: Tally) -> str:
    """Never rounds to all or to none."""
    if tally.wrong in (0, tally.trials):
        return "100%" if tally.wrong else "0%"
    return f"{min(100 * tally.wrong / tally.trials, 99):.2g}%"


def family(row: Row) -> str:
    return CALLS if isinstance(row, CallResult) else row.family or "other"


def between(peers: str) -> str:
    return {"node": "", "network": " between nodes"}.get(peers, f" with peers {peers}")


def promise(call: CallResult) -> str:
    return (
        f"{call.promise} ({call.grade})" if call.promise == "waits" and call.grade else call.promise
    )


def notes(rows: Sequence[Row]) -> list[str]:
    results = [row for row in rows if isinstance(row, Result)]
    promises = [row.promise for row in rows if isinstance(row, CallResult)]
    holds = {
        DISPUTED: "disputed" in promises or any(row.disputed for row in results),
        EVERY_VERSION: any(row.every_version for row in results),
    }
    return [note for note, true in holds.items() if true]


def example(row: Row) -> str:
    """What the test does and what came of it, and only then its id."""
    said = ": ".join(filter(None, [pattern([row]), cause(row)]))
    return f"{said} [{row.id}]" if said else row.id


def pattern(rows: Sequence[Row]) -> str:
    """What the first row does, on the memory of them all. Empty if it stores no steps."""
    first = rows[0]
    if isinstance(first, CallResult):
        return call_on(first.call, first.memory)
    name = titles.title(first)
    return name and name + titles.memory([row for row in rows if isinstance(row, Result)])


def by_pattern(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """The commonest first."""
    groups = grouped(rows, bare_pattern).values()
    ranked = sorted(groups, key=len, reverse=True)
    return {pattern(found) or subject(found[0]): found for found in ranked}


def bare_pattern(row: Row) -> str:
    return (titles.title(row) or row.case) if isinstance(row, Result) else pattern([row])


def cause(row: Row) -> str:
    """Why the test has its outcome, in a line."""
    if isinstance(row, Result):
        return row.reason or (row.evidence.text if row.evidence else "")
    if row.broken and not row.reason:
        return (
            f"{row.call} returned early in {row.early} of {row.trials} trials, though it must wait"
        )
    return row.reason


def marks(column: Column) -> list[str]:
    """What must stand beside a column's name wherever it appears."""
    run = column.run
    holds = {
        "simulated": run.simulated and not run.emulated,
        "emulated": run.emulated and "emulated" not in column.name,
        "crashed or hung": any(map(endings.faults, column.files)),
        "unfinished": not column.finished,
        "no delays": not run.gates,
    }
    return [mark for mark, true in holds.items() if true]


def title(column: Column) -> str:
    found = marks(column)
    return f"{column.name} ({', '.join(found)})" if found else column.name


def by_column(columns: Sequence[Column], say: Callable[[Column], list[str]]) -> list[str]:
    """Each sentence once, after the names of its columns unless it holds for all."""
    said = [(column.name, text) for column in columns for text in say(column)]
    return [
        text
        if len(found) == len(columns)
        else f"{some((name for name, _ in found), 6, '; ')}: {text}"
        for text, found in grouped(said, lambda pair: pair[1]).items()
    ]


def caveats(column: Column) -> list[str]:
    found = [_unfinished(file) for file in column.files if not file.finished]
    if any(file.finished and not file.tested for file in column.files):
        found.append("A run tested nothing: all its tests were skipped.")
    found += doubts(column)
    if any(file.run.gates and proves_nothing(file) for file in column.files):
        found.append("No test of correct code passed: none was shown able to fail.")
    if column.run.emulated:
        found.append("Emulated: this shows which calls wait, and nothing about any real GPU.")
    elif column.run.simulated:
        found.append("Simulated: this says nothing about any real GPU or runtime.")
    if not column.run.gates:
        found.append(
            "Nothing was delayed (--no-gates): no race was forced, so finding none proves little."
        )
    return found


def doubts(column: Column) -> list[str]:
    """What happened to its files without costing a verdict."""
    found = []
    for file in column.files:
        if ends := endings.interruptions(file):
            places = "; ".join(f"in {name}" if name else "between tests" for name in ends)
            found.append(
                f"Interrupted {count(len(ends), 'time')} with no recorded fault, and resumed: "
                f"{places}. See the job's log: a time limit does that, and so does MPI_Abort."
            )
        if file.doubled:
            found.append(
                f"Warning: {file.path.name} has {count(file.doubled, 'test')} more than once, as "
                "when two jobs resume it at the same time. The worse verdict counts."
            )
    return found


def faults(column: Column) -> list[str]:
    return [_fault(fault) for file in column.files for fault in endings.faults(file)]


def _fault(fault: Fault | Stalled) -> str:
    if isinstance(fault, Stalled):
        return f"The job hung in {fault.id}: no answer for {fault.seconds:g} s."
    host = f" on {fault.host}" if fault.host else ""
    others = f" and {fault.ranks - 1:,} more" if fault.ranks > 1 else ""
    place = f"in {fault.id}" if fault.id else "outside any test"
    return f"Rank {fault.rank}{host}{others} crashed {place}: {fault.text.rstrip('.')}."


def _unfinished(file: RunFile) -> str:
    planned = f" of {file.run.planned:,}" if file.run.planned else ""
    stopped = "hung" if isinstance(file.lines[-1], Stalled) else "stopped"
    during = f" It {stopped} during {id}." if (id := file.in_flight) else ""
    return f"Unfinished: {file.path.name} has {len(file.rows):,}{planned} results.{during}"


def scale(run: Run) -> str:
    return f"{count(run.ranks, 'rank')} on {count(run.nodes, 'node')}"


def provenance(file: RunFile) -> str:
    run = file.run
    labelled = {"kit": run.kit, "job": run.job, "user": run.user, "account": run.account}
    facts = [
        file.path.name,
        run.started,
        scale(run),
        some((at.host for at in run.placements), 2),
        some(at.gpu for at in run.placements),
        f"{run.suite} suite",
        *(f"{name} {value}" for name, value in labelled.items() if value),
    ]
    return " · ".join(filter(None, facts))


def run_differences(old: Column, new: Column, *, unnamed: bool = False) -> list[str]:
    """With `unnamed`, only those that the columns' names do not show."""

    def facets(column: Column) -> Facets:
        return {facet: value for facet, value in column.facets.items() if facet not in named}

    named = {
        facet
        for facet in {*old.facets, *new.facets}
        if unnamed and all(facet.says(c.facets.get(facet)) in c.name for c in (old, new))
    }
    before, after = _run_facts(old), _run_facts(new)
    return differences(facets(old), facets(new)) + [
        f"{what} {before[what]} -> {after[what]}" for what in before if before[what] != after[what]
    ]


def _run_facts(column: Column) -> dict[str, str]:
    runs = [file.run for file in column.files]
    return {
        "ranks": " + ".join(map(str, sorted({run.ranks for run in runs}))),
        "nodes": " + ".join(map(str, sorted({run.nodes for run in runs}))),
        "kit": " + ".join(sorted({run.kit for run in runs})),
    }

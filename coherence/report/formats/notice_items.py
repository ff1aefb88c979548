"""Each bug, pattern and call that a notice could show, as an example and as one line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from coherence.report import words
from coherence.report.formats.markup import code, item
from coherence.results import advice
from coherence.results.bugs import Bug, bugs
from coherence.results.columns import Column
from coherence.results.compare import Comparison
from coherence.results.grouping import grouped
from coherence.results.known import KnownFault
from coherence.results.rows import FAILURES, Key, outcome
from coherence.results.schema import CallResult, ConflictResult, Result
from coherence.wording.snippets import MOST_LINES, declarations, snippet
from coherence.wording.steps import capital
from coherence.wording.titles import main_conflict

# Worst first.
BUGS = "Bugs in the runtime, the driver or MPI"
NEW = "Newly gives wrong data"
CALLS = "Calls that no longer wait"
FIRST = "Gives wrong data"
UNTESTED = "Gives wrong data, and was not tested before"
OLD = "Already gave wrong data before"
HEADINGS = BUGS, NEW, CALLS, FIRST, UNTESTED, OLD


@dataclass(frozen=True)
class Version:
    """A column that the notice is about."""

    new: Column
    comparison: Comparison | None

    @property
    def old(self) -> Column | None:
        return self.comparison.old if self.comparison else None

    @cached_property
    def before(self) -> dict[Key, str]:
        """The outcome of each test that has a verdict on the old version."""
        rows = self.old.rows if self.old else {}
        found = {key: outcome(row) for key, row in rows.items()}
        return {key: was for key, was in found.items() if was not in ("skipped", *FAILURES)}

    @property
    def not_repeated(self) -> list[Key]:
        return [key for key in self.before if key not in self.new.rows]

    @cached_property
    def by_chance(self) -> set[Key]:
        changes = self.comparison.changes if self.comparison else ()
        return {change.key for change in changes if change.kind == "noise"}

    def heading(self, key: Key) -> str:
        """For a test that gave wrong data."""
        if key not in self.before:
            return UNTESTED if self.old else FIRST
        if key in self.by_chance:
            return FIRST
        return OLD if self.before[key] == outcome(self.new.rows[key]) else NEW


@dataclass(frozen=True)
class Item:
    heading: str
    title: str  # empty if the results are too old to say each condition of the race in a line
    example: str  # Markdown
    remark: str = ""  # for its line, if there is no room for the example
    is_race: bool = False  # the audit looks for it

    @property
    def line(self) -> str:
        said = ". ".join(filter(None, [self.title, self.remark]))
        return self.title and item(clipped(said))

    @property
    def is_bug(self) -> bool:
        return self.heading == BUGS

    @property
    def is_new(self) -> bool:
        return self.heading == NEW

    @property
    def is_pattern(self) -> bool:
        return self.heading not in (BUGS, CALLS)


def items(versions: Sequence[Version]) -> list[Item]:
    """Worst first."""
    found = [*_bugs(versions), *_calls(versions), *_patterns(versions)]
    return sorted(found, key=lambda one: HEADINGS.index(one.heading))


def clipped(raw: str, most: int = 60) -> str:
    """A user's own label or description must leave room for the rest."""
    parts = words.plain(raw).split()
    return " ".join(parts[:most]) + ("..." if parts[most:] else "")


def _bugs(versions: Sequence[Version]) -> Iterator[Item]:
    every = [(bug, version) for version in versions for bug in bugs(version.new)]
    # That a site has accepted a bug does not make it less bad for its users.
    every.sort(key=lambda hit: -len(hit[0].keys))
    for hits in grouped(every, lambda hit: hit[0].symptoms[0].bug).values():
        bug, version = hits[0]
        title, facts, workaround = _about(bug)
        if bug.keys[1:]:
            facts.append(f"This is one example; it failed {len(bug.keys):,} tests.")
        if version.comparison and (new := version.comparison.is_new(bug)) is not None:
            facts.append("It is new." if new else "It is not new.")
        facts += [_seen_on([one for _, one in hits], versions), _ticket(bug.known)]
        facts.append(workaround or "No workaround is known.")
        test = bug.example if isinstance(bug.example, Result) else None
        example = _example(test, _traced(test, bug) if test else None, facts)
        yield Item(BUGS, "" if test and _buffers(test, [title]) else title, example, workaround)


def _about(bug: Bug) -> tuple[str, list[str], str]:
    """Its title, what is known of it, and its workaround."""
    if vendor := bug.vendor:
        known = f"{vendor.lead}: {vendor.versions}. Source: {vendor.source}."
        title = vendor.name if vendor.certain else f"Looks like: {vendor.name}"
        return title, [known], f"Workaround: {vendor.workaround}"
    cause, facts = bug.cause, [words.cause(bug.example)]
    calls = list(dict.fromkeys(it.call for it in bug.symptoms))
    if cause and cause.kind == "data":
        kinds = words.some(filter(None, (it.facts["memory"] for it in bug.symptoms)), 9)
        return f"Wrong data from {words.some(calls, 6)}" + (kinds and f" ({kinds} memory)"), [], ""
    if calls[1:]:
        facts.append(f"The calls at fault are {words.some(calls, 6)}.")
    if cause and cause.rules and cause.suspects == (bug.name,):
        return f"Broken rule: {cause.rules[0].text}", facts, ""
    return f"Correct code went wrong: {words.pattern([bug.example])}".rstrip(": "), facts, ""


def _traced(test: Result, bug: Bug) -> ConflictResult | None:
    """The steps that its cause names."""
    if not (cause := bug.cause) or not cause.first:
        return main_conflict(test)
    last = cause.second or cause.first
    return ConflictResult(first=cause.first, second=last, text="", ordered=True)


def _calls(versions: Sequence[Version]) -> Iterator[Item]:
    """Whether a call waits can depend on its size and its offset."""
    changed = [
        (row, version)
        for version in versions
        for key, row in version.new.rows.items()
        if isinstance(row, CallResult) and version.before.get(key) == "waits"
        if outcome(row) in ("returns early", "varies")
    ]
    for name, hits in grouped(changed, lambda hit: words.pattern([hit[0]])).items():
        cases = words.some((f"{words.size(row.size)} at offset {row.offset}" for row, _ in hits), 2)
        where = _seen_on([version for _, version in hits], versions)
        said = f"{name} ({cases}) can now return before earlier GPU work is done. {where}"
        yield Item(CALLS, said, "")


def _patterns(versions: Sequence[Version]) -> Iterator[Item]:
    """A derived test that lacks a synchronization is meant to be wrong, and is no pattern."""
    exposed = [
        (advice.checked(row, version.new.named.get((row.fix or "", key.peers))), key, version)
        for version in versions
        for key, row in version.new.rows.items()
        if isinstance(row, Result) and row.verdict == "exposed" and not row.twin_of
    ]
    ranked = []
    for alike in grouped(exposed, lambda hit: words.bare_pattern(hit[0])).values():
        by_age = grouped(alike, lambda hit: hit[2].heading(hit[1]))
        heading = min(by_age, key=HEADINGS.index)
        hits = sorted(by_age[heading], key=lambda hit: (not hit[0].fix_failed, len(hit[0].steps)))
        rows = [row for row, _, _ in hits]
        row, key, version = hits[0]
        title = capital(words.pattern(rows)) if row.step_facts else ""
        was_wrong = heading != OLD and OLD in by_age
        facts = [
            f"It was {words.how_often(rows)}.",
            "With other sizes or memory it was wrong before, too." if was_wrong else "",
            *(f"Note: {note}." for note in words.notes([row])),
            _seen_on([version for _, _, version in alike], versions),
            _ticket(version.new.entries.get(key)),
            row.advice and f"Fix: {row.advice}",
        ]
        conflict = main_conflict(row)
        one = Item(heading, title, _example(row, conflict, facts), is_race=conflict is not None)
        ranked.append((rows, one))
    ranked.sort(key=lambda pair: _danger(pair[0]), reverse=True)
    # The patterns of one case are much alike, so each case has its turn before any has another.
    cases = grouped(ranked, lambda pair: (pair[1].heading, pair[0][0].case)).values()
    turns = [(_danger(pair[0])[:2], -nth, pair) for case in cases for nth, pair in enumerate(case)]
    yield from (one for *_, (_, one) in sorted(turns, key=lambda it: it[:2], reverse=True))


def _danger(rows: list[Result]) -> tuple[int, ...]:
    """Code that the vendor's docs seem to allow is worst, as its author thinks it safe."""
    return (
        any(row.disputed for row in rows),
        not all(row.every_version for row in rows),
        any(row.natural.wrong for row in rows),
        len(rows),
    )


def _example(test: Result | None, steps: ConflictResult | None, facts: list[str]) -> str:
    blocks = []
    if test and (lines := _code(test, steps)):
        named = [f"// {clipped(line)}" for line in declarations(test, lines)]
        blocks.append(code([*named, *lines], "cpp"))
        # A stored sentence may name a buffer that is not in these lines.
        facts = [fact for fact in facts if _buffers(test, [fact]) <= _buffers(test, lines)]
    return "\n\n".join([*blocks, "\n".join(item(clipped(fact, 80)) for fact in facts if fact)])


def _code(test: Result, steps: ConflictResult | None) -> list[str]:
    if not test.step_facts:  # its stored sentences call the steps by their numbers
        numbered = [f"{step} // step {at}" for at, step in enumerate(test.steps, 1)]
        test, steps = replace(test, steps=numbered), steps if numbered[MOST_LINES:] else None
    return [clipped(line, 20) for line in snippet(test, steps)]


def _buffers(test: Result, lines: list[str]) -> set[str]:
    return {line for line in declarations(test, lines) if line.startswith("buf")}


def _seen_on(some: list[Version], every: Sequence[Version]) -> str:
    names = dict.fromkeys(clipped(version.new.name, 10) for version in some)
    return f"Seen on {words.some(names, 2, '; ')}." if len(names) < len(every) else ""


def _ticket(entry: KnownFault | None) -> str:
    return f"Our ticket: {clipped(entry.ticket, 10)}" if entry and entry.ticket else ""

"""A program, each race in words, and the fix: what `coherence explain` prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from coherence.oracle import Analysis, Conflict, Fix, analyse, fix, loops
from coherence.oracle.contract import contract
from coherence.oracle.plan import Entry
from coherence.oracle.step_facts import step_facts
from coherence.program import Listing
from coherence.program.loading import CALLS
from coherence.program.mistakes import CallStack
from coherence.wording import fixes

SHOWN_ITERATIONS = 3
LONG = 10  # steps; fewer are not worth folding


@dataclass(frozen=True)
class Explanation:
    """Of one test. `str()` gives the text."""

    id: str
    ordered: bool
    races: list[str]
    advice: str  # the fix, if it is racy
    text: str

    def __bool__(self) -> bool:
        """Or `assert all(explain(case))` would pass on racy code."""
        return self.ordered

    def __str__(self) -> str:
        return self.text


def explanation(entry: Entry, api: str, since: str = "") -> Explanation:
    analysis = analyse(entry.listing, api)
    races, advice = _races(analysis), ""
    lines = [f"{entry.id}: {_heading(entry, analysis)}", entry.doc]
    if entry.source:
        lines.append(f"Source: {entry.source}")
    if since:
        lines.append(f"Known since: {since}")
    lines += [f"  {line}" for line in _setup(entry.listing)]
    lines += _numbered(entry.listing, api)
    if entry.family == CALLS:
        lines.append(_question(entry, api))
    lines += [f"Race: {race}" for race in races]
    lines += [f"Ordered: {ordering}" for ordering in _orderings(analysis)]
    if entry.controls:
        lines.append(
            "To show that this test can fail, a run also tries it with a synchronization taken out:"
        )
        lines += [f"  {name}" for name in entry.controls]
    if not analysis.ordered:
        mended = fix(analysis)
        advice = _advice(analysis, mended)
        lines += [f"Fix: {advice}", *_numbered(mended.listing, api)]
    return Explanation(entry.id, analysis.ordered, races, advice, "\n".join(filter(None, lines)))


def facts(entry: Entry, api: str, since: str = "") -> dict[str, Any]:
    """For JSON."""
    listing, analysis = entry.listing, analyse(entry.listing, api)
    fixed = None
    if not analysis.ordered:
        mended = fix(analysis)
        fixed = {"advice": _advice(analysis, mended), "steps": mended.listing.describe(api)}
    return {
        **{key: getattr(entry, key) for key in ("id", "case", "family", "doc", "source")},
        "known_since": since,
        "api": api,
        "hash": listing.hash,
        "ordered": analysis.ordered,
        "setup": listing.setup(),
        "steps": listing.describe(api),
        "lines": [step.where if step.stack else None for step in listing.steps],
        "races": _races(analysis),
        "orderings": _orderings(analysis),
        "question": _question(entry, api) if entry.family == CALLS else None,
        "controls": entry.controls,
        "fix": fixed,
    }


def _advice(analysis: Analysis, mended: Fix) -> str:
    return fixes.advice(mended.edits, step_facts(analysis.listing, analysis.api), analysis.api)


def _heading(entry: Entry, analysis: Analysis) -> str:
    if entry.family == CALLS:
        return "one call, to see whether it waits"
    if analysis.ordered:
        return "ordered (correct code: wrong data would be a bug in the runtime, the driver or MPI)"
    cause = "lacks a synchronization" if analysis.races else "misuses the API"
    return f"racy (this code {cause}, so it can go wrong)"


def _setup(listing: Listing) -> list[str]:
    """A loop can make an event or a buffer in every iteration."""
    lines = []
    for _, group in groupby(listing.setup(), lambda line: line.rpartition(": ")[2]):
        kin = list(group)
        more = f"... and {len(kin) - SHOWN_ITERATIONS} more like it"
        lines += [*kin[:SHOWN_ITERATIONS], more] if len(kin) > 2 * SHOWN_ITERATIONS else kin
    return lines


def _numbered(listing: Listing, api: str) -> list[str]:
    """A loop's first iterations stand for the later ones."""
    lines, numbers = [], range(len(listing.steps))
    for later, group in groupby(numbers, lambda i: i > listing.sites[i][:SHOWN_ITERATIONS][-1]):
        indices = list(group)
        if later and len(indices) > LONG:
            lines.append(f"  {indices[0] + 1} to {indices[-1] + 1}. the later iterations")
            continue
        for index in indices:
            step = listing.steps[index]
            added = "new, before " if step.key < 0 else ""
            place = f"  ({added}{_line(step.stack)})" if step.stack else ""
            lines.append(f"  {index + 1}. {step.describe(api)}{place}")
    return lines


def _line(stack: CallStack) -> str:
    """With the line of the case itself, where a helper made the step."""
    places = [f"{Path(file).name}:{line}" for file, line in stack]
    return places[0] if len(places) == 1 else f"{places[0]} from {places[-1]}"


def _where(listing: Listing, group: Sequence[Conflict]) -> str:
    stacks = [listing.steps[index].stack for index in group[0].pair]
    if not all(stacks):
        return ""
    turns = loops.iterations(listing, group)
    return f" At {_line(stacks[0])}, then {_line(stacks[1])}{turns and f'; in {turns}'}."


def _races(analysis: Analysis) -> list[str]:
    races = []
    for group in loops.by_lines(analysis.listing, analysis.races):
        race = group[0]
        why = (
            "it has finished, but nothing makes it visible"
            if race.finished
            else "nothing orders them"
        )
        words = f"{analysis.describe(race)}; {why}."
        if rule := analysis.disputed(race):
            words += f" The docs can be read either way on whether {rule.text} ({rule.source})."
        races.append(words + _where(analysis.listing, group))
    return races + [f"{misuse.text}." for misuse in analysis.misuses]


def _orderings(analysis: Analysis) -> list[str]:
    return [
        f"{analysis.describe(group[0])}: {rule.text} ({rule.grade}: {rule.source})."
        + _where(analysis.listing, group)
        for group in loops.by_lines(analysis.listing, analysis.conflicts)
        if (rule := group[0].rule)
    ]


def _question(entry: Entry, api: str) -> str:
    (step,) = entry.listing.steps
    asked = "This test is of the call table: does the call return while the GPU is still busy?"
    rule = contract(api, disputed=True).waits_by(step.effect)
    if rule is None:
        return f"{asked} It may."
    lead = (
        "The docs can be read either way on whether" if rule.grade == "disputed" else "It must not:"
    )
    return f"{asked} {lead} {rule.text} ({rule.grade}: {rule.source})."

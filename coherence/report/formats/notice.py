"""A notice for a site's users: what newly gives wrong data, how to mend it, and how to find it."""

from collections.abc import Iterator

from coherence.errors import InputError
from coherence.report import words
from coherence.report.changes import history
from coherence.report.coverage import untested
from coherence.report.decision import known_faults
from coherence.report.formats.markup import code, item, text
from coherence.report.grouping import grouped
from coherence.report.hazards.remedies import Remedy, remedies
from coherence.report.matrix import Matrix
from coherence.results.baselines import nearest_baseline
from coherence.results.columns import Column
from coherence.results.compare import ABSENT, Comparison, compare
from coherence.results.facets import release, version_key
from coherence.results.renamed import with_ids_of
from coherence.results.rows import FAILURES, Key, outcome
from coherence.results.schema import CallResult
from coherence.wording.snippets import snippet
from coherence.wording.titles import main_conflict

AUDIT = "coherence audit -- srun -n 8 ./app"
UNTESTED = (ABSENT, "skipped", *FAILURES)


def notice(matrix: Matrix) -> str:
    blocks = [block for column in _new_columns(matrix) for block in _notice(matrix, column)]
    blocks = blocks or ["# No notice", "No run left results, so nothing is known."]
    # Under the title: a missing run may be the very version that users ask about.
    blocks[1:1] = [f"> **Missing:** {text(gap.name)}: {text(gap.why)}" for gap in matrix.gaps]
    return "\n\n".join(blocks) + "\n"


def _new_columns(matrix: Matrix) -> list[Column]:
    """With a baseline, each that is judged. Else the last, with its release's other settings."""
    if matrix.baselines:
        return matrix.candidates[-1:] if matrix.history else matrix.candidates
    columns = [column for column in matrix.columns if not column.run.simulated] or matrix.columns
    if not columns:
        return []
    series = [column for column in columns if _runtime(column) == _runtime(columns[-1])]
    newest = [c for c in series if release(c.run.stack) == release(series[-1].run.stack)]
    return newest[-1:] if matrix.history or len(newest) == len(series) else newest


def _runtime(column: Column) -> tuple[bool, str]:
    return column.run.simulated, column.run.stack.runtime


def _comparison(matrix: Matrix, new: Column) -> Comparison | None:
    if matrix.baselines or not matrix.history:
        found = matrix.comparison(new)
        return None if found and found.old.holds(new.files[0]) else found
    # A stack that ran beside it serves only as an older release.
    last, own = history.previous(new, matrix.columns), version_key(release(new.run.stack))
    series = [column for column in matrix.columns if _runtime(column) == _runtime(new)]
    earlier = [last] if last else [c for c in series if version_key(release(c.run.stack)) < own]
    try:
        return compare(nearest_baseline(new.run, earlier), new) if earlier else None
    except InputError:
        return None


def _notice(matrix: Matrix, new: Column) -> Iterator[str]:
    comparison = _comparison(matrix, new)
    before = _before(comparison, new)
    old = words.title(comparison.old) if comparison else ""
    noise = {c.key for c in comparison.changes if c.kind == "noise"} if comparison else set()
    same = noise | {key for key, row in new.rows.items() if before[key] == outcome(row)}
    changed = [key for key in new.rows if key not in same]
    fresh = remedies(new, (key for key in changed if before[key] not in UNTESTED))
    first_seen = remedies(new, (key for key in changed if before[key] in UNTESTED))
    still = remedies(new, (key for key in new.rows if key in same))
    calls = _calls(new, before)

    yield f"# {text(words.title(new))}: what to check in your code"
    for caveat in [*words.caveats(new), *words.faults(new)]:
        yield f"> {text(caveat)}"
    yield text(_summary(new, old, _count(fresh), _count(first_seen), _count(still)))
    sections = {
        "Newly gives wrong data": fresh,
        f"Gives wrong data, and was not tested on {old}" if old else "Gives wrong data": first_seen,
    }
    for heading, found in sections.items():
        if found:
            yield f"## {text(heading)}"
        for remedy in found:
            yield from _pattern(remedy)
    if calls:
        yield "## Calls that do not wait"
        yield "\n".join(map(item, calls))
    if still:
        yield f"## Was already unsafe on {text(old)}"
        yield "\n".join(
            item(remedy.line, [*remedy.other_fixes, *_remarks(remedy)]) for remedy in still
        )
    if fresh or first_seen or still or calls:
        yield "## Check your application"
        yield (
            "Put the audit in front of your usual launch line, with a short input. It needs no "
            "change to your code, and names both calls of each missing synchronization that it "
            "sees. Build with `-g` to get their source lines."
        )
        yield code([AUDIT], "sh")
    yield f"## {untested.HEADING}"
    yield "\n".join(map(item, _limits(new, comparison)))


def _before(comparison: Comparison | None, new: Column) -> dict[Key, str]:
    old = with_ids_of(new, comparison.old).rows if comparison else {}
    return {key: outcome(old[key]) if key in old else ABSENT for key in new.rows}


def _count(found: list[Remedy]) -> int:
    """As a run's summary does. A known fault can give one pattern two headings."""
    return len({words.bare_pattern(remedy.example) for remedy in found})


def _summary(new: Column, old: str, fresh: int, first_seen: int, still: int) -> str:
    if not any(file.tested for file in new.files):
        return "Nothing was tested, so nothing is known about this version."
    if not old:
        found = words.count(first_seen, "pattern") if first_seen else "no pattern that was tested"
        return f"On this version {found} gave wrong data. There is no earlier run to compare with."
    found = words.count(fresh, "pattern") if fresh else "no pattern that was tested on both"
    said = [f"Compared with {old}, {found} newly gave wrong data."]
    if first_seen:
        said.append(f"{words.count(first_seen, 'pattern')} gave wrong data, untested before.")
    if still:
        said.append(f"{words.count(still, 'pattern')} gave wrong data, as before.")
    return " ".join(said)


def _pattern(remedy: Remedy) -> Iterator[str]:
    row = remedy.example
    yield f"### {text(remedy.title)}"
    if row.doc and not row.doc.startswith(remedy.title[:20]):
        yield text(row.doc)
    if lines := snippet(row, main_conflict(row)):
        yield code(lines, "cpp")
    facts = [item(f"Tested with {words.some(row.setup, 6, '; ')}.")] if row.setup else []
    facts.append(item(f"It was {words.how_often(list(remedy.rows.values()))}."))
    facts += map(item, _remarks(remedy))
    facts.append(f"- **Fix:** {text(remedy.fix)}")
    facts += map(item, remedy.other_fixes)
    if row.verdict == "violation":
        facts.append(item(f"{words.cause(row)} An audit does not report correct code."))
    else:
        found_by = f"`{AUDIT}`" if main_conflict(row) else "by reading; the audit cannot."
        facts.append(f"- **Find it:** {found_by}")
    facts.append(item(f"Seen in {words.count(len(remedy.rows), 'test')}, such as {row.id}."))
    yield "\n".join(facts)


def _remarks(remedy: Remedy) -> list[str]:
    found = [f"Note: {note}." for note in words.notes(remedy.rows.values())]
    if entry := remedy.known:
        found.append(f"This is a {known_faults.label(entry)}: {entry.reason}")
    return found


def _calls(new: Column, before: dict[Key, str]) -> list[str]:
    found = []
    for key, row in new.rows.items():
        if not isinstance(row, CallResult):
            continue
        if row.broken:
            found.append((row, f"{words.cause(row)}. The fault is the runtime's"))
        elif before[key] == "waits" and row.behaviour in ("returns early", "varies"):
            what = "it used to wait for the GPU, and can now return first. Synchronize after it"
            found.append((row, what))
    return [
        f"{name}: {hits[0][1]}."
        for (name, _), hits in grouped(
            found, lambda hit: (words.call_on(hit[0].call, hit[0].memory), hit[0].broken)
        ).items()
    ]


def _limits(new: Column, comparison: Comparison | None) -> list[str]:
    totals = words.totals(new.rows.values())
    counts = {
        "could not run on this machine": totals.get("skipped", 0),
        "crashed, hung or gave an error": sum(totals.get(name, 0) for name in FAILURES),
        "of the earlier run did not run on this version": sum(
            change.after == ABSENT for change in (comparison.changes if comparison else [])
        ),
    }
    lines = [f"{words.count(number, 'test')} {what}." for what, number in counts.items() if number]
    return [*lines, *untested.omissions([new])]

"""The changes as a report shows them: what got worse, each decision, and what else changed."""

from collections import Counter

from coherence.report import words
from coherence.report.changes import headers
from coherence.report.changes.findings import Finding, runtimes
from coherence.report.decision import acceptance
from coherence.report.hazards.races import briefly, patterns
from coherence.report.matrix import Matrix
from coherence.report.sections import Entry, Section, Tone, first, lines
from coherence.results.compare import Change, Comparison
from coherence.results.grouping import grouped
from coherence.results.rows import BROKEN, is_written

TONES: dict[str, Tone] = {"worse": "bad", "better": "good"}


def newly_wrong(matrix: Matrix) -> Section:
    """The first screen names every pattern, also those that a known fault excuses."""
    changes = [it for it in _worse(matrix) if it.after == "exposed" and is_written(it.row)]
    keys = {change.key for change in changes}
    found = patterns(matrix, "exposed", keys)
    lead = (
        f"Code that lacks a synchronization worked on {matrix.against}, and fails now: "
        f"{words.count(len(keys), 'test')} (exposed)."
    )
    if excused := {change.key for change in changes if change.excused}:
        lead += f" Known faults excuse {len(excused):,}."
    entries, brief = [one.entry for one in found], briefly(found)
    return Section("new", "Newly gives wrong data", entries, brief, lead if found else "", "bad")


def other_worse(matrix: Matrix) -> Section:
    """Bugs, crashes and new wrong data have their own sections."""
    changes = [it for it in _worse(matrix) if not it.excused]
    own = [it for it in changes if is_written(it.row) or it.after != "exposed"] or changes
    rest = [
        it
        for it in own
        if it.after not in BROKEN and not (it.after == "exposed" and is_written(it.row))
    ]
    entries = [
        Entry(acceptance.in_short(alike), tests=list(dict.fromkeys(it.key for it in alike)))
        for alike in grouped(rest, acceptance.transition).values()
    ]
    return Section("worse", "Changed for the worse", entries, first(entries, 3), tone="bad")


def _worse(matrix: Matrix) -> list[Change]:
    return [it for one in matrix.comparisons for it in one.changes if it.kind == "worse"]


def decisions(matrix: Matrix) -> Section:
    entries = [
        Entry(
            f"{one.column}: {one.decision}",
            [one.sentence, *one.details[:-1]] if one.details else [],
            tone="good" if one.accepted else "bad",
        )
        for one in sorted(matrix.acceptances, key=lambda one: one.accepted)
    ]
    return Section("baseline", f"Against {matrix.against}", entries)


def history(matrix: Matrix) -> Section:
    entries = [
        Entry(one.sentence, tests=one.rows, tone="good" if one.recovered else "bad")
        for one in matrix.episodes
    ]
    lead = "Nothing broke in any run." if matrix.history and not (entries or matrix.faults) else ""
    return Section("history", "History", entries, first(entries, 3), lead)


def findings(matrix: Matrix) -> Section:
    """From each column to the next. The screen has what the decision does not speak of."""
    if not matrix.columns[1:]:
        return Section("findings", "What changed", [])
    real = [one for one in matrix.findings if one.kind != "noise"]
    entries = [_finding(matrix, one) for one in matrix.findings]
    entries += lines([*([] if real else [unchanged(matrix)]), *other_differences(matrix)])
    changes = [it for one in matrix.comparisons for it in one.changes if it.kind != "noise"]
    judged = {matrix.line_of(change.key) for change in changes}
    worse = {matrix.line_of(change.key) for change in changes if change.kind == "worse"}
    unjudged = 0 if matrix.baselines else len({key for one in real for key in one.rows} - judged)
    counts = {
        "changed, with no bearing on the decision": 0 if worse else len(judged),
        "changed between settings or runs, which is not judged": unjudged,
    }
    lead = " ".join(f"{words.count(n, 'test')} {what}." for what, n in counts.items() if n)
    shown = [Entry(words.sentence(one.sentence)) for one in real if worse.isdisjoint(one.rows)]
    brief = shown[:1] if lead and not worse and not matrix.history else []
    return Section("findings", "What changed", entries, brief, lead)


def _finding(matrix: Matrix, found: Finding) -> Entry:
    notes = [f"Changed {it.when}: {it.before} -> {it.after}; {it.why}." for it in found.steps[:3]]
    notes += [f"Fix: {found.fix}"] if found.fix else []
    notes += [f"Note: {remark}." for remark in found.remarks]
    notes.append(f"Tests: {words.some(found.subjects, 4, '; ')}")
    # Beside a baseline, "worse" means only one thing: worse than the baseline.
    if matrix.baselines:
        return Entry(found.sentence, notes, found.rows)
    text = f"{found.kind.capitalize()}: {found.sentence}"
    return Entry(text, notes, found.rows, TONES.get(found.kind, ""))


def unchanged(matrix: Matrix) -> str:
    """What to say if there is no finding, which may be for want of anything to compare."""
    shared = {
        key
        for series in runtimes(matrix.aligned)
        for key, held in Counter(key for column in series for key in column.rows).items()
        if held > 1
    }
    if not shared:
        return "Nothing was compared: no two columns of one runtime hold the same test."
    skipped = sum(set(matrix.outcomes(key)) <= {"", "skipped"} for key in shared)
    tests = words.count(len(shared) - skipped, "test")
    rest = f" ({skipped:,} more skipped)" if skipped else ""
    return f"No change in the {tests} that could be compared{rest}."


def other_differences(matrix: Matrix) -> list[str]:
    """Once for each pair of columns, and only what their names do not tell."""
    columns = {column.name: column for column in matrix.columns}
    pairs = {(it.old, it.new): it.differences for one in matrix.findings for it in one.steps}
    said = []
    for names, differences in pairs.items():
        old, new = headers.without_shared_parts(names)
        if rest := words.run_differences(columns[names[0]], columns[names[1]], unnamed=True):
            said.append(f"Also different from {old} to {new}: {words.some(rest, 12, '; ')}.")
        elif not differences:
            said.append(f"Nothing that was recorded differs from {old} to {new}.")
    return said


def each_change(comparison: Comparison) -> list[Entry]:
    """Test by test, for `diff`."""

    def line(change: Change) -> str:
        row = change.row
        told = change.after in ("skipped", *BROKEN)
        said = words.example(row) if told else f"{words.pattern([row])} [{row.id}]".lstrip()
        return said + words.between(change.key.peers)

    groups = grouped(
        comparison.changes, lambda change: (change.kind, acceptance.transition(change))
    )
    entries = [
        Entry(f"{kind.capitalize()}: {text}", list(map(line, alike)), tone=TONES.get(kind, ""))
        for (kind, text), alike in groups.items()
    ]
    differences = words.run_differences(comparison.old, comparison.new)
    stacks = (
        f"Differences: {'; '.join(differences)}."
        if differences
        else "The software stacks are the same."
    )
    return [Entry(stacks), *entries]

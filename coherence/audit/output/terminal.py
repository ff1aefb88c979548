"""An audit for the terminal: races in full, `possible` findings in a line, gaps and coverage."""

from collections import Counter

from coherence.audit.findings import Audit, Finding, Gap
from coherence.audit.force import Forced
from coherence.audit.output import coverage, names, words
from coherence.report.words import count, plain

MOST_RACES = 20
MOST_ALIKE = 3
MOST_POSSIBLE = 5
MOST_GAPS = 8
MOST_NAMES = 3


def text(audit: Audit, page: str = "the page") -> str:
    """`page` is the path of the page, which has what is left out here."""
    # Accepted races come last, so that they never push a new one off the screen.
    races = sorted(words.of_certainty(audit, "race"), key=lambda finding: finding.accepted)
    shown = _varied(races)[:MOST_RACES]
    blocks = [_race(finding) for finding in shown]
    if rest := len(races) - len(shown):
        blocks.append([f"And {count(rest, 'more race')}: see {page}."])
    if possible := words.of_certainty(audit, "possible"):
        blocks.append(_folded(possible, page))
    gaps = sorted(audit.gaps, key=lambda gap: gap.accepted)
    blocks += map(_gap, gaps[:MOST_GAPS])
    if more := gaps[MOST_GAPS:]:
        blocks.append([f"And {count(len(more), 'more gap')}: see {page}."])
    if words.lacks_lines(audit):
        blocks.append([words.NO_LINES])
    blocks.append(_coverage(audit))
    return "\n\n".join("\n".join(map(plain, block)) for block in blocks)


def _varied(races: list[Finding]) -> list[Finding]:
    """One missing wait in a wrapper gives a finding for each of its callers."""
    seen: Counter[object] = Counter()
    kept = []
    for it in races:
        lines = it.earlier.frame, it.later.frame
        seen[lines] += 1
        if seen[lines] <= MOST_ALIKE:
            kept.append(it)
    return kept


def _race(finding: Finding) -> list[str]:
    lines = words.lines(finding)
    width = max(len(line.where) for line in lines)
    kind = "known race" if finding.accepted else "race"
    return [
        f"{kind}: {words.headline(finding)} ({names.ranks(finding.ranks)})",
        *(f"  {line.where:{width}}  {line.what}" for line in lines),
        *(f"  {note}" for note in words.notes(finding)),
        f"  fix: {finding.fix}",
        f"  {words.how_often(finding)}; id: {finding.id}",
    ]


def _gap(gap: Gap) -> list[str]:
    advice = [words.acceptance(gap)] if gap.known else []
    if not gap.accepted:
        advice.append(f"fix: {gap.fix}")
    head = f"{'known gap' if gap.accepted else 'gap'}: {gap.cause}"
    return [head, *(f"  {line}" for line in advice), f"  id: {gap.id}"]


def _folded(possible: list[Finding], page: str) -> list[str]:
    lines = []
    for finding in possible[:MOST_POSSIBLE]:
        rule = f" (disputed rule {finding.rule.name})" if finding.rule else ""
        lines.append(f"possible: {words.pair(finding)}; {words.reason(finding)}{rule}")
        if finding.known:
            lines.append(f"  {words.acceptance(finding)}")
    if rest := possible[MOST_POSSIBLE:]:
        return [*lines, f"  And {len(rest):,} more. For all, with stacks and fixes, see {page}."]
    return [*lines, f"  For stacks and fixes, see {page}."]


def _coverage(audit: Audit) -> list[str]:
    facts = coverage.facts(audit, MOST_NAMES)
    width = max(len(fact.subject) for fact in facts)
    return [
        _mark(audit.runtime) + " ".join([coverage.verdict(audit), *coverage.caveats(audit)]),
        *(f"{'!' if fact.partial else ' '} {fact.subject:{width}}  {fact.text}" for fact in facts),
    ]


def forced(run: Forced) -> str:
    lines = [f"delayed: {words.pair(finding)}" for finding in run.findings[:MOST_RACES]]
    if run.left_out:
        lines.append(
            f"Not forced: {count(len(run.left_out), 'finding')} whose earlier call is no GPU "
            "work, or whose delay would hide another. Fix these first, and audit again."
        )
    if run.exit_code:
        outcome = f"the application failed with exit code {run.exit_code}."
    elif run.rank_failed:
        outcome = "a rank failed, although the command exited with 0."
    else:
        outcome = (
            "the application exited with 0. Compare its results with those of an ordinary run; "
            "if they are the same, this machine masks the race or the data is not used."
        )
    lines.append(f"{_mark(run.runtime)}With {count(run.delays, 'delay')}, {outcome}")
    return "\n".join(map(plain, lines))


def _mark(runtime: str) -> str:
    return "" if runtime == "real" else f"[{runtime.upper()}] "

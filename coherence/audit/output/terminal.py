"""An audit as terminal text. Findings that decide the exit code are shown in full."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from coherence.audit import status
from coherence.audit.findings import Audit, Finding, Gap
from coherence.audit.force import ForcedRun
from coherence.audit.output import coverage, names, words
from coherence.audit.output.next_step import UNNAMED, Paths, last_line
from coherence.report.words import count, plain

T = TypeVar("T")
Block = list[str]
MAX_IN_FULL = 20
MAX_BRIEF = 5
MAX_LINES = 3
MAX_GAPS = 8
MAX_NAMES = 3


def text(audit: Audit, paths: Paths = UNNAMED, remarks: Sequence[str] = ()) -> str:
    def first(most: int, found: Sequence[T], show: Callable[[T], Block], noun: str) -> list[Block]:
        blocks = [show(it) for it in found[:most]]
        if rest := found[most:]:
            blocks.append([f"And {count(len(rest), f'more {noun}')}: see {paths.folder.page}."])
        return blocks

    def one_line_each(found: Sequence[Finding], noun: str) -> Block:
        return [line for block in first(MAX_LINES, found, _one_line, noun) for line in block]

    blocks = first(MAX_IN_FULL, status.of_certainty(audit, "race"), _in_full, "race")
    possible = status.open_findings(audit, "possible")
    has_races = status.open_findings(audit, "race")
    most, show = (MAX_BRIEF, _brief) if has_races else (MAX_IN_FULL, _in_full)
    blocks += first(most, possible, show, "possible race")
    blocks += first(MAX_GAPS, sorted(audit.gaps, key=lambda gap: gap.accepted), _gap, "gap")
    accepted = [it for it in status.of_certainty(audit, "possible") if it.accepted]
    blocks += [
        one_line_each(accepted, "known possible race"),
        one_line_each(status.of_certainty(audit, "note"), "note"),
        one_line_each(status.of_certainty(audit, "cleared"), "cleared finding"),
        coverage.about_lines(audit),
        _coverage(audit),
        [*remarks, last_line(audit, paths)],
    ]
    return "\n\n".join("\n".join(map(plain, block)) for block in blocks if block)


def _in_full(finding: Finding) -> Block:
    lines = words.lines(finding)
    width = max(len(line.where) for line in lines)
    return _indented(
        f"{_kind(finding)}: {words.headline(finding)} ({names.ranks(finding.ranks)})",
        *(f"{line.where:{width}}  {line.what}" for line in lines),
        *words.remarks(finding, MAX_LINES),
        f"fix: {finding.fix}",
        f"{words.how_often(finding)}; id: {finding.id}",
    )


def _brief(finding: Finding) -> Block:
    return _indented(
        f"{_kind(finding)}: {words.pair(finding)}; id: {finding.id}",
        words.why(finding),
        words.acceptance(finding),
        f"fix: {finding.fix}",
    )


def _one_line(finding: Finding) -> Block:
    rule = f"; disputed rule {finding.rule.name}" if finding.rule else ""
    why = words.acceptance(finding) or words.why(finding)
    return [f"{_kind(finding)}: {words.pair(finding)} (id: {finding.id}{rule}). {why}".rstrip()]


def _kind(finding: Finding) -> str:
    return f"known {finding.certainty}" if finding.accepted else finding.certainty


def _indented(head: str, *lines: str) -> Block:
    return [head, *(f"  {line}" for line in lines if line)]


def _gap(gap: Gap) -> Block:
    return _indented(
        f"{'known gap' if gap.accepted else 'gap'}: {gap.cause}",
        words.acceptance(gap),
        "" if gap.accepted else f"fix: {gap.fix}",
        f"id: {gap.id}",
    )


def _coverage(audit: Audit) -> Block:
    facts = coverage.facts(audit, MAX_NAMES)
    width = max(len(fact.subject) for fact in facts)
    return [
        _mark(audit.runtime) + " ".join([coverage.verdict(audit), *coverage.caveats(audit)]),
        *(f"{'!' if fact.partial else ' '} {fact.subject:{width}}  {fact.text}" for fact in facts),
    ]


def forced(run: ForcedRun) -> str:
    lines = [f"delayed: {words.pair(finding)}" for finding in run.findings[:MAX_IN_FULL]]
    if run.left_out:
        lines.append(
            f"Not forced: {count(len(run.left_out), 'finding')} whose earlier call is not GPU "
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

"""Writes cases.py, with which a user can test an application's findings on other versions."""

import json
import re
import textwrap
from itertools import product
from typing import Any

from coherence.audit.findings import Audit, Finding
from coherence.audit.output import coverage, words
from coherence.audit.output.pattern import NoCase, Pattern
from coherence.oracle import analyse
from coherence.program import CaseError, Program
from coherence.report.words import count, plain
from coherence.wording.steps import capital

MAX_CASES = 1000
WIDTH = 92
HEADER = '''"""The findings of `coherence audit`, each as a short case.

    coherence explain --cases cases.py
    srun -n 2 coherence run --cases cases.py

A sweep over this file says on which versions each race is `exposed`, and on which it is `masked`.
"""

from coherence import Program, case'''
# A file with no case would be refused as a mistake.
NO_CASE = '''@case()
def nothing_to_run(p: Program) -> None:
    """{why}, so this case has no steps, and proves nothing."""'''


def cases(audit: Audit) -> str:
    """The text is always ASCII, and always a valid case file."""
    blocks = [HEADER]
    if caveats := coverage.caveats(audit):
        blocks[0] += "\n\n" + _comment(" ".join(caveats))
    taken: set[str] = set()
    findings = [it for it in audit.findings if it.certainty != "cleared"]
    for finding in findings[:MAX_CASES]:
        try:
            pattern = _racy_pattern(finding, audit.contract)
        except NoCase as why:
            blocks.append(
                _comment(f"{finding.id} has no case: {why}. It is {words.pair(finding)}.")
            )
        else:
            blocks.append(_case(_name(finding.id, taken), pattern))
    if rest := findings[MAX_CASES:]:
        blocks.append(_comment(f"Left out, to keep a run short: {count(len(rest), 'finding')}."))
    if not taken:
        reason = "No finding can be a case" if findings else "The audit has no findings to test"
        blocks.append(NO_CASE.format(why=reason))
    return "\n\n\n".join(blocks) + "\n"


def _racy_pattern(finding: Finding, contract: str) -> Pattern:
    """Prefers one thread if that keeps the race, since a GPU delay can then force it."""
    try:
        return _checked(Pattern(finding), contract)
    except NoCase:
        if "threads" not in finding.doubts:
            raise
    return _checked(Pattern(finding, in_threads=True), contract)


def _checked(pattern: Pattern, contract: str) -> Pattern:
    """Builds and analyses the case, and keeps only the parameter values with which it races."""
    scope: dict[str, Any] = {"Program": Program}
    exec(_function("body", pattern, docstring=""), scope)
    racy, can_fault = [], False
    for each in product(*pattern.axes.values()):
        program, values = Program(), dict(zip(pattern.axes, each, strict=True))
        try:
            scope["body"](program, **values)
            analysis = analyse(program.build(), contract)
        except CaseError as error:
            raise NoCase(f"a case cannot express it ({str(error).partition(': ')[2]})") from None
        can_fault |= analysis.can_fault
        if not analysis.ordered:
            racy.append(values)
    if not racy:
        raise NoCase("its two calls alone do not race; other calls of the application are involved")
    pattern.axes = {axis: list(dict.fromkeys(v[axis] for v in racy)) for axis in pattern.axes}
    if can_fault:
        pattern.notes.append("It can crash the GPU, so it runs only with --dangerous.")
    return pattern


def _name(finding_id: str, taken: set[str]) -> str:
    name = stem = "finding_" + re.sub(r"[^0-9A-Za-z]+", "_", finding_id)[:60]
    while name in taken:
        name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
    taken.add(name)
    return name


def _case(name: str, pattern: Pattern) -> str:
    axes = ", ".join(f"{axis}={json.dumps(values)}" for axis, values in pattern.axes.items())
    return f"@case({axes})\n{_function(name, pattern, _docstring(pattern))}"


def _function(name: str, pattern: Pattern, docstring: str) -> str:
    typed = [f"{axis}: {type(values[0]).__name__}" for axis, values in pattern.axes.items()]
    body = textwrap.indent("\n".join([*docstring.splitlines(), *pattern.lines]), "    ")
    return f"def {name}({', '.join(['p: Program', *typed])}) -> None:\n{body}"


def _docstring(pattern: Pattern) -> str:
    finding = pattern.finding
    remarks = list(pattern.notes)
    if finding.rule:
        remarks.insert(0, f"It depends on the disputed rule {finding.rule.name}.")
    if finding.certainty != "race":
        kind = "a note" if finding.certainty == "note" else "possible"
        remarks.insert(0, f"In the application it is only {kind}: {words.doubts(finding)}.")
    paragraphs = [
        f"{capital(words.headline(finding))}.",
        " ".join(remarks),
        f"Source: {words.pair(finding)}.",
    ]
    text = "\n\n".join("\n".join(_escaped(each)) for each in paragraphs if each)
    return f'"""{text}\n"""'


def _comment(text: str) -> str:
    return "\n".join(f"# {line}" for line in _escaped(text))


def _escaped(text: str) -> list[str]:
    """Wraps the text, escaped so that it cannot end a string or a comment."""
    lines = textwrap.wrap(plain(text), WIDTH, break_long_words=False, break_on_hyphens=False)
    return [line.encode("unicode_escape").decode().replace('"', '\\"') for line in lines]

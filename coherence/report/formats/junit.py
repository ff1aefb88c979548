"""The matrix as JUnit. It has a failure or an error exactly if `--status` exits with one."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from coherence.errors import Exit
from coherence.report import words
from coherence.report.coverage import untested
from coherence.report.decision import acceptance, known_faults
from coherence.report.matrix import Matrix
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.rows import FAILURES, Key, outcome
from coherence.results.schema import Result
from coherence.results.status import excuses_fault, own_objections, proves_nothing

_TAGS = {"violation": "failure", "skipped": "skipped", "inconclusive": "skipped"}
_TAGS |= dict.fromkeys(FAILURES, "error")
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(matrix: Matrix) -> str:
    root = Element("testsuites", name="coherence")
    for column in matrix.columns:
        suite = _suite(root, matrix, column)
        if column not in matrix.candidates:  # the baseline's own faults decide nothing
            for alarm in _alarms(suite):
                alarm.tag = "skipped"
        elif not matrix.baselines and any(own_objections(column)) and not _alarms(suite):
            why = acceptance.own_decision(column)
            _case(suite, f"{words.title(column)}.run", "is accepted", "error", why)
    for gap in matrix.gaps:
        _case(_add(root, "testsuite", name=gap.name), "run", "has results", "error", gap.why)
    if matrix.acceptances:
        suite = _add(root, "testsuite", name=f"against {matrix.against}")
        for one in matrix.acceptances:
            tag = "failure" if one.code == Exit.VIOLATION else "error"
            said = " ".join([one.sentence, *one.details])
            _case(suite, "baseline", one.column, None if one.accepted else tag, said)
    if matrix.odd_hosts:  # their tests have failed already, where they should
        suite = _add(root, "testsuite", name="hosts that disagree")
        for odd in matrix.odd_hosts:
            _case(
                suite, "hosts", f"{words.some(odd.hosts)}: {odd.outcome}", "skipped", odd.sentence
            )
    if matrix.known_faults:
        suite = _add(root, "testsuite", name="known faults")
        for use in matrix.known_faults:
            name = f"{use.entry.subject} (line {use.entry.line})"
            _case(
                suite, "known", name, None if use.state == "accepted" else "skipped", use.sentence
            )
    for element in (root, *root):
        for attribute, tag in _COUNTED.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(root: Element, matrix: Matrix, column: Column) -> Element:
    title = words.title(column)
    suite = _add(root, "testsuite", name=title)
    comparison = matrix.comparison(column) if matrix.baselines else None
    carried_over = comparison.carried_over if comparison else set()
    for key, row in column.rows.items():
        tag, excuse = _judge(column, key, carried_over)
        said = [outcome(row), excuse, words.cause(row), *words.notes([row])]
        if isinstance(row, Result):
            said.append(words.rates(row.gated, row.natural))
        group, name = f"{title}.{words.family(row)}", key.id + words.between(key.peers)
        _case(suite, group, name, tag, "; ".join(filter(None, said)))
    _runs(suite, column, f"{title}.run")
    said = [*words.caveats(column), *untested.omissions([column])]
    _add(suite, "system-out").text = words.plain(" ".join(said))
    return suite


def _judge(column: Column, key: Key, carried_over: set[Key]) -> tuple[str | None, str]:
    """A test's tag, and what excuses it or no longer does."""
    name = outcome(column.rows[key])
    if entry := column.entries.get(key):
        tag = "skipped" if key in column.excused else _TAGS.get(name)
        return tag, f"{known_faults.label(entry)}: {entry.reason}"
    if key in carried_over:
        return "skipped", "the baseline has it too"
    return _TAGS.get(name), ""


def _runs(suite: Element, column: Column, group: str) -> None:
    if not all(file.finished and file.tested for file in column.files):
        _case(suite, group, "is complete", "error", " ".join(words.caveats(column)))
    excused = [
        excuses_fault(column.known, file, fault)
        for file in column.files
        for fault in endings.faults(file)
    ]
    for number, (said, known) in enumerate(zip(words.faults(column), excused, strict=True), 1):
        _case(suite, group, f"fault {number}", "skipped" if known else "error", said)
    doubts = (proves_nothing(file, column.known) for file in column.files)
    for why in dict.fromkeys(filter(None, doubts)):
        _case(suite, group, "could have failed", "error", why)


def _alarms(suite: Element) -> list[Element]:
    return [*suite.iter("failure"), *suite.iter("error")]


def _case(suite: Element, group: str, name: str, tag: str | None, message: str) -> None:
    case = _add(suite, "testcase", classname=group, name=name)
    if tag:
        _add(case, tag, message=message)
    else:
        _add(case, "system-out").text = words.plain(message)


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    return SubElement(parent, tag, {name: words.plain(text) for name, text in attributes.items()})

"""The matrix for other programs: CSV, JSON and JUnit."""

import csv
import io
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from coherence.report import untested, words
from coherence.report.matrix import Matrix
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.rows import FAILURES, outcome
from coherence.results.schema import SCHEMA, CallResult, Result
from coherence.results.status import proves_nothing

_JUNIT_TAGS = {"violation": "failure", "skipped": "skipped", "inconclusive": "skipped"}
_JUNIT_TAGS |= dict.fromkeys(FAILURES, "error")


def as_csv(matrix: Matrix) -> str:
    def heading(column: Column) -> str:
        stops = [f"stopped during {id}" for file in column.files if (id := file.in_flight)]
        return ", ".join(
            [words.title(column), *stops, *words.faults(column), *words.doubts(column)]
        )

    changes = {key: found for found in reversed(matrix.findings) for key in found.rows}
    head = ["id", "family", "case", "hash", "peers", "promise", "note", "change", "first change"]
    missing = [f"{gap.name} (missing: {gap.why})" for gap in matrix.gaps]
    table = [[*head, *map(heading, matrix.columns), *missing]]
    for key, row in matrix.rows.items():
        found = changes.get(key)
        table.append(
            [
                *(key.id, words.family(row), words.subject(row), key.hash, key.peers),
                words.promise(row) if isinstance(row, CallResult) else "",
                "; ".join(matrix.notes(key)),
                *((found.kind, found.steps[0].new) if found else ("", "")),
                *matrix.outcomes(key),
                *["missing"] * len(missing),
            ]
        )
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_inert, cells) for cells in table)
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, quoted or not."""
    text = words.plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_json(matrix: Matrix) -> str:
    document = {
        "schema": SCHEMA,
        "headline": matrix.headline,
        "status": matrix.status,
        "columns": [
            {
                "name": column.name,
                "simulated": column.run.simulated,
                "emulated": column.run.emulated,
                "finished": column.finished,
                "gates": column.run.gates,
                "in_flight": [id for file in column.files if (id := file.in_flight)],
                "faults": words.faults(column),
                "interruptions": [id for f in column.files for id in endings.interruptions(f)],
                "caveats": matrix.about(column),
                "totals": words.totals(column.rows.values()),
                "runs": [file.run for file in column.files],
            }
            for column in matrix.columns
        ],
        "missing": matrix.gaps,
        "baseline": matrix.acceptances,
        "findings": matrix.findings,
        "violations": matrix.violations,
        "failures": matrix.failures,
        "disagreeing_hosts": matrix.dissenters,
        "not_tested": matrix.omissions,
        "rows": [
            key._asdict() | {"outcomes": matrix.outcomes(key), "cells": matrix.cells(key)}
            for key in matrix.rows
        ],
    }
    return msgspec.json.encode(document).decode() + "\n"


def as_junit(matrix: Matrix) -> str:
    root = Element("testsuites", name="coherence")
    for column in matrix.columns:
        _suite(root, column)
    for gap in matrix.gaps:
        _case(_add(root, "testsuite", name=gap.name), "run", "has results", "error", gap.why)
    if matrix.acceptances:
        suite = _add(root, "testsuite", name="against the baseline")
        for one in matrix.acceptances:
            said = " ".join([one.sentence, *one.details])
            _case(suite, "baseline", one.column, None if one.accepted else "failure", said)
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        for attribute, tag in counted.items():
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _suite(root: Element, column: Column) -> None:
    title = words.title(column)
    suite = _add(root, "testsuite", name=title)
    for key, row in column.rows.items():
        name = outcome(row)
        said = [name, words.cause(row), *words.notes([row])]
        if isinstance(row, Result):
            said.append(words.rates(row.gated, row.natural))
        group, variant = f"{title}.{words.family(row)}", key.id + words.between(key.peers)
        _case(suite, group, variant, _JUNIT_TAGS.get(name), "; ".join(filter(None, said)))
    caveats = " ".join(words.caveats(column))
    if not all(file.finished and file.tested for file in column.files):
        _case(suite, f"{title}.run", "is complete", "error", caveats)
    for number, fault in enumerate(words.faults(column), 1):
        _case(suite, f"{title}.run", f"fault {number}", "error", fault)
    for why in dict.fromkeys(filter(None, map(proves_nothing, column.files))):
        _case(suite, f"{title}.run", "could have failed", "error", why)
    said = [*words.caveats(column), *untested.omissions([column])]
    _add(suite, "system-out").text = words.plain(" ".join(said))


def _case(suite: Element, group: str, name: str, tag: str | None, message: str) -> None:
    case = _add(suite, "testcase", classname=group, name=name)
    if tag:
        _add(case, tag, message=message)
    else:
        _add(case, "system-out").text = words.plain(message)


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    return SubElement(parent, tag, {name: words.plain(text) for name, text in attributes.items()})

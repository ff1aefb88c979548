"""The matrix for other programs: CSV and JSON."""

import csv
import io

import msgspec

from coherence.report import words
from coherence.report.decision import known_faults
from coherence.report.decision.acceptance import Acceptance
from coherence.report.failures import FoundBug, troubles
from coherence.report.matrix import Matrix
from coherence.report.summary import Summary
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.rows import FAILURES, Key
from coherence.results.schema import CAP, SCHEMA, CallResult


def as_csv(matrix: Matrix) -> str:
    def heading(column: Column) -> str:
        stops = [f"stopped during {id}" for file in column.files if (id := file.in_flight)]
        return ", ".join(
            [words.title(column), *stops, *words.faults(column), *words.doubts(column)]
        )

    changes = {key: found for found in reversed(matrix.findings) for key in found.rows}
    hosts: dict[Key, list[str]] = {}
    for odd in matrix.odd_hosts:
        for key in odd.rows:
            hosts.setdefault(matrix.line_of(key), []).append(
                f"{odd.outcome} on {words.some(odd.hosts, CAP)}"
            )
    head = ["id", "family", "case", "hash", "peers", "promise", "note", "change", "first change"]
    missing = [f"{gap.name} (missing: {gap.why})" for gap in matrix.gaps]
    table = [[*head, *map(heading, matrix.columns), *missing]]
    for key, row in matrix.rows.items():
        found = changes.get(key)
        table.append(
            [
                *(key.id, words.family(row), words.subject(row), key.hash, key.peers),
                words.promise(row) if isinstance(row, CallResult) else "",
                "; ".join([*matrix.notes(key), *_known(matrix, key), *hosts.get(key, ())]),
                *((found.kind, found.steps[0].new) if found else ("", "")),
                *matrix.outcomes(key),
                *["missing"] * len(missing),
            ]
        )
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_inert, cells) for cells in table)
    return text.getvalue()


def _known(matrix: Matrix, key: Key) -> list[str]:
    entries = (column.entries[own] for column, own in matrix.line(key) if own in column.entries)
    return [f"{known_faults.label(entry)}: {entry.reason}" for entry in dict.fromkeys(entries)]


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that begins like a formula, quoted or not."""
    text = words.plain(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_json(matrix: Matrix) -> str:
    summary = Summary(matrix)
    document = {
        "schema": SCHEMA,
        "headline": summary.headline,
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
        "baseline": list(map(_acceptance, matrix.acceptances)),
        "findings": matrix.findings,
        "bugs": list(map(_bug, summary.bugs)),
        "violations": troubles(matrix, "violation"),
        "failures": troubles(matrix, *FAILURES),
        "disagreeing_hosts": matrix.dissenters,
        "bad_hosts": matrix.bad_hosts,
        "known": matrix.known_faults,
        "history": matrix.episodes,
        "not_tested": matrix.omissions,
        "rows": [
            key._asdict() | {"outcomes": matrix.outcomes(key), "cells": matrix.cells(key)}
            for key in matrix.rows
        ],
    }
    return msgspec.json.encode(document).decode() + "\n"


def _acceptance(found: Acceptance) -> dict[str, object]:
    return {name: value for name, value in vars(found).items() if name != "comparison"}


def _bug(bug: FoundBug) -> dict[str, object]:
    """How the kit recognizes a vendor's bug is no part of the format."""
    told = ("id", "name", "source", "versions", "workaround", "certain")
    return vars(bug) | {"vendor": bug.vendor and {it: getattr(bug.vendor, it) for it in told}}

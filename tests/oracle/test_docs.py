"""The manual lists each rule that is assumed or disputed. A failure prints the table for it."""

from launch import ROOT

from coherence.oracle import APIS
from coherence.oracle.contract import contract
from coherence.oracle.rules import ROWS
from coherence.program.memory import COARSE

PAGE = ROOT / "docs" / "how-it-works.md"


def rows():
    tables = [contract(api, disputed=True).rules for api in APIS]
    for name, text, *_ in ROWS:
        grades = [rules[name].grade if name in rules else "-" for rules in tables]
        if {"assumed", "disputed"} & set(grades):
            yield f"| `{name}` | {text} | {' | '.join(grades)} |"


def test_the_table_of_rules_is_the_codes():
    section = PAGE.read_text().split("\n## The rules\n")[1].split("\n## ")[0]
    listed = [line for line in section.splitlines() if line.startswith("| `")]
    assert listed == list(rows()), "\n".join(rows())


def test_the_coarse_kinds_are_the_codes():
    assert ", ".join(f"`{kind}`" for kind in COARSE) in PAGE.read_text()

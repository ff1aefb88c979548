"""docs/model.md lists the rules that the code holds. A failure prints the table to put there."""

from launch import ROOT

from coherence.oracle import APIS
from coherence.oracle.contract import contract
from coherence.oracle.rules import ROWS
from coherence.program.memory import COARSE

PAGE = ROOT / "docs" / "model.md"


def rows():
    tables = [contract(api, disputed=True).rules for api in APIS]
    for name, text, *_ in ROWS:
        rules = (each.get(name) for each in tables)
        cells = (f"**{rule.grade}**: {rule.source}" if rule else "-" for rule in rules)
        yield f"| `{name}` | {text} | {' | '.join(cells)} |"


def test_the_table_of_rules_is_the_codes():
    section = PAGE.read_text().split("\n## The rules\n")[1].split("\n## ")[0]
    listed = [line for line in section.splitlines() if line.startswith("| `")]
    assert listed == list(rows()), "\n".join(rows())


def test_the_coarse_kinds_are_the_codes():
    assert f"Coarse-grained: {', '.join(f'`{kind}`' for kind in COARSE)}." in PAGE.read_text()

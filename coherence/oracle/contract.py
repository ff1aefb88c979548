"""One API's rules, and which of them apply to an effect."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from coherence.facts import Rule
from coherence.oracle import directive_rules
from coherence.oracle.clocks import Visibility
from coherence.oracle.rules import ROWS
from coherence.oracle.triggers import Situation, Then, situation
from coherence.program.effects import Effect

APIS = ("hip", "cuda")
TRIGGERS = {row.name: row.triggers for row in ROWS + directive_rules.ROWS}


class Promise(NamedTuple):
    """What the contract says of one effect."""

    rules: dict[Then, Rule]
    visibility: Visibility


class Contract:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = {rule.name: rule for rule in rules}
        if unknown := self.rules.keys() - TRIGGERS.keys():
            raise KeyError(f"the contract has no rule called {', '.join(sorted(unknown))}")
        self._promises: dict[Situation, Promise] = {}

    def promise(self, effect: Effect) -> Promise:
        now = situation(effect)
        if known := self._promises.get(now):
            return known
        triggers = ((when, rule) for rule in self.rules.values() for when in TRIGGERS[rule.name])
        met = [(when, rule) for when, rule in triggers if when.holds(now)]
        visibility = max((when.visibility for when, _ in met), default=Visibility.DEVICE)
        self._promises[now] = Promise({when.then: rule for when, rule in met}, visibility)
        return self._promises[now]

    def waits_by(self, effect: Effect) -> Rule | None:
        """The rule that makes a memset, a copy or a free wait before it returns."""
        rules = self.promise(effect).rules
        return rules.get(Then.DONE) or rules.get(Then.AWAITS)


@cache
def contract(api: str, disputed: bool = False, directives: bool = False) -> Contract:
    """The rules that order; with `disputed`, the most generous reading of the docs."""
    rows = ROWS + directive_rules.ROWS if directives else ROWS
    cells = ((row, {"hip": row.hip, "cuda": row.cuda}[api]) for row in rows)
    rules = (Rule(row.name, row.text, *cell) for row, cell in cells if cell)
    return Contract(rule for rule in rules if disputed or rule.grade != "disputed")

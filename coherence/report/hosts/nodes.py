"""The hosts that stand out when each node has run a job of its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.report.hosts.dissent import by_chance
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.hosts import host_of
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, SEVERITY, Key, Row, outcome, worst_row
from coherence.results.schema import CAP, Result

BROKEN = ("violation", *FAILURES)
CUT_SHORT = "crashed or unfinished"
ByHost = dict[str, Row]


@dataclass(frozen=True)
class OddHosts:
    """Hosts whose single-node runs differ alike from the others on their software stack."""

    hosts: list[str]
    outcome: str  # theirs, or CUT_SHORT for the run as a whole
    rows: list[Key]
    sentence: str

    @property
    def broken(self) -> bool:
        """Whether it is a fault, and not only another timing."""
        return self.outcome in (*BROKEN, CUT_SHORT)


def odd_hosts(columns: Sequence[Column]) -> list[OddHosts]:
    """Faults first. Labels do not matter here: a script may name each run after its node."""
    found: list[OddHosts] = []
    for stack in grouped(columns, lambda column: frozenset(column.facets.items())).values():
        by_host = grouped(filter(host_of, (f for column in stack for f in column.files)), host_of)
        if len(by_host) > 1:
            where = f" with {stack[0].name}" if len(stack) == 1 < len(columns) else ""
            found += [*_in_rows(by_host, where), *_cut_short(by_host, where)]
    return sorted(found, key=lambda one: (not one.broken, one.outcome != "violation"))


def _in_rows(by_host: dict[str, list[RunFile]], where: str) -> Iterator[OddHosts]:
    table: dict[Key, ByHost] = {}
    for host, files in by_host.items():
        for file in files:
            for row in file.rows:
                cells = table.setdefault(Key(row.id, row.hash, file.run.peers), {})
                cells[host] = worst_row((cells.get(host, row), row))
    lucky = {key.id for key, cells in table.items() if _lucky(cells)}
    groups: dict[tuple[str, tuple[str, ...]], list[Key]] = {}
    for key, cells in table.items():
        if key.id in lucky or _follows_its_control(cells, lucky):
            continue
        usual = _usual(cells)
        for name, hosts in _hosts_by_outcome(cells).items():
            if name != usual:
                groups.setdefault((name, tuple(sorted(hosts))), []).append(key)
    for (name, odd), keys in groups.items():
        cells = table[keys[0]]
        sentence = (
            f"{words.some(odd, CAP)} ({len(odd):,} of {len(cells):,} nodes{where}): {name} in "
            f"{words.count(len(keys), 'test')} (elsewhere: {_usual(cells)}), "
            f"such as {words.example(cells[odd[0]])}"
        )
        yield OddHosts(list(odd), name, keys, sentence)


def _cut_short(by_host: dict[str, list[RunFile]], where: str) -> Iterator[OddHosts]:
    odd = sorted(
        host
        for host, files in by_host.items()
        if any(endings.faults(file) or not file.finished for file in files)
    )
    if 0 < len(odd) < len(by_host):
        sentence = (
            f"{words.some(odd, CAP)} ({len(odd):,} of {len(by_host):,} nodes{where}): "
            "the run crashed, hung or is unfinished (elsewhere it ran to its end)"
        )
        yield OddHosts(odd, CUT_SHORT, [], sentence)


def _hosts_by_outcome(cells: ByHost) -> dict[str, list[str]]:
    return grouped(cells, lambda host: outcome(cells[host]))


def _usual(cells: ByHost) -> str:
    """A fault is never the rule while some host is free of it. In a tie, the milder one is."""
    seen = Counter(map(outcome, cells.values()))
    return max(
        seen, key=lambda name: (name not in BROKEN, seen[name], name != "skipped", -SEVERITY[name])
    )


def _lucky(cells: ByHost) -> bool:
    hosts = _hosts_by_outcome(cells)
    rows = [row for row in cells.values() if isinstance(row, Result)]
    if hosts.keys() != {"exposed", "unseen"} or any(row.gated.wrong for row in rows):
        return False
    wrong = sum(row.natural.wrong for row in rows)
    return by_chance(len(hosts["exposed"]), len(hosts["unseen"]), wrong)


def _follows_its_control(cells: ByHost, lucky: set[str]) -> bool:
    return _hosts_by_outcome(cells).keys() == {"pass", "inconclusive"} and any(
        isinstance(row, Result) and not lucky.isdisjoint(row.controls) for row in cells.values()
    )

"""The hosts that stand out when each node has run a job of its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from coherence.report import words
from coherence.report.hosts.dissent import follows_its_control, is_rare_race
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.hosts import host_of
from coherence.results.read import RunFile
from coherence.results.rows import BROKEN, SEVERITY, Key, Row, outcome, worst_row
from coherence.results.schema import CAP

CUT_SHORT = "crashed or unfinished"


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
    for stack in grouped(columns, lambda column: column.stack).values():
        by_host = grouped(filter(host_of, (f for column in stack for f in column.files)), host_of)
        if len(by_host) > 1:
            where = f" with {stack[0].name}" if len(stack) == 1 < len(columns) else ""
            found += [*_in_rows(by_host, where), *_cut_short(by_host, where)]
    return sorted(found, key=lambda one: (not one.broken, one.outcome != "violation"))


def _in_rows(by_host: dict[str, list[RunFile]], where: str) -> Iterator[OddHosts]:
    table: dict[Key, dict[str, Row]] = {}  # by host
    for host, files in by_host.items():
        for file in files:
            for row in file.rows:
                cells = table.setdefault(file.key(row), {})
                cells[host] = worst_row((cells.get(host, row), row))
    counts = {key: Counter(map(outcome, cells.values())) for key, cells in table.items()}
    rare = {key.id for key, cells in table.items() if is_rare_race(cells.values(), counts[key])}
    groups: dict[tuple[str, tuple[str, ...]], list[Key]] = {}
    for key, cells in table.items():
        if key.id in rare or follows_its_control(cells.values(), counts[key], rare):
            continue
        usual = _usual(counts[key])
        for name in counts[key]:
            if name != usual:
                hosts = sorted(host for host, row in cells.items() if outcome(row) == name)
                groups.setdefault((name, tuple(hosts)), []).append(key)
    for (name, odd), keys in groups.items():
        cells = table[keys[0]]
        sentence = (
            f"{words.some(odd, CAP)} ({len(odd):,} of {len(cells):,} nodes{where}): {name} in "
            f"{words.count(len(keys), 'test')} (elsewhere: {_usual(counts[keys[0]])}), "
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


def _usual(seen: Counter[str]) -> str:
    """A fault is never the rule while some host is free of it. In a tie, the milder one is."""
    return max(
        seen, key=lambda name: (name not in BROKEN, seen[name], name != "skipped", -SEVERITY[name])
    )

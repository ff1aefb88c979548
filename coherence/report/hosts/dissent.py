"""The hosts whose ranks came to another verdict than the rest, by more than chance."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import lgamma, log

from coherence.report import words
from coherence.results.compare import CHANCE
from coherence.results.rows import SEVERITY, Row
from coherence.results.schema import CAP, Result, Share


def dissenters(rows: Collection[Row]) -> list[str]:
    """A sentence for each set of hosts, worst first."""
    lucky = {row.id for row in rows if isinstance(row, Result) and _by_chance(row)}
    groups: dict[tuple[str, tuple[str, ...]], list[Row]] = defaultdict(list)
    for row in rows:
        if row.id in lucky or _follows_its_control(row, lucky):
            continue
        for name, share in _minorities(row).items():
            groups[name, tuple(sorted(share.hosts))].append(row)
    ranked = sorted(groups.items(), key=lambda item: (item[0][0] != "violation", -len(item[1])))
    return [_sentence(name, hosts, found) for (name, hosts), found in ranked]


def _majority(row: Row) -> str:
    """In a tie, the milder outcome counts as the rule."""
    return max(row.shares, key=lambda name: (row.shares[name].ranks, -SEVERITY.get(name, 0)))


def _minorities(row: Row) -> dict[str, Share]:
    return {name: share for name, share in row.shares.items() if name != _majority(row)}


def _by_chance(row: Result) -> bool:
    """On a large job, a race that no delay forces shows on some ranks and misses others."""
    if row.shares.keys() != {"exposed", "unseen"} or row.gated.wrong:
        return False
    hit, missed = (max(row.shares[name].ranks, 1) for name in ("exposed", "unseen"))
    return by_chance(hit, missed, row.natural.wrong)


def by_chance(hit: int, missed: int, wrong: int) -> bool:
    """At one rate on all ranks or hosts, could the wrong trials have fallen on so few?"""
    ways = lgamma(hit + missed + 1) - lgamma(hit + 1) - lgamma(missed + 1)
    return ways + wrong * log(hit / (hit + missed)) >= log(CHANCE)


def _follows_its_control(row: Row, lucky: set[str]) -> bool:
    unproven = row.shares.keys() == {"pass", "inconclusive"}
    return unproven and isinstance(row, Result) and not lucky.isdisjoint(row.controls)


def _sentence(name: str, hosts: Sequence[str], rows: list[Row]) -> str:
    first = rows[0]
    ranks, total = first.shares[name].ranks, sum(share.ranks for share in first.shares.values())
    more = " and perhaps more" if ranks > len(hosts) >= CAP else ""
    return (
        f"{words.some(hosts, CAP) or 'unnamed hosts'}{more}: {name} in "
        f"{words.count(len(rows), 'test')}, such as {first.id} "
        f"({ranks:,} of {total:,} ranks; elsewhere: {_majority(first)})"
    )

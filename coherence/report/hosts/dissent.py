"""The hosts whose ranks came to another verdict than the rest, by more than chance."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import lgamma, log

from coherence.report import words
from coherence.results.compare import CHANCE
from coherence.results.rows import SEVERITY, Row
from coherence.results.schema import CAP, Result


def dissenters(rows: Collection[Row]) -> list[str]:
    """A sentence for each set of hosts, worst first."""
    rare = {row.id for row in rows if is_rare_race([row], _ranks(row))}
    groups: dict[tuple[str, tuple[str, ...]], list[Row]] = defaultdict(list)
    for row in rows:
        if row.id in rare or follows_its_control([row], _ranks(row), rare):
            continue
        for name, share in row.shares.items():
            if name != _majority(row):
                groups[name, tuple(sorted(share.hosts))].append(row)
    ranked = sorted(groups.items(), key=lambda item: (item[0][0] != "violation", -len(item[1])))
    return [_sentence(name, hosts, found) for (name, hosts), found in ranked]


def _majority(row: Row) -> str:
    """In a tie, the milder outcome counts as the rule."""
    return max(row.shares, key=lambda name: (row.shares[name].ranks, -SEVERITY.get(name, 0)))


def _ranks(row: Row) -> dict[str, int]:
    return {name: share.ranks for name, share in row.shares.items()}


def is_rare_race(rows: Iterable[Row], places: Mapping[str, int]) -> bool:
    """At one rate on all ranks or hosts, could a test's wrong trials have fallen on so few?

    `places` counts them by verdict. A race that no delay forces shows on some, and misses others.
    """
    results = [row for row in rows if isinstance(row, Result)]
    if places.keys() != {"exposed", "unseen"} or any(row.gated.wrong for row in results):
        return False
    hit, missed = (max(places[name], 1) for name in ("exposed", "unseen"))
    ways = lgamma(hit + missed + 1) - lgamma(hit + 1) - lgamma(missed + 1)
    wrong = sum(row.natural.wrong for row in results)
    return ways + wrong * log(hit / (hit + missed)) >= log(CHANCE)


def follows_its_control(rows: Iterable[Row], places: Mapping[str, int], rare: set[str]) -> bool:
    """A test whose control is a rare race passes only where that showed."""
    controls = (name for row in rows if isinstance(row, Result) for name in row.controls)
    return places.keys() == {"pass", "inconclusive"} and not rare.isdisjoint(controls)


def _sentence(name: str, hosts: Sequence[str], rows: list[Row]) -> str:
    first = rows[0]
    ranks, total = first.shares[name].ranks, sum(_ranks(first).values())
    more = " and perhaps more" if ranks > len(hosts) >= CAP else ""
    return (
        f"{words.some(hosts, CAP) or 'unnamed hosts'}{more}: {name} in "
        f"{words.count(len(rows), 'test')}, such as {first.id} "
        f"({ranks:,} of {total:,} ranks; elsewhere: {_majority(first)})"
    )

"""What results and calls have in common: a key, an outcome, and the hosts that disagree."""

from typing import NamedTuple

from coherence.results.schema import CallResult, Result, Share

Row = Result | CallResult

FAILURES = ("crashed", "hung", "error")
# Worst first. A skip comes last, so that any real verdict beats it.
OUTCOMES = (
    "violation", *FAILURES,
    "exposed", "varies", "returns early", "unseen", "masked", "waits",
    "inconclusive", "pass", "skipped",
)  # fmt: skip
SEVERITY = {name: len(OUTCOMES) - place for place, name in enumerate(OUTCOMES)}


class Key(NamedTuple):
    """Two results can be compared only if all three agree."""

    id: str
    hash: str
    peers: str


def outcome(row: Row) -> str:
    if isinstance(row, Result):
        return row.verdict
    return "violation" if row.broken else row.behaviour


def dissent(row: Row) -> dict[str, Share]:
    """The shares other than the largest. In a tie, the milder outcome counts as the rule."""
    if len(row.shares) < 2:
        return {}
    rule = max(row.shares, key=lambda name: (row.shares[name].ranks, -SEVERITY.get(name, 0)))
    return {name: share for name, share in row.shares.items() if name != rule}

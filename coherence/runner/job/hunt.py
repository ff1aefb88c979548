"""Shrinks the violations among random programs to a case file. Collective."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from coherence import fuzz
from coherence.oracle import analyse
from coherence.oracle.plan import Entry, plan
from coherence.program import Listing, Program, Test
from coherence.runner.measure.judge import Judge

MOST = 5  # one fault usually accounts for them all


def shrunk(
    judge: Judge, violations: Sequence[Entry], alive: Callable[[], None]
) -> dict[str, Listing]:
    def still_fails(listing: Listing) -> bool:
        alive()
        if not analyse(listing, judge.api).ordered:
            return False

        def body(p: Program) -> None:
            fuzz.replay(listing, p)

        *_, entry = plan([Test(body, "candidate")], judge.api)
        return judge.result(entry).verdict == "violation"

    found: dict[Listing, str] = {}
    for entry in violations[:MOST]:
        name = "_".join(("fuzz", entry.params["seed"], entry.params["n"], *entry.id.split("~")[1:]))
        found.setdefault(fuzz.shrink(entry.listing, still_fails), name.replace("-", "minus"))
    return {name: listing for listing, name in found.items()}


def beside(results: Path, suffix: str) -> Path:
    """A file next to the results that is not there yet."""
    names = (
        results.with_name(f"{results.stem}{f'-{n}' if n > 1 else ''}{suffix}")
        for n in range(1, 10**6)
    )
    return next(name for name in names if not os.path.lexists(name))

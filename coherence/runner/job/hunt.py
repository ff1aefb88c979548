"""Shrinks the violations among random programs to a case file. Collective."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from coherence import fuzz
from coherence.oracle import analyse
from coherence.oracle.plan import Entry, plan
from coherence.program import Listing, Program, Test
from coherence.runner.measure.judge import Judge

FAMILIES = "fuzz", "random"
MOST = 5  # one fault usually accounts for them all


def shrunk(
    judge: Judge, violations: Sequence[Entry], alive: Callable[[], None], seconds: float
) -> dict[str, Listing]:
    """After so many `seconds`, each stays as small as it has become."""
    deadline = time.monotonic() + seconds

    def still_fails(listing: Listing) -> bool:
        alive()
        late = judge.ranks.world.bcast(time.monotonic() > deadline)
        if late or not analyse(listing, judge.api).ordered:
            return False

        def body(p: Program) -> None:
            fuzz.replay(listing, p)

        *_, entry = plan([Test(body, "candidate")], judge.api)
        return judge.result(entry).verdict == "violation"

    found: dict[Listing, str] = {}
    for entry in violations[:MOST]:
        place = (entry.params[axis] for axis in ("seed", "needs", "n") if axis in entry.params)
        name = "_".join((entry.case, *place, *entry.id.split("~")[1:]))
        found.setdefault(fuzz.shrink(entry.listing, still_fails), name.replace("-", "minus"))
    return {name: listing for listing, name in found.items()}


def beside(results: Path, suffix: str) -> Path:
    """A file next to the results that is not there yet."""
    names = (
        results.with_name(f"{results.stem}{f'-{n}' if n > 1 else ''}{suffix}")
        for n in range(1, 10**6)
    )
    return next(name for name in names if not os.path.lexists(name))

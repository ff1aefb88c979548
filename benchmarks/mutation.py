"""The mutation score: the default suite on 2 simulated ranks, once under each quirk.

python benchmarks/mutation.py [QUIRK ...]

The families that HIP runs only in the full suite are included. A faulty quirk's run ends at its
first violation. Every quirk gets the rows in the same order, which knows nothing of any fault.
It is not the order of `coherence run`: a fault that counts streams or calls may strike elsewhere.
"""

import gc
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import itemgetter

from ranks import launch

from coherence import gpu
from coherence.gpu.sim.quirks import FAULTY, LEGAL
from coherence.oracle import analyse
from coherence.oracle.plan import Entry, plan
from coherence.program.loading import CALLS, Selection
from coherence.results.rows import outcome
from coherence.runner.job.choice import built_in, chosen
from coherence.runner.measure import call_table
from coherence.runner.measure.judge import Judge
from coherence.runner.measure.trials import Budget
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import Ranks
from coherence.site.launcher import is_last_rank, launcher_size, start_mpi

RANKS = 2
IN_FULL = Selection(families=["rccl", "running-kernels"], suite="full")


def rows() -> list[Entry]:
    """Those that can give a violation. The cases take turns, so that each spends about as much."""
    every = built_in()
    variants = {v.id: v for each in (Selection(), IN_FULL) for v in chosen(each, every)}
    spent: Counter[str] = Counter()
    turns = []
    for entry in sorted(plan(list(variants.values()), "hip"), key=cost):
        if entry.family == CALLS or analyse(entry.listing, "hip").ordered:
            spent[entry.case] += cost(entry)
            turns.append((spent[entry.case], entry))
    return [entry for _, entry in sorted(turns, key=itemgetter(0))]


def cost(entry: Entry) -> int:
    """In steps, of which one takes about as long as checking 64 KiB."""
    return len(entry.listing.steps) + sum(buffer.size for buffer in entry.listing.buffers) // 65536


def violations(quirk: str, entries: Sequence[Entry], ranks: Ranks) -> Iterator[str]:
    context = RankContext(gpu.load("sim", [quirk], is_last_rank()), ranks, images=True)
    judge = Judge(context, Capabilities(context, "auto", dangerous=False), Budget.of("default"))
    for entry in entries:
        row = call_table.measured(judge, entry) if entry.family == CALLS else judge.result(entry)
        if outcome(row) == "error" and ranks.leader:
            print(f"{quirk}: error in {entry.id}: {row.reason}", file=sys.stderr)
        elif outcome(row) == "violation":
            yield entry.id


def score(quirks: Sequence[str], ranks: Ranks) -> int:
    def say(text: str) -> None:
        if ranks.leader:
            print(text, flush=True)

    entries, caught = ranks.from_leader(rows), set()
    gc.freeze()
    for quirk in quirks:
        start = time.perf_counter()
        if first := next(violations(quirk, entries, ranks), None):
            caught.add(quirk)
        gc.collect()  # that simulator's memory
        kind, seconds = "faulty" if quirk in FAULTY else "legal", time.perf_counter() - start
        say(f"{kind:6} {quirk:33} {seconds:5.1f} s  {first or 'no violation'}")
    faulty, legal = {*quirks} & {*FAULTY}, {*quirks} & {*LEGAL}
    say(f"caught {len(caught & faulty)} of {len(faulty)} faulty quirks (simulated)")
    say(f"false alarms under {len(caught & legal)} of {len(legal)} legal quirks (simulated)")
    return int(caught != faulty)


def main() -> int:
    if launcher_size() == 1:
        return subprocess.run([*launch(RANKS), *sys.argv]).returncode
    ranks = Ranks(start_mpi())
    with ranks.abort_on_error():
        return score(sys.argv[1:] or [*FAULTY, *LEGAL], ranks)


if __name__ == "__main__":
    sys.exit(main())

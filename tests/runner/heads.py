"""Runs each head of some correct programs as a violation's inquiry does, and prints how many."""

from coherence import gpu
from coherence.fuzz.choosing import program
from coherence.oracle import analyse, edits
from coherence.runner.measure.judge import WARM_UP_ALONE, Judge
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import Ranks
from coherence.site.launcher import start_mpi

ranks = Ranks(start_mpi())
context = RankContext(gpu.load("sim"), ranks)
judge, heads = Judge(context, Capabilities(context), WARM_UP_ALONE), 0
with ranks.abort_on_error():
    for listing in (program(1, n) for n in range(120)):
        analysis = analyse(listing, "hip")
        if not analysis.ordered or judge.obstacle(analysis):
            continue
        for count in range(1, len(listing.steps)):
            head = edits.on_one_thread(edits.head(listing, count))
            seen = judge.measure(head, (), WARM_UP_ALONE, one_by_one=True)
            assert not seen.failure and not seen.exposed, head.describe("hip")
            heads += 1
if ranks.leader:
    print(heads)

"""The verdicts of --confirm when a difference shows in some runs and not in others."""

from collections import Counter

import pytest

from coherence.audit.confirm.instances import CallPosition, Instance, Instances
from coherence.audit.confirm.observed import Digest, DigestKey, RankData, RunData
from coherence.audit.confirm.pairs import RankPair
from coherence.audit.confirm.plan import Action, CallId
from coherence.audit.confirm.search import OriginalRun, Search
from coherence.audit.replay.accesses import Call
from coherence.audit.replay.pairs import Pair

CALLS = [CallPosition(at, CallId(0, f"{at:x}", 1)) for at in range(1, 5)]


def two_kernels(name, held, other):
    instance = Instance(held, held, other, other, "call", 0, held.position, 0, None, held.position)
    calls = Pair(Call(1, "kernel"), Call(2, "kernel"), doubts=("kernel-reads",))
    return RankPair(name, name, 0, calls, Instances([instance]))


class ScriptedRuns:
    """One rank that makes every planned reversal. Its memory differs in the runs that are named."""

    def __init__(self, differing):
        self.differing, self.made, self.allocations = differing, 0, {0: set()}

    def run(self, purpose, rows, limit):
        self.made += 1
        overtaking = (it for it in rows[0] if it.action is Action.OVERTAKE)
        key = DigestKey("memory", CALLS[-1].call, 0, "field")
        rank = RankData(
            digests=[Digest(key, 0, (int(self.made in self.differing),), 64, 0)],
            calls=Counter(it.call.site for it in CALLS),
            moments={it.call: it for it in CALLS},
            overtook={(it.call, it.number, "call") for it in overtaking},
            changes=Counter(it.call for it in CALLS),
            failed=False,
        )
        return RunData(0, 0.0, {0: rank})


# Run 2 reverses the outer pair, and with it the inner. Run 4 reverses the inner pair alone.
@pytest.mark.parametrize(
    ("differing", "outer", "inner"),
    [
        (set(), "cleared", "cleared"),
        ({2}, "possible", "cleared"),
        ({2, 4}, "possible", "possible"),
        ({2, 4, 5}, "cleared", "race"),
    ],
)
def test_a_finding_whose_own_run_has_differed_once_is_never_cleared(differing, outer, inner):
    pairs = [two_kernels("outer", CALLS[0], CALLS[3]), two_kernels("inner", CALLS[1], CALLS[2])]
    verdicts = {}
    search = Search(pairs, [], set(), ScriptedRuns(differing), str, verdicts.__setitem__)
    search.search(60, OriginalRun(failed=False, same_command=True, builds=set()))
    assert (verdicts["outer"].certainty, verdicts["inner"].certainty) == (outer, inner)

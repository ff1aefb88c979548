"""The progress of --confirm on one pair on one rank, and the rules for clearing a finding."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from coherence.audit.confirm.instances import BufferId, Instance, Instances
from coherence.audit.confirm.observed import Noise, RunData
from coherence.audit.confirm.plan import Action, CallId, PlanRow
from coherence.audit.findings import Outcome
from coherence.audit.replay import ranges
from coherence.audit.replay.overlap import BYTE_DOUBTS
from coherence.audit.replay.pairs import Pair
from coherence.results.grouping import grouped


@dataclass(eq=False)
class RankPair:
    finding: str
    stacks: str  # the id of the pair
    rank: int
    calls: Pair
    instances: Instances
    todo: list[Instance] = field(default_factory=list)
    reversed: list[Instance] = field(default_factory=list)  # in runs that showed no difference
    rotation: int = 0  # above 0, one rank at a time is delayed, so that its peers can send

    @property
    def bytes_are_known(self) -> bool:
        """If so, only the order of the two calls is in doubt."""
        return not set(BYTE_DOUBTS).intersection(self.calls.doubts)

    @property
    def is_partly_tested(self) -> bool:
        """Whether a second rotation, or an instance with its own delay, is still to be run."""
        return bool(self.todo) and (self.rotation == 1 or any(it.own_delay for it in self.todo))

    def add_own_delays(self, offset: int) -> None:
        """Gives one instance of each buffer its own delay. One delay over a transform and its
        inverse would hide a reader between them. `offset` spreads the pairs over the iterations."""
        for alike in by_buffer(self.instances.chosen).values():
            it = alike[-1 - offset % len(alike)]
            own = it.with_own_delay()
            if it.hold == it.held:
                self.instances.chosen.remove(it)
            self.instances.chosen.append(own)

    def shared_writes(self, baseline: RunData) -> set[str]:
        """Large allocations in which both kernels may write the same bytes, unseen by samples."""
        written, found = baseline.ranks[self.rank].written, set()
        for it in (it for it in self.instances.chosen if not it.transfer):
            ours, theirs = written.get(it.held.call, {}), written.get(it.other.call, {})
            found |= {key for key in ours if ranges.intersect(ours[key], theirs.get(key, ()))}
        return found & self.instances.large

    def baseline_rows(self) -> Iterator[PlanRow]:
        """Plans the baseline. A comparison costs two digests, so only a few instances get one."""
        yield from (PlanRow(it.end.call, Action.DIGEST) for it in self.instances.chosen)
        for alike in by_buffer(self.instances.chosen).values():
            for it in (*alike[:3], alike[len(alike) // 2], *alike[-2:]):
                if not it.transfer:
                    yield from (
                        PlanRow(call, Action.COMPARE) for call in (it.held.call, it.other.call)
                    )
                elif it.transfer[1].mode == "write" and it.how != "receive":
                    yield PlanRow(it.transfer[0], Action.COMPARE)


def by_buffer(instances: Sequence[Instance]) -> dict[BufferId | str, list[Instance]]:
    """Groups the instances by buffer. Buffers that are used only once share a group."""
    uses = Counter(it.transfer[1] for it in instances if it.transfer)
    found: dict[BufferId | str, list[Instance]] = defaultdict(list)
    for it in instances:
        buffer = it.transfer[1] if it.transfer else None
        found["kernels" if not buffer else buffer if uses[buffer] > 1 else buffer.mode].append(it)
    return found


def final_outcome(pairs: Sequence[RankPair], baseline: RunData, noise: Noise) -> Outcome:
    """The outcome for the pairs of one finding, when none of their runs has differed."""
    if any(noise.reaches(it.instances.allocations, _sites(it)) for it in pairs):
        return "other-calls" if noise.order else "noise"
    if any(it.is_partly_tested for it in pairs):
        return "no-runs"
    by_stacks = grouped(pairs, lambda it: it.stacks)
    if not all(map(_mostly_reversed, by_stacks.values())):
        if any(it.todo for it in pairs):
            return "no-runs"
        chosen = ((baseline.ranks[it.rank], each) for it in pairs for each in it.instances.chosen)
        return "not-reversed" if all(rank.repeats(it) for rank, it in chosen) else "other-calls"
    if not all(_data_changed(each, baseline) for each in by_stacks.values()):
        return "no-runs" if any(it.todo for it in pairs) else "constant"
    return "same"


def _sites(pair: RankPair) -> set[str]:
    return {it.transfer[0].site for it in pair.instances.chosen if it.transfer}


def _mostly_reversed(pairs: Sequence[RankPair]) -> bool:
    """Whether half of the instances were reversed, and some on each rank that did not rotate."""

    def call_pairs(instances: Iterable[Instance]) -> set[tuple[CallId, CallId]]:
        return {(it.held.call, it.other.call) for it in instances}

    wanted = call_pairs(it for pair in pairs for it in pair.instances.chosen)
    done = call_pairs(it for pair in pairs for it in pair.reversed)
    each_rank = all(it.reversed or it.rotation for it in pairs)
    return each_rank and 2 * len(done) >= len(wanted)


def _data_changed(pairs: Sequence[RankPair], baseline: RunData) -> bool:
    """Whether each buffer's data changed on some rank. If not, a wrong order could not show."""
    wanted: set[BufferId | str] = set()
    shown: set[BufferId | str] = set()
    for pair in pairs:
        rank, done = baseline.ranks[pair.rank], set(pair.reversed)
        for buffer, alike in by_buffer(pair.instances.chosen).items():
            wanted.add(buffer)
            tried = [it for it in alike if it in done]
            if buffer == "kernels":
                changed = any(rank.changed(it.held.call) for it in tried)
                changed &= any(rank.changed(it.other.call) for it in tried)
            else:
                transfers = (it.transfer for it in tried if it.transfer)
                changed = any(
                    rank.sent_new_data(call) if side.mode == "read" else rank.changed(call)
                    for call, side in transfers
                )
            if changed:
                shown.add(buffer)
    return wanted == shown

"""What is known so far of one pair on one rank, and when that clears its finding."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from coherence.audit.confirm.instances import Buffer, Instance, Instances
from coherence.audit.confirm.observed import Noise, Observed
from coherence.audit.confirm.plan import Action, CallId, Row
from coherence.audit.findings import Outcome
from coherence.audit.replay import ranges
from coherence.audit.replay.overlap import GRADES
from coherence.audit.replay.pairs import Pair


@dataclass(eq=False)
class Trial:
    finding: str
    stacks: str  # the id of the pair
    rank: int
    pair: Pair
    instances: Instances
    todo: list[Instance] = field(default_factory=list)
    reversed: list[Instance] = field(default_factory=list)  # in runs with no difference
    turn: int = 0  # above 0, the ranks take turns, so that a peer can run ahead and send

    @property
    def bytes_are_known(self) -> bool:
        """Then only the order was in doubt."""
        return not set(GRADES).intersection(self.pair.doubts)

    @property
    def is_begun_only(self) -> bool:
        """One turn leaves out every other step, and an own gate stands for no other instance."""
        return bool(self.todo) and (self.turn == 1 or any(it.own_gate for it in self.todo))

    def add_own_gates(self, offset: int) -> None:
        """A transform and its inverse behind one gate would hide a reader between them. So one
        instance of each buffer gets its own. `offset` puts pairs into different steps."""
        for alike in by_buffer(self.instances.chosen).values():
            it = alike[-1 - offset % len(alike)]
            own = it.with_own_gate()
            if it.hold == it.held:
                self.instances.chosen.remove(it)
            self.instances.chosen.append(own)

    def shared_writes(self, baseline: Observed) -> set[str]:
        """Large allocations in which both kernels may write the same bytes, unseen by samples."""
        written, found = baseline.ranks[self.rank].written, set()
        for it in (it for it in self.instances.chosen if not it.transfer):
            ours, theirs = written.get(it.held.call, {}), written.get(it.other.call, {})
            found |= {key for key in ours if ranges.both(ours[key], theirs.get(key, ()))}
        return found & self.instances.large

    def baseline_rows(self) -> Iterator[Row]:
        """Whether a call changes memory takes two digests, so a few instances answer for all."""
        yield from (Row(it.end.call, Action.DIGEST) for it in self.instances.chosen)
        for alike in by_buffer(self.instances.chosen).values():
            for it in (*alike[:3], alike[len(alike) // 2], *alike[-2:]):
                if not it.transfer:
                    yield from (Row(call, Action.COMPARE) for call in (it.held.call, it.other.call))
                elif it.transfer[1].mode == "write" and it.how != "receive":
                    yield Row(it.transfer[0], Action.COMPARE)


def by_buffer(instances: Sequence[Instance]) -> dict[Buffer | str, list[Instance]]:
    """Each buffer that comes again must show life of its own. The others count as one."""
    uses = Counter(it.transfer[1] for it in instances if it.transfer)
    found: dict[Buffer | str, list[Instance]] = defaultdict(list)
    for it in instances:
        buffer = it.transfer[1] if it.transfer else None
        found["kernels" if not buffer else buffer if uses[buffer] > 1 else buffer.mode].append(it)
    return found


def outcome(trials: Sequence[Trial], baseline: Observed, noise: Noise) -> Outcome:
    """For the trials of one finding, when no run of theirs has differed."""
    if any(noise.reaches(it.instances.allocations, _sites(it)) for it in trials):
        return "other-calls" if noise.order else "noise"
    if any(it.is_begun_only for it in trials):
        return "no-runs"
    by_stacks = defaultdict(list)
    for trial in trials:
        by_stacks[trial.stacks].append(trial)
    if not all(map(_mostly_reversed, by_stacks.values())):
        if any(it.todo for it in trials):
            return "no-runs"
        chosen = ((baseline.ranks[it.rank], each) for it in trials for each in it.instances.chosen)
        return "not-reversed" if all(rank.repeats(it) for rank, it in chosen) else "other-calls"
    if not all(_alive(each, baseline) for each in by_stacks.values()):
        return "no-runs" if any(it.todo for it in trials) else "constant"
    return "same"


def _sites(trial: Trial) -> set[str]:
    return {it.transfer[0].site for it in trial.instances.chosen if it.transfer}


def _mostly_reversed(trials: Sequence[Trial]) -> bool:
    """Each on some rank. A rank that was never reversed counts only if ranks could not all be."""

    def steps(instances: Iterable[Instance]) -> set[tuple[CallId, CallId]]:
        return {(it.held.call, it.other.call) for it in instances}

    wanted = steps(it for trial in trials for it in trial.instances.chosen)
    done = steps(it for trial in trials for it in trial.reversed)
    each_rank = all(it.reversed or it.turn for it in trials)
    return each_rank and 2 * len(done) >= len(wanted)


def _alive(trials: Sequence[Trial], baseline: Observed) -> bool:
    """Whether the other order would have shown, on some rank, for each buffer."""
    wanted: set[Buffer | str] = set()
    shown: set[Buffer | str] = set()
    for trial in trials:
        rank, done = baseline.ranks[trial.rank], set(trial.reversed)
        for buffer, alike in by_buffer(trial.instances.chosen).items():
            wanted.add(buffer)
            tried = [it for it in alike if it in done]
            if buffer == "kernels":
                alive = any(rank.changed(it.held.call) for it in tried)
                alive &= any(rank.changed(it.other.call) for it in tried)
            else:
                transfers = (it.transfer for it in tried if it.transfer)
                alive = any(
                    rank.sent_news(call) if side.mode == "read" else rank.changed(call)
                    for call, side in transfers
                )
            if alive:
                shown.add(buffer)
    return wanted == shown

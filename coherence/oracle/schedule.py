"""Which conflicts get a delayed trial, and what happens before and after each step in it.

The runner executes it, and the exporter prints it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from coherence.oracle import loops
from coherence.oracle.analysis import Analysis, analysed
from coherence.oracle.conflicts import Conflict
from coherence.oracle.controls import Control
from coherence.oracle.observers import observers, output
from coherence.program import Listing, flows
from coherence.program.effects import Op


class Action(Enum):
    FINISH = auto()  # let the later step's work end, with no call that waits for the earlier one's
    # A kernel that spins in front of the earlier step
    CLOSE = auto()
    EXPECT_CLOSED = auto()
    OPEN = auto()
    SLOW_HOST_FUNCTION = auto()  # it sleeps first: a stream may wait for the GPU, and not for it
    CHECK_OUTPUT = auto()  # a kernel behind the earlier step, before others overwrite its output
    # In a graph, that kernel is captured as a node. Other launches of the graph find it open.
    ARM = auto()  # wait for those that are earlier, and then close it
    CAPTURE_GATE = auto()
    CAPTURE_MARK = auto()  # a flag behind the later node, for FINISH to wait for
    # The far end of a message, which the trial has not posted
    POST_LATE = auto()  # every other rank first sleeps, so that its neighbour's wait has to wait
    POST_TOGETHER = auto()  # once all ranks have come this far
    # The root, which enters a collective late
    HOLD_ROOT = auto()  # until the other ranks have signalled
    DELAY_ROOT = auto()
    SIGNAL_ROOT = auto()
    # A thread that stops before the earlier step
    HOLD_THREAD = auto()
    EXPECT_HELD = auto()
    RELEASE_THREAD = auto()  # and wait until it has caught up
    CAUGHT_UP = auto()


CAPTURED = Action.CAPTURE_GATE, Action.CAPTURE_MARK  # these act before the trial


class Cue(NamedTuple):
    step: int
    after: bool
    action: Action


@dataclass(frozen=True)
class Target:
    """A conflict that gets delayed trials."""

    conflict: Conflict
    stop: int  # a delayed trial ends before this step: later ones could erase the evidence
    observers: Callable[[int], list[int]]  # by root: the ranks that a lost race leaves wrong
    control: Control | None = None
    at_once: bool = False  # steps between the two erase the evidence, so it is checked before them


def cues(listing: Listing, target: Target) -> list[Cue]:
    """Cues at the same step come in the order in which they act."""
    conflict = target.conflict
    first, second = conflict.pair
    # A running kernel cannot finish before the CPU lets it.
    last = listing.group(second)[-1] if listing.steps[second].op is Op.PUBLISH else second

    def before(step: int, *actions: Action) -> list[Cue]:
        return [Cue(step, False, action) for action in actions]

    def finished(action: Action) -> list[Cue]:
        own_work = [Cue(last, True, Action.FINISH)] if first != second else []
        return [*own_work, Cue(last, True, action)]

    # MPI's gates open by this step at the latest, or the ranks would wait for each other.
    wait = listing.completion(first)
    match conflict.gate:
        case "stream":
            closed = _closing(listing, conflict) + before(conflict.deadline, Action.EXPECT_CLOSED)
            check = [Cue(first, True, Action.CHECK_OUTPUT)] if target.at_once else []
            return closed + check + finished(Action.OPEN)
        case "peer" if wait <= last:
            return before(wait, Action.POST_LATE)
        case "peer":
            return finished(Action.POST_TOGETHER)
        case "collective" if wait <= last:
            late = before(first, Action.HOLD_ROOT, Action.DELAY_ROOT)
            return late + before(wait, Action.SIGNAL_ROOT)
        case "collective":
            return before(first, Action.HOLD_ROOT) + finished(Action.SIGNAL_ROOT)
        case "thread":
            held, other = (_own_thread(listing, index) for index in conflict.pair)
            # In a race, a lock taken for this step alone would only keep the other thread out.
            locked = conflict.racy and listing.steps[first - 1].op is Op.LOCK
            return [
                *before(first - 1 if locked else first, Action.HOLD_THREAD),
                Cue(held[-1], True, Action.CAUGHT_UP),
                *before(other[0], Action.EXPECT_HELD),
                *finished(Action.RELEASE_THREAD),
            ]
    raise ValueError(f"step {first + 1} cannot be delayed")


def _closing(listing: Listing, conflict: Conflict) -> list[Cue]:
    first, second = conflict.pair
    issuer, step = listing.issuer(first), listing.steps[first]
    found = [Cue(issuer, False, Action.SLOW_HOST_FUNCTION)] if step.op is Op.HOST_FUNCTION else []
    if not step.in_graph:
        return [*found, Cue(first, False, Action.CLOSE)]
    found += Cue(issuer, False, Action.ARM), Cue(first, False, Action.CAPTURE_GATE)
    if listing.issuer(second) == issuer:
        found.append(Cue(second, True, Action.CAPTURE_MARK))
    return found


def _own_thread(listing: Listing, index: int) -> list[int]:
    thread = listing.steps[index].thread
    return [each for each in listing.group(index) if listing.steps[each].thread == thread]


def in_front(listing: Listing) -> Target:
    """The schedule for a program of one call, which only tests whether the call waits."""
    access = listing.steps[0].accesses[-1]
    itself = Conflict(0, 0, (access, access), "stream", rule=None, by=0, through=None, deadline=0)
    return Target(itself, stop=1, observers=lambda root: [0])


def targets(
    analysis: Analysis, ranks: int, controls: Iterable[Control], relied_on: Sequence[Conflict] = ()
) -> list[Target]:
    """The conflicts that a delay can force, and that a check would then see.

    `relied_on` are races of this program on which another's pass rests; they may be implied.
    """
    wanted = _of_races(analysis, ranks, relied_on)
    for control in controls:
        wanted += _of_control(analysis, ranks, control)
    return list({target.conflict.pair: target for target in wanted}.values())


def _of_races(analysis: Analysis, ranks: int, relied_on: Sequence[Conflict]) -> list[Target]:
    def of(race: Conflict) -> Target | None:
        end, early = len(analysis.listing.steps), analysis.listing.group(race.second).stop
        return _seen(analysis, race, ranks, end) or _seen_early(analysis, race, ranks, early)

    named = (analysis.between(*race.pair) for race in relied_on)
    groups = loops.alike(analysis.listing, analysis.races) + [(race,) for race in named if race]
    found = [target for group in groups for target in _sampled(analysis.telling(group), of)]
    return sorted(found, key=lambda target: target.conflict.pair[::-1])


def _of_control(analysis: Analysis, ranks: int, control: Control) -> Iterator[Target]:
    listing, weak, race = analysis.listing, control.listing, control.race
    if not (weak and race and control.conflict):
        return
    look = _seen_early if control.alike else _seen

    def of(conflict: Conflict) -> Target | None:
        stop = listing.group(conflict.second).stop if control.alike else len(listing.steps)
        if conflict == control.conflict:
            seen = look(analysed(weak, analysis.api), race, ranks, len(weak.steps))
        else:
            seen = look(analysis, conflict, ranks, stop)
        if not seen or conflict.gate == "none":
            return None
        if seen.at_once and not output(listing, conflict.first):
            return None
        return Target(conflict, stop, seen.observers, control, seen.at_once)

    yield from _sampled(control.alike or (control.conflict,), of)


def _sampled(group: loops.Group, of: Callable[[Conflict], Target | None]) -> Iterator[Target]:
    for near in dict.fromkeys(loops.samples(group)):
        if target := next(filter(None, map(of, near)), None):
            yield target


def _seen_early(analysis: Analysis, race: Conflict, ranks: int, stop: int) -> Target | None:
    return _seen(analysis, race, ranks, stop) or _seen(analysis, race, ranks, stop, at_once=True)


@lru_cache(maxsize=256)  # a test asks what its controls have just asked
def _seen(
    analysis: Analysis, race: Conflict, ranks: int, stop: int, at_once: bool = False
) -> Target | None:
    if race.gate == "none" or (at_once and not output(analysis.listing, race.first)):
        return None
    # Only an alltoall tells one place in the ring from another.
    symmetric = not any(analysis.listing.flowing(flows.Transpose))

    @cache
    def by_root(root: int) -> list[int]:
        if root and symmetric:
            return sorted((rank + root) % ranks for rank in by_root(0))
        return observers(analysis, race, ranks, root, stop, at_once)

    if not by_root(0):
        return None
    # An overwritten input reaches the rank that comes late. MPI may have sent the others theirs.
    to_the_root = race.gate == "collective" and race.accesses[0].mode == "read"
    return Target(race, stop, (lambda root: [root]) if to_the_root else by_root, at_once=at_once)

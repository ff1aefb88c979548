"""Controls: an ordered program with one ordering weakened, to prove that it could fail."""

from collections.abc import Iterator
from dataclasses import dataclass

from coherence.oracle import edits, loops
from coherence.oracle.analysis import Analysis, analyse
from coherence.oracle.conflicts import Conflict
from coherence.oracle.misuse import careless
from coherence.oracle.observers import observers, output
from coherence.oracle.triggers import Then
from coherence.oracle.weakening import weakened
from coherence.program import Listing, flows
from coherence.program.effects import Op


@dataclass(frozen=True)
class Control:
    listing: Listing | None  # None: the ordering cannot be weakened safely
    conflict: Conflict | None = None  # in the ordered program
    race: Conflict | None = None  # the same two steps in the control; None: any wrong data
    # Set if it ends right after the race: the conflicts that it stands for, from its own on.
    alike: loops.Group = ()


def controls(analysis: Analysis) -> list[Control]:
    found = list(each_control(analysis))
    # An ordering that only guards a free has no safe control, and so no proven power.
    return found or [Control(None, c) for c in _resting(analysis) if c.unmaps][:1]


def each_control(analysis: Analysis, overwritten: bool = True) -> Iterator[Control]:
    """The controls of conflicts whose evidence is `overwritten` come last, if at all."""
    listing = analysis.listing
    yield from map(Control, careless(listing, analysis.api))
    groups = loops.alike(listing, (each for each in _resting(analysis) if not each.unmaps))
    keyed, covered, unseen = analysis.keyed, set[int](), []
    loops.check_work(listing, sum(_length(listing, each) for each in groups if not each[0].implied))
    for group in sorted(groups, key=lambda group: group[0].implied):
        conflict, looped = group[0], loops.in_loop(listing, group)
        # An implied conflict stands in where the nearer one leaves no trace, as under a rewrite.
        if conflict.implied and conflict.first in covered:
            continue
        if control := _of_heads(keyed, group) if looped else _control(keyed, conflict):
            covered.update(each.first for each in group)
            yield control
        elif overwritten and not looped and not conflict.implied:
            unseen.append(group)
    # These add proof where they can. One that cannot be made is no reason to doubt the others.
    heads = (_of_heads(keyed, group) for group in unseen)
    yield from (control for control in heads if control and control.listing)


def unseen_orderings(analysis: Analysis) -> list[Conflict]:
    """The conflicts whose write changes no byte, as with a constant or a replayed graph."""
    listing = analysis.listing
    constants = any(fill.value is not None for _, fill in listing.flowing(flows.Fill))
    if not constants and len(listing.launches) < 2:
        return []
    nearest = (each for each in _resting(analysis) if not each.implied and not each.unmaps)
    groups = loops.by_lines(listing, nearest)
    return [group[0] for group in groups if not any(map(analysis.leaves_a_trace, group))]


def _length(listing: Listing, group: loops.Group) -> int:
    """The approximate number of steps in the group's control."""
    return group[0].second if loops.in_loop(listing, group) else len(listing.steps)


def _resting(analysis: Analysis) -> list[Conflict]:
    """The conflicts that rest on more than program order."""
    return [
        conflict
        for conflict in analysis.every
        if conflict.rule
        and conflict.through is not Then.PROGRAM_ORDER
        and not awaits_exchange(analysis.listing, conflict)
    ]


def awaits_exchange(listing: Listing, conflict: Conflict) -> bool:
    """A blocking collective or MPI_Sendrecv has no control: its non-blocking form is other code."""
    first = listing.steps[conflict.first]
    return first.op in (Op.COLLECTIVE, Op.SENDRECV) and not first.posts


def _of_heads(analysis: Analysis, group: loops.Group) -> Control | None:
    """A control that ends after an early conflict, so no later iteration erases the evidence."""
    listing, group = analysis.listing, analysis.telling(group)
    for position, conflict in enumerate(group[: loops.LOOP]):
        head = edits.head(listing, listing.group(conflict.second).stop)
        if found := _control(analyse(head, analysis.api), conflict, at_once=True):
            return Control(found.listing, conflict, found.race, alike=group[position:])
    return None


def _control(analysis: Analysis, conflict: Conflict, at_once: bool = False) -> Control | None:
    """None if no check could tell the two orders apart. `at_once` allows one behind the step."""
    if weak := weakened(analysis, conflict):
        at_once = at_once and bool(output(analysis.listing, conflict.first))
        seen = _observable(*weak) or (at_once and _observable(*weak, at_once=True))
        return Control(weak[0].listing, conflict, weak[1]) if seen else None
    needed = not conflict.implied and _observable(analysis, conflict)
    return Control(None, conflict) if needed else None


def _observable(analysis: Analysis, conflict: Conflict, at_once: bool = False) -> bool:
    """Whether a check could see the race. One rank is tried too: its alltoall uses most bytes."""
    sizes = (2, 1) if analysis.listing.uses_mpi else (1,)
    return any(observers(analysis, conflict, ranks, at_once=at_once) for ranks in sizes)

"""What a lost race would leave in memory, and which ranks could see that."""

from coherence.oracle.analysis import Analysis
from coherence.oracle.conflicts import Conflict
from coherence.oracle.tags import byte_slots, stored
from coherence.oracle.values import Ring, Value
from coherence.program import Listing, Span, flows


def observers(
    analysis: Analysis, race: Conflict, ranks: int, root: int = 0, stop: int | None = None
) -> list[int]:
    """The ranks that are left with a wrong value if the race's first step is held back.

    They look at the end, or else before the step `stop`.
    """
    listing = analysis.listing
    if ranks > 1 and not listing.uses_mpi:
        return list(range(ranks)) if observers(analysis, race, 1, stop=stop) else []
    stop = len(listing.steps) if stop is None else stop
    right = Ring(listing, ranks, root, range(stop))
    late = _lost(analysis, race, _held(analysis, race), ranks, root, stop)
    slots, alive = byte_slots(listing), listing.alive(stop)

    def sees(rank: int) -> bool:
        return any(
            stored(piece.value, slots) != stored(value, slots)
            for buffer in alive
            if late.pieces(rank, buffer) != right.pieces(rank, buffer)
            for start, end, value in right.pieces(rank, buffer)
            if value
            for piece in late.load(rank, Span(buffer, start, end))
            if piece.value != value
        )

    # The root is the rank that enters a collective late, so it loses no race itself.
    excluded = root if race.gate == "collective" else None
    return [rank for rank in range(ranks) if rank != excluded and sees(rank)]


def lost_values(
    analysis: Analysis, conflict: Conflict, ranks: int, root: int, rank: int, where: Span, stop: int
) -> set[Value]:
    """What `rank` could find at the start of `where`, had the second step overtaken the first.

    The steps in between have waited for the first, or else only those of its own stream have.
    """
    every, held = analysis.listing.steps, _held(analysis, conflict)
    queued = [index for index in held if every[index].queue == every[conflict.first].queue]
    rings = (_lost(analysis, conflict, each, ranks, root, stop) for each in (held, queued))
    return {value for ring in rings if (value := ring.load(rank, where)[0].value)}


def _overtaking(listing: Listing, race: Conflict) -> int:
    """The last step that runs before the held one. A launch of a graph overtakes as a whole."""
    group = listing.group(race.second)
    whole = listing.steps[race.second].in_graph and race.first not in group
    return group[-1] if whole else race.second


def _held(analysis: Analysis, race: Conflict) -> list[int]:
    every, first = analysis.listing.steps, race.first
    return [
        index
        for index in range(first, _overtaking(analysis.listing, race) + 1)
        if index == first
        or (index != race.second and analysis.follows(index, first))
        or (race.gate == "thread" and every[index].thread == every[first].thread)
    ]


def _lost(
    analysis: Analysis, race: Conflict, held: list[int], ranks: int, root: int, stop: int
) -> Ring:
    every, late = analysis.listing.steps, set(held)
    after = _overtaking(analysis.listing, race) + 1
    order = [*(index for index in range(after) if index not in late), *held, *range(after, stop)]
    # An allocation changes no byte, so a step that it overtakes loses nothing by that alone.
    order = [index for index in order if not isinstance(every[index].flow, flows.Forget)]
    # Holding a stream does not hold the call of a product, which reads its descriptor at once.
    return Ring(analysis.listing, ranks, root, order, shared=race.gate == "thread")

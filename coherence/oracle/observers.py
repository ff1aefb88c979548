"""What a lost race would leave in memory, and which ranks could see that."""

from coherence.oracle.analysis import Analysis
from coherence.oracle.conflicts import Conflict
from coherence.oracle.tags import byte_slots, stored
from coherence.oracle.values import Check, Ring, Value, right_values
from coherence.program import Listing, Span, flows
from coherence.program.effects import Op


def output(listing: Listing, index: int) -> Span | None:
    """The bytes that a step makes of its input, if a kernel behind it on its stream can check them.

    The step must be asynchronous: whatever waits for it then waits for that kernel too.
    """
    step = listing.steps[index]
    dst = step.flow.dst if isinstance(step.flow, flows.Copy) else None
    if not isinstance(dst, Span) or dst.block or not step.queue or len(listing.group(index)) > 1:
        return None
    on_its_gpu = not dst.buffer.on_host and dst.buffer.device == step.queue.device
    return dst if step.op is Op.KERNEL or (step.op is Op.COPY_ASYNC and on_its_gpu) else None


def right_output(listing: Listing, index: int, ranks: int, root: int) -> list[list[Check]]:
    """For each rank, what the step's `output` must hold right behind it."""
    dst = output(listing, index)
    assert dst
    return [
        [
            Check(Span(dst.buffer, max(span.start, dst.start), min(span.stop, dst.stop)), value)
            for span, value in checks
            if span.overlaps(dst)
        ]
        for checks in right_values(listing, ranks, root, index + 1)
    ]


def observers(
    analysis: Analysis,
    race: Conflict,
    ranks: int,
    root: int = 0,
    stop: int | None = None,
    at_once: bool = False,
) -> list[int]:
    """The ranks that are left with a wrong value if the race's first step is held back.

    They look at the end, or else before the step `stop`. With `at_once` they look at that first
    step's `output` instead, before the steps that wait behind it can overwrite it.
    """
    listing = analysis.listing
    if ranks > 1 and not listing.uses_mpi:
        return list(range(ranks)) if observers(analysis, race, 1, 0, stop, at_once) else []
    stop = race.first + 1 if at_once else len(listing.steps) if stop is None else stop
    spans = [output(listing, race.first)] if at_once else [b.whole for b in listing.alive(stop)]
    right = Ring(listing, ranks, root, range(stop))
    late = _lost(analysis, race, _held(analysis, race), ranks, root, stop)
    slots = byte_slots(listing)

    def sees(rank: int) -> bool:
        return any(
            stored(piece.value, slots) != stored(value, slots)
            for span in spans
            if span and late.pieces(rank, span.buffer) != right.pieces(rank, span.buffer)
            for start, end, value in right.load(rank, span)
            if value
            for piece in late.load(rank, Span(span.buffer, start, end))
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
    rings = [_lost(analysis, conflict, each, ranks, root, stop) for each in (held, queued)]
    if (dst := output(analysis.listing, conflict.first)) and dst.overlaps(where):
        rings.append(_lost(analysis, conflict, held, ranks, root, conflict.first + 1))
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
    """Of the held steps, only those before `stop` have run."""
    every, late = analysis.listing.steps, set(held)
    after = _overtaking(analysis.listing, race) + 1
    order = [index for index in range(after) if index not in late]
    order += (index for index in (*held, *range(after, stop)) if index < stop)
    # An allocation changes no byte, so a step that it overtakes loses nothing by that alone.
    order = [index for index in order if not isinstance(every[index].flow, flows.Forget)]
    # Holding a stream does not hold the call of a product, which reads its descriptor at once.
    return Ring(analysis.listing, ranks, root, order, shared=race.gate == "thread")

"""Expected values: what running the steps one after another would leave, as symbols."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from operator import attrgetter
from typing import Literal, NamedTuple, assert_never

from coherence.program import Buffer, Listing, Span, flows
from coherence.program.handles import WORD, Descriptor

SEPARATE_TERMS = 16  # of a sum, which the decoder can then lay at single ranks


class Origin(NamedTuple):
    """A buffer's old contents, a step's write, or what the wrong module would write there."""

    kind: Literal["fill", "step", "stale"]
    number: int  # of the buffer, or the step's index


class Term(NamedTuple):
    origin: Origin
    rank: int
    times: int = 1
    # Word n holds what the write stored at word n + moved. None: it stored one word throughout.
    moved: int | None = 0


class Value(NamedTuple):
    """The sum of the terms, word by word. Offset n holds its byte n + shift, with shift < 4."""

    terms: tuple[Term, ...]
    shift: int = 0


class Check(NamedTuple):
    span: Span
    value: Value


class Piece(NamedTuple):
    start: int
    stop: int
    value: Value | None  # None: allocated anew, and not written since


def right_values(
    listing: Listing, ranks: int, root: int = 0, stop: int | None = None
) -> list[list[Check]]:
    """For each rank, what every live buffer must hold at the end, or before the step `stop`."""
    stop = len(listing.steps) if stop is None else stop
    ring, alive = Ring(listing, ranks, root, range(stop)), listing.alive(stop)
    return [
        [
            Check(Span(buffer, start, end), value)
            for buffer in alive
            for start, end, value in ring.pieces(rank, buffer)
            if value
        ]
        for rank in range(ranks)
    ]


def collected(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Adds up like terms. A loop that sums its own sums would double them in each iteration."""
    times: Counter[tuple[Origin, int, int | None]] = Counter()
    for term in terms:
        times[term.origin, term.rank, term.moved] += term.times
    return tuple(Term(origin, rank, n % 2**32, moved) for (origin, rank, moved), n in times.items())


def _summed(terms: tuple[Term, ...]) -> Value:
    return Value(collected(terms) if len(terms) > SEPARATE_TERMS else terms)


class Ring:
    """All ranks' memory, after the steps in a given order."""

    def __init__(
        self, listing: Listing, ranks: int, root: int, order: Iterable[int], shared: bool = False
    ) -> None:
        """With `shared`, a product takes the bias that was set last, and not its own thread's."""
        self.listing, self.ranks, self.root, self.shared = listing, range(ranks), root, shared
        self.biases: dict[Descriptor, Span] = {}
        self._memory: dict[tuple[int, int], list[Piece]] = {}
        self.run(order)

    def run(self, order: Iterable[int]) -> None:
        for index in order:
            for flow in flows.parts(self.listing.steps[index].flow):
                self._apply(index, flow)

    def pieces(self, rank: int, buffer: Buffer) -> list[Piece]:
        key = rank, buffer.storage.number
        if key not in self._memory:
            moved = None if buffer.storage in self.listing.floats else 0
            fill = Value((Term(Origin("fill", key[1]), rank, 1, moved),))
            self._memory[key] = [Piece(0, buffer.size, fill)]
        return self._memory[key]

    def load(self, rank: int, span: Span) -> list[Piece]:
        return _within(self.pieces(rank, span.buffer), span.start, span.stop)

    def _apply(self, index: int, flow: flows.Part) -> None:
        match flow:
            case flows.Fill():
                dst = self.listing.span(index, flow.dst)
                origin = Origin("step", self.listing.original(index))
                for rank in self.ranks:
                    value = Value((Term(origin, rank, 1, 0 if flow.pattern == "word" else None),))
                    for piece in dst.pieces:
                        self._store(rank, piece, [Piece(piece.start, piece.stop, value)])
            case flows.Copy():
                dst, src = (self.listing.span(index, side) for side in (flow.dst, flow.src))
                for to, of in flows.segments(dst, src):
                    self._copy(to, of, flow.hop)
            case flows.Add():
                self._add(flow.dst, Origin("step", self.listing.original(index)))
            case flows.Sum():
                total = self._total(flow.src, flow.dst)
                for rank in [self.root] if flow.root_only else self.ranks:
                    self._store(rank, flow.dst, total)
            case flows.Broadcast():
                for rank, piece in product(self.ranks, flow.dst.pieces):
                    self._store(rank, piece, self.load(self.root, piece))
            case flows.Transpose():
                self._transpose(flow)
            case flows.Point():
                self.biases[flow.descriptor] = flow.bias
            case flows.Tile():
                bias = self.biases.get(flow.descriptor, flow.src) if self.shared else flow.src
                for start in range(0, flow.dst.size, bias.size):
                    self._copy(flow.dst[start : start + bias.size], bias)
            case flows.Forget():
                for rank in self.ranks:
                    self._store(rank, flow.span, [Piece(0, flow.span.size, None)])
            case _:
                assert_never(flow)

    def _store(self, rank: int, span: Span, new: Sequence[Piece]) -> None:
        if len(new) == 1 and span.size == span.buffer.size:
            self._memory[rank, span.buffer.storage.number] = list(new)
            return
        old = self.pieces(rank, span.buffer)
        # With a neighbour on each side, which may hold the same value.
        low = max(bisect_left(old, span.start, key=_START) - 1, 0)
        high = bisect_right(old, span.stop, key=_START)
        near, joined = old[low:high], list[Piece]()
        for piece in (
            *_within(near, 0, span.start),
            *new,
            *_within(near, span.stop, near[-1].stop),
        ):
            if joined and joined[-1].value == piece.value:
                piece = piece._replace(start=joined.pop().start)
            joined.append(piece)
        old[low:high] = joined

    def _copy(self, dst: Span, src: Span, hop: int = 0) -> None:
        sent = [_moved(self.load(rank, src), dst.start - src.start) for rank in self.ranks]
        for rank in self.ranks:
            self._store(rank, dst, sent[(rank - hop) % len(sent)])

    def _total(self, src: Span, dst: Span) -> list[Piece]:
        parts = [self.load(rank, src) for rank in self.ranks]
        cuts = sorted({src.stop, *(piece.start for part in parts for piece in part)})
        sums = []
        for start, stop in pairwise(cuts):
            values = [_within(part, start, stop)[0].value for part in parts]
            terms = tuple(term for value in values if value for term in value.terms)
            sums.append(Piece(start, stop, _summed(terms) if all(values) else None))
        return _moved(sums, dst.start - src.start)

    def _add(self, dst: Span, origin: Origin) -> None:
        for rank in self.ranks:
            amount = Term(origin, rank, flows.ADDERS, None)
            sums = [
                Piece(start, stop, value and _summed((*value.terms, amount)))
                for start, stop, value in self.load(rank, dst)
            ]
            self._store(rank, dst, sums)

    def _transpose(self, flow: flows.Transpose) -> None:
        for giver, taker in product(self.ranks, self.ranks):
            source, target, size = flow.move(giver, taker, len(self.ranks))
            if size:
                dst, src = flow.dst[target : target + size], flow.src[source : source + size]
                self._store(taker, dst, _moved(self.load(giver, src), dst.start - src.start))


_START = attrgetter("start")


def _moved(pieces: list[Piece], by: int) -> list[Piece]:
    def moved(value: Value) -> Value:
        words, shift = divmod(value.shift - by, WORD)
        terms = (t if t.moved is None else t._replace(moved=t.moved + words) for t in value.terms)
        return Value(tuple(terms), shift)

    if not by:
        return pieces
    return [Piece(start + by, stop + by, value and moved(value)) for start, stop, value in pieces]


def _within(pieces: list[Piece], start: int, stop: int) -> list[Piece]:
    if start >= stop:
        return []
    if len(pieces) == 1 and pieces[0][:2] == (start, stop):
        return list(pieces)
    low = max(bisect_right(pieces, start, key=_START) - 1, 0)
    return [
        Piece(max(piece.start, start), min(piece.stop, stop), piece.value)
        for piece in pieces[low : bisect_left(pieces, stop, key=_START)]
    ]

"""The GPU's steps that `--fuzz-steps all` adds to the basic ones."""

from collections.abc import Sequence

from coherence.fuzz.drawing import STREAMS, Dice, Drawing, Kinds, pageable
from coherence.program import Event, Span, Stream
from coherence.program.handles import WORD, Graph


class GpuDrawing(Drawing):
    """It leaves the rules that span a whole program to the builder, which may raise CaseError."""

    def __init__(self, dice: Dice, exclude: Sequence[str], mpi: bool, rare: bool) -> None:
        self.keep = mpi or dice.chance(0.4)  # an MPI may remember pages that a pool gives back
        self.ragged = dice.chance(0.2)
        self.graphs: list[Graph] = []
        super().__init__(dice, exclude, mpi, rare)
        self.words = not self.ragged and not self.quarter % WORD

    def _kinds(self) -> Kinds:
        pooled = any(each.buffer.memory == "pool" for each in self.buffers)
        return super()._kinds() | {
            self._free: 20 if pooled else 3,
            self._reuse: 40 if self.freed else 0,
            self._chosen_memset: 2,
            self._memset_2d: 1,
            self._memcpy_2d: 2.5,
            self._stencil: 1.5,
            self._host_function: 4,
            self._atomics: 2 if self.words else 0,
            self._running_kernel: 2.5,
            self._graph: 2.5,
            self._replay: 20 if self.graphs else 0,
        }

    # Handles and ranges

    def _allocated(self, memory: str, device: int) -> Span:
        return self.p.alloc(memory, 4 * self.quarter, device, keep=self.keep or memory != "pool")

    def _new_stream(self) -> Stream:
        kind = self.dice.weighted(STREAMS)
        fresh = kind in ("blocking", "nonblocking") and self.dice.chance(0.15)
        return self.p.stream(kind, self.dice.pick(self.devices), fresh=fresh)

    def _event(self, stream: Stream) -> Event:
        p, dice = self.p, self.dice
        if (own := [each for each in self.events if each.device == stream.device]) and dice.chance(
            0.5
        ):
            return p.record(stream, event=dice.pick(own))
        if dice.chance(0.6):
            return super()._event(stream)
        # A first record, perhaps of no work at all, which the second must replace.
        again = dice.chance(0.5)
        first = dice.pick([s for s in (stream, *self.streams) if s.device == stream.device])
        self.events.append(p.record(first if again else stream, fresh=dice.chance(0.6)))
        return p.record(stream, event=self.events[-1]) if again else self.events[-1]

    def _spans(self) -> list[Span]:
        spans = super()._spans()
        if not self.ragged or spans[0].size < 2 * WORD:
            return spans
        cut = self.dice.pick(range(2 * WORD - 1))
        return [span[self.dice.pick(range(cut + 1)) :][: span.size - cut] for span in spans]

    def _strided(self, *spans: Span) -> list[Span]:
        """Of one size, and at least one is strided; as they are, if they are too short."""
        dice, unit, count = self.dice, WORD if self.words else 1, self.dice.pick((2, 2, 3, 4))
        stride = spans[0].size // unit // count * unit
        if stride < 2 * unit:
            return list(spans)
        block = dice.pick((unit, stride // unit // 2 * unit, stride - unit))
        dense = dice.pick(range(2 * len(spans))) if spans[1:] else None
        starts = [dice.pick((0, stride - block)) for _ in spans]
        return [
            span[: count * block]
            if n == dense
            else span[at : count * stride].strided(block, stride)
            for n, (span, at) in enumerate(zip(spans, starts, strict=True))
        ]

    # Steps

    def _chosen_memset(self, dst: Span, src: Span) -> bool:
        return self._memset(dst, src, self.dice.pick((0, 0, 0xFF, 0xFF, 0x80)))

    def _memset_2d(self, dst: Span, src: Span) -> bool:
        return self._memset(self._strided(dst)[0], src, self.dice.pick((None, None, 0)))

    def _memcpy_2d(self, dst: Span, src: Span) -> bool:
        return self._memcpy(*self._strided(dst, src))

    def _stencil(self, dst: Span, src: Span) -> bool:
        inputs = [src, *self._spans()[: self.dice.pick((1, 2))]]
        if any(map(pageable, (dst, *inputs))):
            return False
        self.p.kernel(self._stream(), dst if self.dice.chance(0.7) else None, inputs)
        return True

    def _host_function(self, dst: Span, src: Span) -> bool:
        write, read = self.dice.pick(((dst, None), (None, src), (None, src), (dst, src)))
        if write and read and write.overlaps(read):
            return False
        if not all(self._in_reach(span) for span in (write, read) if span):
            return False
        self.p.host_function(self._stream(), read, write)
        return True

    def _atomics(self, dst: Span, _: Span) -> bool:
        if pageable(dst):
            return False
        kind = self.dice.weighted({"int": 4, "float": 4, "unsafe_float": 1})
        self.p.atomic_add(self._stream(), dst, kind)
        return True

    def _running_kernel(self, span: Span, other: Span) -> bool:
        dice = self.dice
        if pageable(span) or not self._in_reach(span):
            return False
        if self.mpi:  # MPI may copy on the null stream, which must not wait for the kernel
            self.next = self._nonblocking(0)
        writes, fence, flag = dice.chance(0.5), dice.chance(0.8), dice.chance(0.85)
        with self.p.running_kernel(
            self._stream(),
            write=span if writes else None,
            read=None if writes else span,
            fence=fence,
            flag=flag,
            cached=not writes and dice.chance(0.5),
        ):
            self._beside_kernel(span, reads=writes)
            if dice.chance(0.2):
                self._on_host(other, other)
        return True

    def _beside_kernel(self, span: Span, reads: bool) -> None:
        (self.p.host_read if reads else self.p.host_write)(span)

    def _nonblocking(self, device: int) -> Stream:
        own = [s for s in self.streams if (s.kind, s.device) == ("nonblocking", device)]
        return self.dice.pick(own) if own else self.p.stream("nonblocking", device)

    # Graphs

    def _graph(self, *_: Span) -> bool:
        every, waiting = self.buffers, self.next
        if not (fixed := [b for b in every if not pageable(b) and not b.buffer.reuses]):
            return False
        self.buffers, origin = fixed, self.p.stream("nonblocking", self.dice.pick(self.devices))
        with self.p.capture(origin) as graph:
            for part in self.dice.pick(("n", "nn", "nn", "nnn", "f", "nf", "fn", "nfn")):
                (self._fork if part == "f" else self._node)(origin)
        self.buffers, self.next = every, waiting
        self.graphs.append(graph)
        return self._launch(graph)

    def _fork(self, origin: Stream) -> None:
        p, side = self.p, self.p.stream("nonblocking", origin.device)
        p.wait_event(side, p.record(origin))
        for stream in self.dice.pick(([side], [side, origin], [origin, side])):
            self._node(stream)
        p.wait_event(origin, p.record(side))

    def _node(self, stream: Stream) -> None:
        kinds = self._kinds()
        nodes = (
            *(self._memset, self._chosen_memset, self._memset_2d, self._memcpy, self._memcpy_2d),
            *(self._fill, self._kernel_read, self._kernel_copy, self._stencil, self._atomics),
            self._host_function,
        )
        self.next = stream
        while not self.dice.weighted({node: kinds[node] for node in nodes})(*self._spans()):
            pass

    def _replay(self, *_: Span) -> bool:
        return self._launch(self.dice.pick(self.graphs))

    def _launch(self, graph: Graph) -> bool:
        self.p.launch_graph(graph, self._stream(graph.device))
        return True

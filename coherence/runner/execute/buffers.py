"""A program's buffers: where they are, and filling them with each trial's tags."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from functools import partial

from coherence.gpu import Block, Call, Queue, Scalar, host
from coherence.oracle import Origin, Tags, Term, Value, right_values
from coherence.oracle.observers import right_output
from coherence.program import Buffer, Listing, Span
from coherence.runner.execute.trial_tags import TrialTags
from coherence.runner.rank.context import RankContext

Binding = tuple[Iterable[Buffer], Callable[[], Call]]  # with the buffers whose addresses it uses


class Buffers:
    def __init__(
        self,
        context: RankContext,
        listing: Listing,
        owner: ExitStack,
        rank: int,
        ranks: int,
        trial: int,
        stops: Collection[int],
        checked_at_once: Iterable[int] = (),
    ) -> None:
        self.context, self.gpu, self.listing, self.rank = context, context.gpu, listing, rank
        roots = range(ranks if listing.has_root else 1)
        # By the step before which a trial ends, and by root.
        self.expected = {
            stop: [right_values(listing, ranks, root, stop)[rank] for root in roots]
            for stop in stops
        }
        # By the step whose output is checked right behind it, and by root.
        self.outputs = {
            index: [right_output(listing, index, ranks, root)[rank] for root in roots]
            for index in checked_at_once
        }
        tags = Tags(listing, ranks)
        values = [Value((Term(origin, rank),)) for origin in tags.origins]
        for each in (*self.expected.values(), *self.outputs.values()):
            values += (check.value for checks in each for check in checks)
        self.tags = TrialTags(tags, values, trial)
        self.blocks: dict[Buffer, Block] = {}
        for device in {buffer.device for buffer in listing.buffers if not buffer.keep}:
            context.allocations.drop("pool")  # they would hold the pool's pages
            self.gpu.keep_pool(device, False)
            owner.callback(self.gpu.keep_pool, device, True)
        self.reused = True  # whether each reuse of this trial got its address
        # A buffer that the program frees is allocated anew for each trial. These are its heirs.
        self._fresh: dict[Buffer, list[Buffer]] = {freed.storage: [] for freed in listing.freed}
        self._users: dict[Buffer, list[Callable[[], None]]] = defaultdict(list)
        for buffer in listing.all_buffers:
            if buffer.storage in self._fresh:
                self._fresh[buffer.storage].append(buffer)
            elif not listing.peer_access:  # HIP leaves older allocations open to the other GPU
                self.blocks[buffer] = self.gpu.alloc(buffer.memory, buffer.size, buffer.device)
                owner.callback(self.gpu.release, self.blocks[buffer])
            else:
                shape = buffer.memory, buffer.size, buffer.device
                self.blocks[buffer] = context.allocations.take(owner, *shape, listing.uses_mpi)
        self.left_over = {
            stop: [buffer for buffer in listing.alive(stop) if buffer.storage in self._fresh]
            for stop in stops
        }
        self._refills = {stop: self._bind_refills(stop) for stop in stops}

    # Addresses

    def address(self, span: Span) -> int:
        return self.blocks[span.buffer].address + span.start

    def mapped(self, span: Span) -> int:
        return self.blocks[span.buffer].mapped + span.start

    def bound(self, bindings: Iterable[Binding]) -> list[Call]:
        """A list that stays current: a call is bound again as soon as one of its buffers moves."""
        calls: list[Call] = []

        def rebind(position: int, bind: Callable[[], Call]) -> None:
            calls[position] = bind()

        for position, (buffers, bind) in enumerate(bindings):
            moving = [buffer for buffer in buffers if buffer.storage in self._fresh]
            calls.append(_not_allocated if moving else bind())
            again = partial(rebind, position, bind)
            for buffer in moving:
                self._users[buffer].append(again)
        return calls

    def reuse(self, buffer: Buffer, queue: Queue | None) -> None:
        assert buffer.reuses
        old = self.blocks[buffer.reuses]
        block = self.gpu.alloc(buffer.memory, buffer.size, buffer.device, queue, old.pages)
        self.reused &= block.address == old.address
        self._move({buffer: block})

    def _allocate_anew(self) -> None:
        """A trial counts only if each reuse gets the old address, so steps are bound to that."""
        blocks: dict[Buffer, Block] = {}
        for first, heirs in self._fresh.items():
            blocks |= dict.fromkeys(heirs, self.gpu.alloc(first.memory, first.size, first.device))
        self._move(blocks)

    def _move(self, blocks: dict[Buffer, Block]) -> None:
        moved = [buffer for buffer, block in blocks.items() if self.blocks.get(buffer) != block]
        self.blocks |= blocks
        for rebind in dict.fromkeys(user for buffer in moved for user in self._users[buffer]):
            rebind()

    # Writing

    def tag(self, origin: Origin) -> Scalar:
        return self.tags.cell(Value((Term(origin, self.rank),)))

    def pattern(self, origin: Origin) -> tuple[Scalar, int]:
        """The first word that the write stores, and the difference from one word to the next."""
        return self.tag(origin), self.tags.tags.slope(Value((Term(origin, self.rank),)))

    def kernel_fill(self, span: Span, queue: Queue, origin: Origin) -> Call:
        where = self.blocks[span.buffer].mapped, span.start, span.stop
        return self.gpu.kernel("fill", queue, span.size, *where, *self.pattern(origin))

    def host_fill(self, span: Span, origin: Origin) -> Call:
        where = self.blocks[span.buffer].address, span.start, span.stop
        return host.filler(*where, *self.pattern(origin))

    def _bind_refills(self, stop: int) -> list[Call]:
        def refill(buffer: Buffer) -> Call:
            origin = Origin("fill", buffer.number)
            if buffer.on_host:
                return self.host_fill(buffer.whole, origin)
            return self.kernel_fill(buffer.whole, self.context.streams.null(buffer.device), origin)

        buffers = [buffer for buffer in self.listing.buffers if not buffer.reuses]
        buffers += self.listing.ends_before(stop)
        buffers.sort(key=lambda buffer: buffer.on_host)  # the GPU fills while the CPU does
        refills = self.bound(([buffer], partial(refill, buffer)) for buffer in buffers)
        if devices := sorted({buffer.device for buffer in buffers if not buffer.on_host}):
            refills.append(self.context.drainer(list(map(self.context.streams.null, devices))))
        return refills

    def refill(self, stop: int) -> None:
        self.tags.advance()
        if self._fresh:
            self.reused = True
            self._allocate_anew()
        self.context.run(self._refills[stop], "refilling a buffer")


def _not_allocated() -> None:
    raise AssertionError("a call ran before its buffer was allocated")

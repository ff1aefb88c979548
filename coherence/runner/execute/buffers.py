"""A program's buffers: filled with this trial's tags before it, and checked after it."""

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from coherence.gpu import Block, Call, Cell, Queue, host
from coherence.oracle import Check, Origin, Tags, Term, Value, right_values
from coherence.program import Buffer, Listing, Span, steps
from coherence.runner.execute.trial_tags import TrialTags
from coherence.runner.rank.context import RankContext


class Mismatch(NamedTuple):
    check: Check
    trial: int
    start: int
    stop: int
    word: int  # the one that holds the first wrong byte


class Buffers:
    def __init__(
        self,
        context: RankContext,
        listing: Listing,
        owner: ExitStack,
        rank: int,
        ranks: int,
        trial: int,
    ) -> None:
        self.context, self.gpu, self.listing, self.rank = context, context.gpu, listing, rank
        roots = range(ranks if listing.has(steps.Reduce, steps.Bcast) else 1)
        self._expected = [right_values(listing, ranks, root)[rank] for root in roots]
        tags = Tags(listing, ranks)
        values = [Value((Term(origin, rank),)) for origin in tags.origins]
        self.tags = TrialTags(
            tags, values + [c.value for each in self._expected for c in each], trial
        )
        self.blocks: dict[Buffer, Block] = {}
        self.address_changes = 0
        self.in_detail = True  # finding the wrong bytes is slow, and only the first ones are told
        self.reused = True  # whether each reuse of this trial got its address
        # A buffer that the program frees is allocated anew for each trial.
        self._fresh = list(dict.fromkeys(s.buffer.storage for _, s in listing.numbered(steps.Free)))
        freed = {step.buffer for _, step in listing.numbered(steps.Free)}
        self._left_over = [b for b in listing.buffers if b.reuses and b not in freed]
        for buffer in listing.all_buffers:
            if buffer.storage not in self._fresh:
                shape = buffer.memory, buffer.size, buffer.device
                self.blocks[buffer] = context.allocations.take(
                    owner, *shape, for_mpi=listing.uses_mpi
                )
        self._prepare_refills()
        most = max(map(len, self._expected))
        self._answers = context.allocations.take(owner, "pinned", 4096 * (1 + most // 256))
        self._checkers = [self._checker(checks) for checks in self._expected]

    # Addresses

    def address(self, span: Span) -> int:
        return self.blocks[span.buffer].address + span.start

    def mapped(self, span: Span) -> int:
        return self.blocks[span.buffer].mapped + span.start

    def place(self, buffer: Buffer, queue: Queue | None = None) -> None:
        before = self.blocks.get(buffer)
        pages = self.blocks[buffer.reuses].pages if buffer.reuses else None  # as malloc would
        block = self.gpu.alloc(buffer.memory, buffer.size, buffer.device, queue, pages)
        self.blocks[buffer] = block
        self.address_changes += block != before
        if buffer.reuses and block.address != self.blocks[buffer.reuses].address:
            self.reused = False

    def following(self, bind: Callable[[], Call]) -> Call:
        """Binds now; or, where addresses can change, again whenever one has."""
        if not self._fresh:
            return bind()
        bound: dict[int, Call] = {}

        def rebinding() -> Any:
            if self.address_changes not in bound:
                bound.clear()
                bound[self.address_changes] = bind()
            return bound[self.address_changes]()

        return rebinding

    # Writing

    def tag(self, origin: Origin) -> Cell:
        return self.tags.cell(Value((Term(origin, self.rank),)))

    def kernel_fill(self, span: Span, queue: Queue, origin: Origin) -> Call:
        where = self.blocks[span.buffer].mapped, span.start, span.stop
        return self.gpu.kernel("fill", queue, span.size, *where, self.tag(origin))

    def host_fill(self, span: Span, origin: Origin) -> Call:
        word, address = _word(self.tag(origin)), self.address(span)
        if (span.start | span.stop) % 4 == 0:
            return host.filler(address, span.size, word)
        target = host.view(address, span.size)
        return lambda: np.copyto(target, host.pattern(word.value, span.start, span.stop))

    def _prepare_refills(self) -> None:
        def refill(buffer: Buffer) -> Call:
            origin = Origin("fill", buffer.number)
            if buffer.on_host:
                return self.host_fill(buffer.whole, origin)
            return self.kernel_fill(buffer.whole, self.context.streams.null(buffer.device), origin)

        buffers = [buffer for buffer in self.listing.all_buffers if not buffer.reuses]
        buffers.sort(key=lambda buffer: buffer.on_host)  # the GPU fills while the CPU does
        self._refills = [self.following(partial(refill, buffer)) for buffer in buffers]
        devices = sorted({buffer.device for buffer in buffers if not buffer.on_host})
        nulls = [self.context.streams.null(device) for device in devices]
        self._refills += [self.context.drainer(nulls)] if nulls else []

    def refill(self) -> None:
        self.tags.advance()
        self.reused = True
        for buffer in self._fresh:
            self.place(buffer)
        self.context.run(self._refills, "refilling a buffer")

    def release(self) -> None:
        for buffer in self._left_over:
            self.gpu.release(self.blocks[buffer])

    # Checking

    def mismatches(self) -> list[Mismatch]:
        return self._checkers[self.tags.root % len(self._checkers)]()

    def checks_can_fail(self) -> bool:
        """After a right trial: does every check reject the data, once it expects other data?"""
        checks = self._expected[self.tags.root % len(self._expected)]
        np.invert(self.tags.now, out=self.tags.now)
        return 0 < len(checks) == len(self.mismatches())

    def _checker(self, checks: list[Check]) -> Callable[[], list[Mismatch]]:
        looks = [self.following(partial(self._on_cpu, c)) for c in checks if c.span.buffer.on_host]

        def by_cpu() -> list[Mismatch]:
            return [*filter(None, map(call, looks))]

        by_gpu = [check for check in checks if not check.span.buffer.on_host]
        if not by_gpu:
            return by_cpu
        launches = [self.following(partial(self._on_gpu, c, n)) for n, c in enumerate(by_gpu)]
        devices = sorted({check.span.buffer.device for check in by_gpu})
        syncs = [self.gpu.bind("DeviceSynchronize", device=device) for device in devices]
        answers = host.view(self._answers.address, self._answers.size).data.cast("I")
        slots = [(4 * n, check) for n, check in enumerate(by_gpu)]
        context, tags = self.context, self.tags
        for at, _ in slots:
            answers[at] = 0

        def mismatches() -> list[Mismatch]:
            serial = context.next_serial()
            context.run(launches, "launching a check")
            wrong = by_cpu()
            context.run(syncs, "waiting for a check")
            for at, check in slots:
                while answers[at] != serial:
                    context.gpu.idle(context.streams.null(check.span.buffer.device))
                if answers[at + 2]:
                    wrong.append(Mismatch(check, tags.trial, *answers[at + 1 : at + 4]))
            return wrong

        return mismatches

    def _on_gpu(self, check: Check, slot: int) -> Call:
        span, null = check.span, self.context.streams.null(check.span.buffer.device)
        where = self.blocks[span.buffer].mapped, span.start, span.stop
        answer = self._answers.mapped + 16 * slot, self.context.serial
        return self.gpu.kernel(
            "check", null, span.size, *where, self.tags.cell(check.value), *answer
        )

    def _on_cpu(self, check: Check) -> Callable[[], Mismatch | None]:
        span, word = check.span, _word(self.tags.cell(check.value))
        address = self.address(span)
        data = host.view(address, span.size)

        def look_closely() -> Mismatch | None:
            found = host.mismatch(data, span.start, word.value)
            return found and Mismatch(check, self.tags.trial, *found)

        if (span.start | span.stop) % 4:
            return look_closely
        head, uneven = ctypes.c_uint32.from_address(address), host.unevenness(address, span.size)
        somewhere = Mismatch(check, 0, span.start, span.stop, 0)

        def look() -> Mismatch | None:
            if head.value == word.value and not uneven():
                return None
            return look_closely() if self.in_detail else somewhere

        return look


def _word(cell: Cell) -> ctypes.c_uint32:
    return ctypes.c_uint32.from_address(cell.ctypes.data)

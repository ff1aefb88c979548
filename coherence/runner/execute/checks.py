"""Checking a program's buffers after a trial: host memory by the CPU, the rest by a kernel."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from coherence.gpu import Call, Scalar, host
from coherence.oracle import Check
from coherence.runner.execute.buffers import Buffers


class Mismatch(NamedTuple):
    check: Check
    trial: int
    start: int
    stop: int
    word: int  # the one that holds the first wrong byte


class Checks:
    def __init__(self, data: Buffers, owner: ExitStack) -> None:
        self.data, self.context, self.gpu, self.tags = data, data.context, data.gpu, data.tags
        self.in_detail = True  # finding the wrong bytes is slow, and only the first ones are told
        most = max(len(checks) for each in data.expected.values() for checks in each)
        self._answers = self.context.allocations.take(owner, "pinned", 4096 * (1 + most // 256))
        self._checkers = {
            stop: [self._checker(checks) for checks in each] for stop, each in data.expected.items()
        }

    def mismatches(self, stop: int) -> list[Mismatch]:
        checkers = self._checkers[stop]
        return checkers[self.tags.root % len(checkers)]()

    def can_fail(self, stop: int) -> bool:
        """After a right trial, whether every check fails once it is made to expect other data."""
        expected = self.data.expected[stop]
        self.tags.now += np.uint32(0x80808080)  # another value in each byte
        return 0 < len(expected[self.tags.root % len(expected)]) == len(self.mismatches(stop))

    def _checker(self, checks: list[Check]) -> Callable[[], list[Mismatch]]:
        on_host = [check for check in checks if check.span.buffer.on_host]
        looks = self.data.bound(([c.span.buffer], partial(self._on_cpu, c)) for c in on_host)

        def by_cpu() -> list[Mismatch]:
            return [*filter(None, map(call, looks))]

        by_gpu = [check for check in checks if not check.span.buffer.on_host]
        if not by_gpu:
            return by_cpu
        launches = self.data.bound(
            ([c.span.buffer], partial(self._on_gpu, c, n)) for n, c in enumerate(by_gpu)
        )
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
        where = self.data.blocks[span.buffer].mapped, span.start, span.stop
        answer = self._answers.mapped + 16 * slot, self.context.serial
        return self.gpu.kernel("check", null, span.size, *where, *self._right(check), *answer)

    def _right(self, check: Check) -> tuple[Scalar, int, int]:
        """The expected first word, slope and shift."""
        return self.tags.cell(check.value), self.tags.tags.slope(check.value), check.value.shift

    def _on_cpu(self, check: Check) -> Callable[[], Mismatch | None]:
        span, (word, slope, shift) = check.span, self._right(check)
        where = self.data.blocks[span.buffer].address, span.start, span.stop
        differs = host.differs(*where, word, slope, shift)
        data = host.view(self.data.address(span), span.size)
        somewhere = Mismatch(check, 0, span.start, span.stop, 0)

        def look() -> Mismatch | None:
            if not differs():
                return None
            found = self.in_detail and host.mismatch(data, span.start, int(word), slope, shift)
            return Mismatch(check, self.tags.trial, *found) if found else somewhere

        return look

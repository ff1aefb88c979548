"""Checking a program's buffers after a trial: host memory by the CPU, the rest by a kernel."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from coherence.gpu import Call, Queue, Scalar, host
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
        self._slots, more = (
            max((len(checks) for each in table.values() for checks in each), default=0)
            for table in (data.expected, data.outputs)
        )
        size = 4096 * (1 + (self._slots + more) // 256)
        self._answers = self.context.allocations.take(owner, "pinned", size)
        self._words = host.view(self._answers.address, size).data.cast("I")
        self._launched: Callable[[], list[Mismatch]] | None = None  # by `check_output`
        self._checkers = {
            stop: [self._checker(checks) for checks in each] for stop, each in data.expected.items()
        }

    def mismatches(self, stop: int) -> list[Mismatch]:
        checkers = self._checkers[stop]
        wrong = checkers[self.tags.root % len(checkers)]()
        if self._launched:
            wrong, self._launched = self._launched() + wrong, None
        return wrong

    def check_output(self, index: int, queue: Queue) -> None:
        """Launches checks behind a step of this trial. `mismatches` then has their answers."""
        by_root = self.data.outputs[index]
        checks = list(enumerate(by_root[self.tags.root % len(by_root)], self._slots))
        for slot, _ in checks:
            self._words[4 * slot] = 0
        self._launched = partial(self._answered, checks, self.context.next_serial())
        self.context.run((self._on_gpu(c, slot, queue) for slot, c in checks), "launching a check")

    def _answered(self, checks: list[tuple[int, Check]], serial: int) -> list[Mismatch]:
        answers, wrong = self._words, []
        for slot, check in checks:
            while answers[at := 4 * slot] != serial:
                self.gpu.idle(self.context.streams.null(check.span.buffer.device))
            if answers[at + 2]:
                wrong.append(Mismatch(check, self.tags.trial, *answers[at + 1 : at + 4]))
        return wrong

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
        context, slots = self.context, list(enumerate(by_gpu))
        for slot, _ in slots:
            self._words[4 * slot] = 0

        def mismatches() -> list[Mismatch]:
            serial = context.next_serial()
            context.run(launches, "launching a check")
            wrong = by_cpu()
            context.run(syncs, "waiting for a check")
            return wrong + self._answered(slots, serial)

        return mismatches

    def _on_gpu(self, check: Check, slot: int, queue: Queue | None = None) -> Call:
        span, queue = check.span, queue or self.context.streams.null(check.span.buffer.device)
        where = self.data.blocks[span.buffer].mapped, span.start, span.stop
        answer = self._answers.mapped + 16 * slot, self.context.serial
        return self.gpu.kernel("check", queue, span.size, *where, *self._right(check), *answer)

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

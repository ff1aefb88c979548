"""Kernels that exchange flags with the CPU while they run. See gpu/running.cu."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from coherence.gpu import Call, Queue, host
from coherence.oracle import Origin
from coherence.program import Span
from coherence.runner.execute.buffers import Buffers
from coherence.runner.rank.context import RAN_OUT

TIME_LIMIT = 2.0  # seconds; longer than any gate
GAVE_UP = f"a running kernel reached its limit of {TIME_LIMIT:g} s before the CPU's steps were done"
GO, STATE, RAISED, APART = 0, 1, 2, 16  # words


class RunningKernels:
    def __init__(self, data: Buffers, owner: ExitStack) -> None:
        self.data, self.gpu, self.listing = data, data.gpu, data.listing
        self._slots = {start: APART * n for n, start in enumerate(self.listing.kernels)}
        size = 4096 * (1 + 4 * APART * len(self._slots) // 4096)
        self._page = data.context.allocations.take(owner, "pinned", size)
        self._bytes = host.view(self._page.address, size)
        self._flags = self._bytes.data.cast("I")

    def reset(self) -> None:
        self._bytes[:] = 0

    @property
    def gave_up(self) -> bool:
        """Whether a kernel timed out. It may have read too soon, so wrong data proves nothing."""
        return any(self._flags[slot + STATE] == RAN_OUT for slot in self._slots.values())

    def publish(self, index: int, queue: Queue, dst: Span, fence: bool) -> Call:
        where = self.data.blocks[dst.buffer].mapped, dst.start, dst.stop
        arguments = *where, *self.data.pattern(Origin("step", index)), fence, *self._holding(index)
        launch = self.gpu.kernel("publish", queue, dst.size, *arguments)
        return partial(self._launch, index, launch)

    def consume(self, index: int, queue: Queue, src: Span, *how: bool) -> Call:
        """Launches the reading kernel, and returns once it runs."""
        seen = self.listing.ends[self.listing.kernels[index][-1]].whole
        arguments = self.data.mapped(seen), self.data.mapped(src), src.size, *how
        launch = self.gpu.kernel("consume", queue, src.size, *arguments, *self._holding(index))
        poll = self.poll(index, queue)
        return lambda: self._launch(index, launch) or poll()

    def poll(self, index: int, queue: Queue, give_up: Callable[[], bool] = lambda: False) -> Call:
        flags, at = self._flags, self._slot(index) + RAISED

        def poll() -> None:
            while not flags[at] and not give_up():
                self.gpu.idle(queue)  # for its errors; its answer is under test

        return poll

    def release(self, index: int) -> Call:
        return partial(self._flags.__setitem__, self._slot(index) + GO, 1)

    def _launch(self, index: int, launch: Call) -> Any:
        """Returns the status if the launch fails. Nothing must then wait for the kernel's flag."""
        if (result := launch())[0]:
            self._flags[self._slot(index) + RAISED] = 1
            return result
        return None

    def _slot(self, index: int) -> int:
        return self._slots[self.listing.group(index).start]

    def _holding(self, index: int) -> tuple[int, int]:
        ticks = int(TIME_LIMIT * self.data.context.ticks_a_second)
        return self._page.mapped + 4 * self._slot(index), ticks

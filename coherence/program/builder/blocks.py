"""Steps that run beside others: on host threads, or while a kernel runs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

from coherence.program import steps
from coherence.program.builder.draft import Draft
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import Span, Stream
from coherence.program.mistakes import CaseError, require

BESIDE_A_KERNEL = MPI_TRANSFERS | {Op.MPI_WAIT, Op.BARRIER}


class BlockSteps(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._threads = 0

    def thread(self) -> AbstractContextManager[None]:
        """Blocks that follow one another run at the same time; the next plain step joins them."""
        return self._block("thread", self._in_thread())

    def lock(self, name: str = "mutex") -> AbstractContextManager[None]:
        """Inside a thread: the block's steps hold the lock of that name."""
        return self._block("lock", self._locked(name))

    def running_kernel(
        self,
        stream: Stream,
        *,
        write: Span | None = None,
        read: Span | None = None,
        fence: bool = True,
        flag: bool = True,
        cached: bool = False,
    ) -> AbstractContextManager[None]:
        """The block's steps, the CPU's or MPI's, run while a kernel does.

        The kernel fills `write` and sets a flag, which the CPU polls before the block. Or the CPU
        sets a flag after the block, on which the kernel reads `read`; if `cached`, for the second
        time. `fence` is a __threadfence_system between data and flag. With `flag=False`, the flag
        is not waited for.
        """
        require((write is None) != (read is None), "a running kernel needs write= or read=")
        require(read or not cached, "cached= is for a kernel that reads")
        spans = self._optional(write, Span), self._optional(read, Span)
        how = bool(fence), bool(flag or write), bool(cached)
        start = steps.StartKernel(self._own(stream, Stream), *spans, *how)
        return self._block("running_kernel", self._running(start, polled=bool(write and flag)))

    def _running(self, start: steps.StartKernel, polled: bool) -> Iterator[None]:
        def beside(step: steps.Step) -> None:
            if step.op not in BESIDE_A_KERNEL and step.verb not in ("host_read", "host_write"):
                raise CaseError.here(
                    f"{step.verb} could wait for the running kernel; in its block, use host_read, "
                    "host_write and MPI"
                )
            self._append(step)

        require(
            not self._diverted and not self._thread, "p.running_kernel() cannot be in another block"
        )
        self._add(start)
        if polled:
            self._add(steps.PollFlag(start.stream))
        with self._diverting("running_kernel", beside):
            yield
        self._add(steps.ReleaseKernel(**start.parts))

    def _in_thread(self) -> Iterator[None]:
        require(not self._thread, "threads cannot be nested")
        require(not self._diverted, "p.thread() cannot be in another block")
        self._thread = self._threads = self._threads + 1
        yield
        self._thread = 0

    def _locked(self, name: str) -> Iterator[None]:
        require(self._thread, "take a lock inside `with p.thread():`")
        require(isinstance(name, str) and name.isidentifier(), "name a lock like a variable")
        self._add(steps.Lock(name))
        yield
        self._add(steps.Unlock(name))

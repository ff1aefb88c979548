"""What a rank keeps for the whole run: kernels, flags in pinned memory, and streams."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import call

import numpy as np

from coherence.errors import NotReady
from coherence.gpu import Call, Queue, Runtime, compiler, host
from coherence.gpu.blas import Blas
from coherence.gpu.rccl import Rccl
from coherence.runner.rank.allocations import AllocationCache
from coherence.runner.rank.ranks import Ranks
from coherence.runner.rank.streams import KITS_STREAM, StreamPool

OPEN, STATE, FINISHED, MARKED, DRAINED = 0, 1, 16, 17, 32  # words of the flag page
RAN_OUT = 2
FLAGS = 1 << 13


class RankContext:
    def __init__(self, gpu: Runtime, ranks: Ranks, images: bool = False) -> None:
        """Collective. Raises NotReady if the kernels do not build or cannot delay a stream."""
        self.gpu, self.ranks, self.allocations = gpu, ranks, AllocationCache(gpu)
        ranks.together(lambda: gpu.choose(ranks.node.rank))
        self.name, self.arch, self.pci = ranks.together(gpu.identity)
        ranks.share(self.pci)
        sources = [compiler.image_source(*image) for image in compiler.IMAGES if images]
        gpu.code, *codes = self.compile([compiler.kernel_source(), *sources])
        self.images = dict(zip(compiler.IMAGES, codes, strict=False))
        self.serial = np.zeros((), np.uint32)
        self._serial, self._count = self.serial.reshape(1).data, 0
        self.streams = StreamPool(gpu, self.apart)
        ranks.together(self._allocate_flags)
        self.ticks_a_second = ranks.in_turn(self._calibrate)
        self.contention = self._contention()
        ranks.together(self._check_gate)

    def compile(self, sources: Sequence[str]) -> list[bytes]:
        """Collective. Once for each node and architecture."""
        ranks = self.ranks
        kin = ranks.node.Split(ranks.node.allgather(self.arch).index(self.arch))
        compile_here = self.gpu.binding.compile
        codes = ranks.together(lambda: None if kin.rank else compile_here(sources, self.arch))
        shared: list[bytes] = kin.bcast(codes)
        return shared

    def _allocate_flags(self) -> None:
        self._page = self.gpu.alloc("pinned", 4 * FLAGS)
        page = host.view(self._page.address, self._page.size)
        page[:] = 0
        self.flags = page.data.cast("I")
        self.drainer([self.streams.null()])()

    @cached_property
    def blas(self) -> Blas:
        return self.gpu.binding.blas(self.gpu)

    @cached_property
    def rccl(self) -> Rccl:
        """`Capabilities` connects it, before the first program that needs it."""
        return self.gpu.binding.rccl(self.gpu)

    def run(self, calls: Iterable[Call], what: str) -> None:
        for result in map(call, calls):
            if result and result[0]:
                self.gpu.check(what, result)

    # Flags

    def next_serial(self) -> int:
        self._count += 1
        self._serial[0] = self._count
        return self._count

    def flag(self, queue: Queue, slot: int) -> Call:
        return self.gpu.kernel("flag", queue, 4, self._page.mapped + 4 * slot, self.serial)

    def drainer(self, queues: Sequence[Queue]) -> Callable[[], None]:
        """Drains the GPU by both a device synchronization and flags, as either may be broken."""
        slots = list(enumerate(queues, DRAINED))
        devices = sorted({queue.device for queue in queues})
        syncs = [self.gpu.bind("DeviceSynchronize", device=device) for device in devices]
        calls = [*(self.flag(queue, slot) for slot, queue in slots), *syncs]
        flags = self.flags

        def drain() -> None:
            serial = self.next_serial()
            self.run(calls, "draining the GPU")
            for slot, queue in slots:
                if flags[slot] != serial:
                    while flags[slot] != serial:
                        self.gpu.idle(queue)
                    self.run(syncs, "draining the GPU")

        return drain

    def finisher(self, queue: Queue, give_up: Callable[[], bool]) -> Callable[[], None]:
        """Waits for one stream's work so far, with no call that could wait for another's."""
        launch = self.flag(queue, FINISHED)

        def finish() -> None:
            serial = self.next_serial()
            self.run([launch], "launching a flag")
            while self.flags[FINISHED] != serial and not give_up():
                self.gpu.idle(queue)  # for its errors; its answer is under test

        return finish

    # The gate

    def close(self, queue: Queue, seconds: float) -> None:
        self._close(queue, int(seconds * self.ticks_a_second))

    def _close(self, queue: Queue, ticks: int) -> None:
        self.arm()
        self.run([self.gpu.kernel("gate", queue, 4, self._page.mapped, ticks)], "closing the gate")

    def gate(self, queue: Queue, seconds: float) -> Call:
        """The gate kernel alone, for a graph. It holds its stream only after `arm`."""
        ticks = int(seconds * self.ticks_a_second)
        return self.gpu.kernel("gate", queue, 4, self._page.mapped, ticks)

    def mark(self, queue: Queue) -> Call:
        """A kernel for a graph, which sets a flag that `arm` clears."""
        return self.gpu.kernel("flag", queue, 4, self._page.mapped + 4 * MARKED, 1)

    def arm(self) -> None:
        self.flags[OPEN] = self.flags[STATE] = self.flags[MARKED] = 0

    def open(self) -> None:
        self.flags[OPEN] = 1

    def ran_out(self) -> bool:
        return self.flags[STATE] == RAN_OUT

    def _calibrate(self) -> float:
        """Measures the GPU's clock against the host's, since the reported rate can be wrong."""
        null = self.streams.null()
        drain = self.drainer([null])

        def seconds(ticks: int) -> float:
            times = []
            for _ in range(3):
                start = time.perf_counter()
                self._close(null, ticks)
                drain()
                times.append(time.perf_counter() - start)
            return min(times)

        self.overhead, ticks = seconds(0), 1000
        before = spent = 0.0
        # A wait for the GPU's attention is long too, but does not grow with the gate.
        while not max(0.001, self.overhead) < before < spent / 2.5:
            if ticks > 10**10 or before > 1:
                break  # `_check_gate` will say if that is wrong
            ticks *= 4
            before, spent = spent, seconds(ticks) - self.overhead
        return ticks / max(spent, 1e-6)

    def _contention(self) -> float:
        """How long a kernel waits to start while every rank of this GPU runs a gate kernel."""
        if self.ranks.sharers.size == 1:
            return 0.0
        null, times = self.streams.null(), []
        other = self.streams.assign([KITS_STREAM])[KITS_STREAM]
        finish, drain = self.finisher(other, self.ran_out), self.drainer([null, other])
        for _ in range(5):
            self.close(null, 0.02 * self.ranks.sharers.size)
            self.ranks.sharers.Barrier()
            start = time.perf_counter()
            finish()
            times.append(time.perf_counter() - start)
            self.ranks.sharers.Barrier()
            self.open()
            drain()
        return float(np.median(self.ranks.sharers.allreduce(np.array(times), op=np.maximum)))

    @property
    def _ample(self) -> float:
        return 0.05 * self.ranks.sharers.size + 50 * self.overhead

    def _check_gate(self) -> None:
        null = self.streams.null()
        for attempt in (1, 4, 16):  # a busy host can miss a gate that holds
            self.close(null, self._ample * attempt)
            serial = self.next_serial()
            self.run([self.flag(null, FINISHED)], "launching a flag")
            time.sleep(0.002 + self.overhead)
            held = self.flags[FINISHED] != serial and not self.flags[STATE]
            self.open()
            self.drainer([null])()
            if held and not self.ran_out():
                return
        raise NotReady(
            f"rank {self.ranks.world.rank} on {self.ranks.host}: the gate kernel does not hold "
            "its stream until the host opens it, so no race could be forced.",
            fix="Unset whatever serializes launches (AMD_SERIALIZE_KERNEL, HIP_LAUNCH_BLOCKING), "
            "and run without a profiler.",
        )

    def apart(self, a: Queue, b: Queue) -> bool:
        """Whether `b` runs while `a` is held. Streams on one hardware queue would hide a race."""
        drain, finish = self.drainer([a, b]), self.finisher(b, self.ran_out)
        drain()
        self.close(a, self._ample)
        finish()
        passed = not self.ran_out()
        self.open()
        drain()
        return passed

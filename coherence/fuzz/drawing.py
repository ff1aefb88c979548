"""One random program: accesses to a few small buffers, with likely waits between them."""

from collections.abc import Callable

from coherence.fuzz.draft import pageable
from coherence.fuzz.gpu_steps import GpuSteps
from coherence.fuzz.mpi_steps import MpiSteps
from coherence.program import Listing, Span, Stream
from coherence.program.handles import Graph


class Drawing(GpuSteps, MpiSteps):
    """It leaves the rules that span a whole program to the builder, which may raise CaseError."""

    def program(self, accesses: int, care: float) -> Listing:
        """`care` is the chance of a wait after each access."""
        for left in reversed(range(accesses)):
            while not self._access():
                pass
            if left and self.dice.chance(care):
                self._wait()
        while self.requests:
            self._complete(self.requests[0])
        return self.p.build()

    def _access(self) -> bool:
        """Tries to add a step."""
        self.buffers = self.buffers or [self._reused()]
        return self.dice.weighted(self._kinds())(*self._spans())

    def _kinds(self) -> dict[Callable[[Span, Span], bool], float]:
        """The ways to add a step, with their weights."""
        pooled = any(each.buffer.memory == "pool" for each in self.buffers)
        return {
            self._memset: 3,
            self._memcpy: 6,
            self._fill: 3,
            self._kernel_read: 1.5,
            self._kernel_copy: 2,
            self._on_host: 4,
            self._free: 20 if pooled else 3,
            self._reuse: 40 if self.freed else 0,
            self._message: 10 if self.mpi else 0,
            self._collective: 10 if self.mpi else 0,
            self._chosen_memset: 2,
            self._memset_2d: 1,
            self._memcpy_2d: 2.5,
            self._peer_copy: 12 if self.devices[1:] else 0,
            self._stencil: 1.5,
            self._host_function: 4,
            self._atomics: 2 if self.words else 0,
            self._running_kernel: 2.5,
            self._graph: 2.5,
            self._replay: 20 if self.graphs else 0,
            self._rccl: 20 if self.rccl else 0,
            self._halo: 3 if self.mpi else 0,
            self._in_order: 3 if self.mpi else 0,
            self._one_sided: 8 if self.mpi else 0,
            self._persistent: 4 if self.mpi else 0,
            self._restart: 40 if set(self.persistent) - set(self.requests) else 0,
            self._sum: 7 if self.mpi and self.words else 0,
        }

    def _wait(self) -> None:
        """Waits mostly for the latest work, but now and then for the wrong thing."""
        p, dice = self.p, self.dice
        if self.mpi and dice.chance(0.1):
            p.barrier()  # which orders nothing
            return
        if self.requests and dice.chance(0.8):
            self._complete(dice.pick(self.requests))
            return
        stream = self.last
        if dice.chance(0.2):
            stream = dice.pick([*self.streams, p.stream("null", stream.device)])
        ways = {"stream": 4, "device": 1, "event": 3, "other stream": 4}
        way = dice.weighted(ways | {"destroy": 2 if stream.number else 0})
        wait = dice.pick((p.sync, p.sync, p.poll))
        if way == "stream":
            wait(stream)
        elif way == "device":
            p.sync_device(stream.device)
        elif way == "event":
            wait(self._event(stream))
        elif way == "destroy":
            self._destroy(stream)
        else:
            waiter = dice.pick([other for other in self.streams if other != stream] or [stream])
            self._wait_event(waiter, self._event(stream))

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

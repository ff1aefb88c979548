"""Whether this machine can run a program. All ranks agree on each answer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from coherence.errors import NotReady
from coherence.gpu import Block, GpuError, compiler
from coherence.gpu.blas import Product
from coherence.gpu.runtime import IPC_CLOSE
from coherence.oracle import Analysis
from coherence.program import Buffer, Event, Listing, flows
from coherence.program.effects import COPIES, MEMSETS, MPI_TRANSFERS, Op
from coherence.program.memory import DEVICE_MEMORY
from coherence.program.steps import Step
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.dangers import Dangers
from coherence.runner.rank.ranks import first_of
from coherence.site import mpi

Need = tuple[Any, ...]  # a method of `Capabilities`, and its arguments
DEVICE_MPI = ("auto", "none", "p2p", "all")


class Capabilities:
    """Every method is collective. A probe returns what is missing, or None."""

    def __init__(
        self,
        context: RankContext,
        device_mpi: str = "auto",
        dangerous: bool = False,
        prefix: str = "--",
    ) -> None:
        """`prefix` begins the flags that the messages name."""
        self.context, self.gpu, self.ranks = context, context.gpu, context.ranks
        self.device_mpi, self.dangerous, self.prefix = device_mpi, dangerous, prefix
        if device_mpi == "auto":
            aware = self.gpu.binding.simulated or mpi.gpu_aware(self.gpu.api)
            self.device_mpi = "all" if aware else "none"
        self._dangers: Dangers = self.ranks.world.bcast(Dangers.here(self.gpu))
        self._known: dict[Need, str | None] = {}

    def missing(self, analysis: Analysis) -> str | None:
        lacks = map(self._lacks, _needs(analysis.listing))
        return self.danger(analysis) or next(filter(None, lacks), None)

    def danger(self, analysis: Analysis) -> str | None:
        why = None if self.dangerous else self._dangers.of(analysis)
        return why and f"{why}; it needs {self.prefix}dangerous"

    def capabilities(self) -> dict[str, bool]:
        return {name: not self._lacks(need) for name, need in REQUIREMENTS.items()}

    def why_unmet(self, requirement: str) -> str | None:
        return self._lacks(REQUIREMENTS[requirement])

    def require(self, names: Sequence[str]) -> None:
        unmet = [f"{name}: {why}" for name in names if (why := self.why_unmet(name))]
        if unmet:
            raise NotReady("\n  ".join([f"{self.prefix}require is not met.", *unmet]))

    def _lacks(self, need: Need) -> str | None:
        if need not in self._known:
            probe: Callable[..., str | None] = need[0]
            with ExitStack() as self._owner:
                try:
                    why = probe(self, *need[1:])
                except GpuError as error:
                    why = str(error)
            self._known[need] = first_of(self.ranks.world, why)
        return self._known[need]

    def _block(self, memory: str, for_mpi: bool = False) -> Block:
        block = self.context.allocations.take(self._owner, memory, 64, for_mpi=for_mpi)
        self.context.drainer([self.context.streams.null()])()
        return block

    def gpus(self, count: int) -> str | None:
        if self.gpu.count < count:
            return f"it needs {count} GPUs in a rank, and a rank sees {self.gpu.count}"
        return None

    def memory(self, memory: str) -> None:
        self._block(memory)

    def host_access(self, memory: str) -> str | None:
        readable = self.gpu.host_can_access(self._block(memory))
        return None if readable else f"the CPU cannot read {memory} memory here"

    def pageable_in_kernels(self) -> str | None:
        able = self.gpu.binding.has("PageableMemoryAccess", self.gpu.home)
        return None if able else "kernels cannot reach pageable memory here"

    def pageable_in_memsets(self) -> str | None:
        null = self.context.streams.null()
        memset = self.gpu.memset(self._block("pageable").address, 0, 64, null, waits=True)
        self.gpu.check("a memset of pageable memory", memset())
        self.context.drainer([null])()
        return None

    def release(self, release: str) -> None:
        self.gpu.call("EventDestroy", self.gpu.event(release))

    def peer(self, device: int, peer: int, memory: str, access: bool = True) -> str | None:
        if memory == "pool":
            return "the kit does not open a pool to another GPU"
        if access:  # both ways, or the way back would depend on the tests before
            self.gpu.connect(device, peer)
            self.gpu.connect(peer, device)
        return None

    def blas(self) -> None:
        """Also skips the test on a GPU for which the library has no such product."""
        blas, owner = self.context.blas, self._owner
        descriptor, product = blas.descriptor(owner), Product(self._block("device").mapped, 4, 4, 1)
        blas.set_bias(descriptor, self._block("pinned").mapped)()
        blas.matmul(owner, blas.handle(owner, 0), descriptor, self.context.streams.null(), product)

    def mpi_messages(self) -> str | None:
        if self.device_mpi == "none":
            flag = f"{self.prefix}device-mpi"
            return f"this MPI does not say that it takes device pointers (see {flag})"
        return None

    def managed_in_mpi(self) -> str | None:
        if mpi.is_cray() and mpi.cray_switch_on() and not mpi.cray_switch_on(mpi.CRAY_MANAGED):
            return f"Cray MPICH takes managed memory only with {mpi.CRAY_MANAGED}=1"
        return None

    def mpi_collectives(self) -> str | None:
        if self.device_mpi == "p2p":
            flag = f"{self.prefix}device-mpi p2p"
            return f"this MPI takes device pointers in sends and receives alone ({flag})"
        return None

    def posted_collectives(self, memory: str) -> str | None:
        """Open MPI 5.0 runs them on the CPU, whatever the pointer, and segfaults."""
        if mpi.version().startswith("Open MPI") and self.host_access(memory):
            return f"Open MPI cannot take {memory} memory in a non-blocking collective here"
        return None

    def message_from_host(self, memory: str) -> str | None:
        """Within one process, Open MPI 5.0 copies such a message by the CPU, and segfaults."""
        if self.ranks.group.size == 1 and self.host_access(memory):
            return f"a message from host to {memory} memory needs a second rank here"
        return None

    def own_block_from_host(self, memory: str) -> str | None:
        """Open MPI's MPI_Alltoallv sends a rank's own block as such a message."""
        if mpi.version().startswith("Open MPI") and self.host_access(memory):
            return f"Open MPI cannot do an MPI_Alltoallv from host to {memory} memory here"
        return None

    def window(self, memory: str) -> str | None:
        MPI, block = self.ranks.MPI, self._block(memory, for_mpi=True)
        try:
            exposed = MPI.buffer.fromaddress(block.address, block.size)
            MPI.Win.Create(exposed, comm=self.ranks.group).Free()
        except MPI.Exception as error:
            return f"this MPI cannot make a window of {memory} memory ({error})"
        return None

    def blocks(self, size: int, layout: str) -> str | None:
        enough = size // 4 >= self.ranks.group.size
        return None if enough else f"{size} bytes do not give each rank a word of an {layout}"

    def graphs(self) -> None:
        self.gpu.function("GraphInstantiateWithFlags")

    def host_functions(self) -> None:
        with self.gpu.releasing_gil():
            self.gpu.function("LaunchHostFunc")

    def running_kernels(self) -> str | None:
        try:
            (self.gpu.running_code,) = self.context.compile([compiler.running_source()])
        except NotReady as refusal:
            return " ".join(str(refusal).split())[:300]
        return None

    def rccl_library(self) -> None:
        """Checks that every rank finds the library, before any waits for the others in it."""
        self.context.rccl.prepare(self.ranks.world.rank, self._shares_gpu())

    def rccl(self) -> None:
        group, rccl, unique_id = self.ranks.group, self.context.rccl, None
        shares_gpu = self._shares_gpu()
        try:
            unique_id = None if group.rank else rccl.unique_id()
        finally:
            unique_id = group.bcast(unique_id)
        if unique_id:
            rccl.connect(unique_id, group.size, group.rank, shares_gpu)

    def _shares_gpu(self) -> bool:
        """Whether the rank shares its GPU with another rank of its ring."""
        return self.ranks.peers == "node" and self.ranks.sharers.size > 1

    def neighbour(self) -> str | None:
        near = self.ranks.group.size > 1 and self.ranks.peers == "node"
        return None if near else "IPC needs a second rank on the same node"

    def ipc_memory(self) -> None:
        self._exchange("Mem", lambda: self._block("device", for_mpi=True).address)

    def ipc_event(self, release: str) -> None:
        def event() -> Any:
            made = self.gpu.event(release, ipc=True)
            self._owner.callback(self.gpu.call, "EventDestroy", made)
            return made

        self._exchange("Event", event)

    def _exchange(self, kind: str, make: Callable[[], Any]) -> None:
        group, handle = self.ranks.group, None
        try:
            handle = self.gpu.call(f"IpcGet{kind}Handle", make())
        finally:
            theirs = group.allgather(handle)[group.rank - 1]
            self._owner.callback(group.Barrier)
        if theirs:
            self.gpu.call(IPC_CLOSE[kind], self.gpu.call(f"IpcOpen{kind}Handle", theirs))


REQUIREMENTS: dict[str, Need] = {
    "host-access": (Capabilities.host_access, "device"),
    "device-mpi": (Capabilities.mpi_messages,),
    "multi-gpu": (Capabilities.gpus, 2),
}


def _needs(listing: Listing) -> Iterator[Need]:
    can = Capabilities
    yield can.gpus, listing.devices[-1] + 1
    yield from ((can.memory, buffer.memory) for buffer in listing.all_buffers)
    yield from ((can.release, event.release) for event in listing.named(Event))
    for index, step in enumerate(listing.steps):
        flow, far = step.flow, listing.ends.get(index) if step.op in MPI_TRANSFERS else None
        for buffer in [*step.buffers, far] if far else step.buffers:
            yield from _to_touch(step, buffer)
        if step.op in MPI_TRANSFERS and isinstance(flow, flows.Copy | flows.Transpose):
            dst, src = (listing.span(index, side).buffer.memory for side in (flow.dst, flow.src))
            if src not in DEVICE_MEMORY and dst in DEVICE_MEMORY:
                if step.op in (Op.MESSAGE, Op.SENDRECV):
                    yield can.message_from_host, dst
                elif step.verb == "alltoallv":
                    yield can.own_block_from_host, dst
        if step.op is Op.ONE_SIDED and far:
            # The origin's too: an MPI that refuses such a window may copy it by the CPU, and crash.
            yield from ((can.window, side.memory) for side in (far, *step.buffers))
        if step.op is Op.IPC_READ:
            yield from [(can.neighbour,), (can.ipc_memory,)]
            if isinstance(event := step.effect.target, Event):
                yield can.ipc_event, event.release
        if isinstance(flow, flows.Transpose):
            yield can.blocks, flow.dst.size, flow.layout
        if isinstance(flow, flows.Point):
            yield (can.blas,)
        if step.op is Op.RCCL:
            yield from [(can.rccl_library,), (can.rccl,)]
        if step.op is Op.GRAPH:
            yield (can.graphs,)
        if step.op is Op.HOST_FUNCTION:
            yield (can.host_functions,)
        if isinstance(flow, flows.Add) or index in listing.kernels:
            yield (can.running_kernels,)


def _to_touch(step: Step, buffer: Buffer) -> Iterator[Need]:
    can, op, on_gpu = Capabilities, step.op, buffer.memory in DEVICE_MEMORY
    if op in (Op.HOST, Op.HOST_FUNCTION):
        if not buffer.on_host:
            yield can.host_access, buffer.memory
        return
    if op in MPI_TRANSFERS and buffer.memory == "managed":
        yield (can.managed_in_mpi,)
    if op in MPI_TRANSFERS and on_gpu:
        yield (can.mpi_messages,)
        if op not in (Op.MESSAGE, Op.SENDRECV):
            yield (can.mpi_collectives,)
        if op is Op.COLLECTIVE and step.posts:
            yield can.posted_collectives, buffer.memory
    if step.queue and buffer.memory == "pageable" and op not in COPIES:
        yield (can.pageable_in_memsets if op in MEMSETS else can.pageable_in_kernels,)
    if step.queue and on_gpu and step.queue.device != buffer.device:
        yield can.peer, step.queue.device, buffer.device, buffer.memory, buffer.peer_access
    if op is Op.IPC_READ and buffer.device:
        yield can.peer, 0, buffer.device, buffer.memory

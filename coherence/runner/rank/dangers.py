"""Programs that are likely to end the job on a healthy stack, and so need --dangerous."""

import os
import re
from collections import Counter
from dataclasses import dataclass

from coherence.gpu import Runtime
from coherence.oracle import Analysis
from coherence.program import Event, Listing, flows
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.memory import DEVICE_MEMORY
from coherence.site import mpi

HIP_7 = 7 * 10**7
# Its Graph::UpdateStreams reads past its streams if two share the launch's hardware queue.
HIP_6_4 = range(604 * 10**5, 605 * 10**5)
IPC_SIGNALS = 32  # from HIP 7.0, a wait for a later record reads past the event's signals
CRAY_EVICTS = (8, 1, 33)  # before it, Cray MPICH aborts when its cache of IPC handles is full
CRAY_CACHE, CRAY_CACHE_SIZE = "MPICH_GPU_IPC_CACHE_MAX_SIZE", 50


@dataclass(frozen=True)
class Dangers:
    hip: int  # the runtime's version; 0 on CUDA
    most_messages: int | None  # from or to device memory, in flight at once

    @classmethod
    def here(cls, gpu: Runtime) -> "Dangers":
        return cls(gpu.version if gpu.api == "hip" else 0, _most_messages())

    def of(self, analysis: Analysis) -> str | None:
        listing = analysis.listing
        if analysis.can_fault:
            return "it races with a plain free, which can take the GPU down"
        if _mpi_meets_freed_memory(listing):
            return "MPI would work on a request whose buffer is freed, which can crash it"
        if self.hip in HIP_6_4 and any(step.in_graph for _, step in listing.doing({Op.WAIT_EVENT})):
            return "HIP 6.4 can crash when it launches a graph that has branches"
        if self.hip >= HIP_7 and "pool" in _given_to_mpi(listing):
            return "from HIP 7.0, MPI can take pool memory for host memory, and crash"
        if self.hip >= HIP_7 and _most_ipc_records(listing) > IPC_SIGNALS:
            return f"from HIP 7.0, over {IPC_SIGNALS} records of an IPC event can end the job"
        if self.most_messages is not None and _in_flight(listing) > self.most_messages:
            return f"this Cray MPICH can abort with over {self.most_messages} messages in flight"
        return None


def _most_messages() -> int | None:
    release = tuple(map(int, re.findall(r"\d+", mpi.version())))
    if not mpi.is_cray() or release >= CRAY_EVICTS:
        return None
    size = os.environ.get(CRAY_CACHE, "").strip()
    return int(size) if size.isdecimal() else CRAY_CACHE_SIZE


def _mpi_meets_freed_memory(listing: Listing) -> bool:
    """A pool keeps the pages, but the driver forgets the address until it hands it out again."""
    heirs = {flow.span.buffer.reuses: index for index, flow in listing.flowing(flows.Forget)}
    return any(
        step.uses_mpi
        for post, wait in listing.waits.items()
        for buffer in listing.steps[post].buffers
        if (free := listing.freed.get(buffer, wait)) < wait
        for step in listing.steps[free : heirs.get(buffer)]
    )


def _most_ipc_records(listing: Listing) -> int:
    events = (step.effect.target for _, step in listing.doing({Op.RECORD}))
    return max(Counter(e for e in events if isinstance(e, Event) and e.ipc).values(), default=0)


def _given_to_mpi(listing: Listing) -> set[str]:
    buffers = (buffer for _, step in listing.doing(MPI_TRANSFERS) for buffer in step.buffers)
    return listing.peer_memories | {buffer.memory for buffer in buffers}


def _in_flight(listing: Listing) -> int:
    """The most requests on device memory that are open at one time."""
    most, requests = 0, set[object]()
    for step in listing.steps:
        if step.op is Op.MPI_WAIT:
            requests.difference_update(step.awaits)
        elif step.posts and set(DEVICE_MEMORY) & {each.memory for each in step.buffers}:
            requests.add(step.posts)
            most = max(most, len(requests))
    # The kit posts the peer's end of each receive, a send, before the trial starts.
    far = [
        s.end.memory
        for _, s in listing.doing({Op.MESSAGE})
        if s.end and flows.read(s.flow) == s.end
    ]
    return max(most, sum(memory in DEVICE_MEMORY for memory in far))

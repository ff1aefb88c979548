"""Programs that are likely to end the job on a healthy stack, and so need --dangerous."""

import os
import re
from dataclasses import dataclass

from coherence.gpu import Runtime
from coherence.oracle import Analysis
from coherence.program import Listing, flows
from coherence.program.effects import Op
from coherence.program.memory import DEVICE_MEMORY
from coherence.site import mpi

VIRTUAL_POOLS = 7 * 10**7  # the first HIP whose pools MPI may take for host memory
CRAY_EVICTS = (8, 1, 33)  # before it, Cray MPICH aborts when its cache of IPC handles is full
CRAY_CACHE, CRAY_CACHE_SIZE = "MPICH_GPU_IPC_CACHE_MAX_SIZE", 50


@dataclass(frozen=True)
class Dangers:
    virtual_pools: bool
    most_messages: int | None  # from or to device memory, in flight at once

    @classmethod
    def here(cls, gpu: Runtime) -> "Dangers":
        return cls(gpu.api == "hip" and gpu.version >= VIRTUAL_POOLS, _most_messages())

    def of(self, analysis: Analysis) -> str | None:
        listing = analysis.listing
        if analysis.can_fault:
            return "it races with a plain free, which can take the GPU down"
        if self.virtual_pools and "pool" in _given_to_mpi(listing):
            return "from HIP 7.0, MPI can take pool memory for host memory, and crash"
        if self.most_messages is not None and _in_flight(listing) > self.most_messages:
            return f"this Cray MPICH can abort with over {self.most_messages} messages in flight"
        return None


def _most_messages() -> int | None:
    release = tuple(map(int, re.findall(r"\d+", mpi.version())))
    if not mpi.is_cray() or release >= CRAY_EVICTS:
        return None
    size = os.environ.get(CRAY_CACHE, "").strip()
    return int(size) if size.isdecimal() else CRAY_CACHE_SIZE


def _given_to_mpi(listing: Listing) -> set[str]:
    buffers = (buffer for step in listing.steps if step.uses_mpi for buffer in step.buffers)
    return listing.peer_memories | {buffer.memory for buffer in buffers}


def _in_flight(listing: Listing) -> int:
    """The most requests on device memory that are open at one time."""
    most, requests = 0, set[object]()
    for step in listing.steps:
        if step.op is Op.MPI_WAIT:
            requests.discard(step.effect.target)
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

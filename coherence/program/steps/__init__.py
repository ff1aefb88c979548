"""Every kind of step. Each states its effects, its data flow and its call; all else reads those."""

from coherence.program.steps.base import Step
from coherence.program.steps.collectives import (
    Allgather,
    Allreduce,
    Alltoall,
    Alltoallv,
    Barrier,
    Bcast,
    Reduce,
    Sendrecv,
)
from coherence.program.steps.graphs import LaunchGraph
from coherence.program.steps.handles import Create, Destroy
from coherence.program.steps.kernels import AtomicAdd, HostFunction, Kernel, Stencil
from coherence.program.steps.library import (
    BadCall,
    CheckError,
    LoadModule,
    Matmul,
    ModuleKernel,
    SetBias,
    UnloadModule,
)
from coherence.program.steps.memory import Free, HostRead, HostWrite, Memcpy, Memset, Reuse
from coherence.program.steps.mpi import (
    Get,
    GetTarget,
    IpcRead,
    Message,
    Put,
    PutTarget,
    Recv,
    Send,
    Wait,
    WaitAll,
)
from coherence.program.steps.running import PollFlag, ReleaseKernel, StartKernel
from coherence.program.steps.sync import Lock, Poll, Record, Sync, SyncDevice, Unlock, WaitEvent

__all__ = [
    "Allgather", "Allreduce", "Alltoall", "Alltoallv", "AtomicAdd", "BadCall", "Barrier", "Bcast",
    "CheckError", "Create", "Destroy", "Free", "Get", "GetTarget", "HostFunction", "HostRead",
    "HostWrite", "IpcRead", "Kernel", "LaunchGraph", "LoadModule", "Lock", "Matmul", "Memcpy",
    "Memset", "Message", "ModuleKernel", "Poll", "PollFlag", "Put", "PutTarget", "Record", "Recv",
    "Reduce", "ReleaseKernel", "Reuse", "Send", "Sendrecv", "SetBias", "StartKernel", "Stencil",
    "Step", "Sync", "SyncDevice", "UnloadModule", "Unlock", "Wait", "WaitAll", "WaitEvent",
]  # fmt: skip

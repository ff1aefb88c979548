"""Every kind of step. Each states its effects, its data flow and its call; all else reads those."""

from coherence.program.steps.base import Step
from coherence.program.steps.library import (
    BadCall,
    CheckError,
    Launch,
    LoadModule,
    Matmul,
    SetBias,
    UnloadModule,
)
from coherence.program.steps.memory import Free, HostRead, HostWrite, Kernel, Memcpy, Memset, Reuse
from coherence.program.steps.mpi import (
    Allreduce,
    Alltoall,
    Bcast,
    Get,
    IpcRead,
    Message,
    Put,
    Recv,
    Reduce,
    Send,
    Sendrecv,
    Wait,
)
from coherence.program.steps.sync import Lock, Poll, Record, Sync, SyncDevice, Unlock, WaitEvent

__all__ = [
    "Allreduce", "Alltoall", "BadCall", "Bcast", "CheckError", "Free", "Get", "HostRead",
    "HostWrite", "IpcRead", "Kernel", "Launch", "LoadModule", "Lock", "Matmul", "Memcpy", "Memset",
    "Message", "Poll", "Put", "Record", "Recv", "Reduce", "Reuse", "Send", "Sendrecv", "SetBias",
    "Step", "Sync", "SyncDevice", "UnloadModule", "Unlock", "Wait", "WaitEvent",
]  # fmt: skip

"""The contract's rules: what each API promises, when it applies, and who says so.

A rule that an API lacks orders nothing. HIP's rules for copies, frees, the null stream, waits
and releases were also read against ROCm/clr (hip_memory.cpp at 003129d, HIP 7.18), but not against
the tags from 6.3 to 7.2, nor ROCm 10's coalescing of events. A pool there seems to trust a wait for
an event that was recorded before the free, so a random program could break `pool-reuse`.
"""

from coherence.oracle.clocks import Visibility
from coherence.oracle.triggers import Row, Then, When
from coherence.program.effects import COPIES, MEMSETS, MPI_TRANSFERS, Op
from coherence.program.handles import RELEASES
from coherence.program.memory import DEVICE_MEMORY, HOST_MEMORY, PAGE_LOCKED

HIP_API = "HIP runtime API reference"
HIP_ASYNC = "HIP docs, Asynchronous concurrent execution"
HIP_COHERENCE = "HIP docs, Coherence control"
HIP_GRAPHS = "HIP docs, HIP graphs"
HIP_FENCES = "HIP C++ language extensions, Memory fence instructions"
CUDA_GRAPHS = "CUDA programming guide, CUDA graphs"
CUDA_FENCES = "CUDA programming guide, Memory fence functions; libcu++, Memory model"
CUDA_API = "CUDA runtime API reference"
CUDA_GUIDE = "CUDA programming guide, Asynchronous concurrent execution"
CUDA_SYNC = "CUDA runtime API, API synchronization behavior"
CUDA_STREAM = "CUDA runtime API, Stream synchronization behavior"
PRACTICE = "no page says so; real codes rely on it"
MPI_BLOCKING = "MPI standard, Point-to-point and Collective communication"
MPI_COMPLETION = "MPI standard, Communication completion; Flush and sync"
MPI_EPOCHS = "MPI standard, Fence; General active target synchronization"
POSIX = "POSIX, Memory synchronization"

COHERENT, SYSTEM = Visibility.COHERENT, Visibility.SYSTEM
NODES = {*MEMSETS, *COPIES, Op.KERNEL, Op.RECORD, Op.WAIT_EVENT}
QUEUED = NODES | {Op.FREE_ASYNC, Op.ALLOCATE_ASYNC, Op.GRAPH, Op.PUBLISH}
FINE_GRAINED = ("fine", "pinned", "managed")  # no page says whether uncached memory is among them
PAGEABLE = ("pageable",)
OFF_HOST = (*DEVICE_MEMORY, "managed")

ROWS = (
    Row(
        "program-order",
        "what the host has done precedes the work that it issues later",
        [When({Op.HOST, Op.FREE, Op.ALLOCATE, Op.IPC_READ}, Then.PROGRAM_ORDER)],
        hip=("documented", HIP_ASYNC),
        cuda=("documented", CUDA_GUIDE),
    ),
    Row(
        "stream-order",
        "a stream runs its work in order",
        [When(QUEUED | {Op.CONSUME}, Then.STREAM_ORDER)],
        hip=("documented", HIP_ASYNC),
        cuda=("documented", CUDA_GUIDE),
    ),
    Row(
        "null-stream",
        "the null stream and blocking streams wait for each other's earlier work",
        [When(QUEUED - {Op.WAIT_EVENT} | {Op.HOST_FUNCTION, Op.RCCL}, Then.AFTER_PARTNERS)],
        hip=("documented", f"{HIP_API}, hipStreamNonBlocking; HIP FAQ, per-thread stream"),
        cuda=("documented", CUDA_STREAM),
    ),
    Row(
        "wait-event",
        "a stream that waits for an event runs after the event's work",
        [When({Op.WAIT_EVENT}, Then.AFTER_EVENT)],
        hip=("documented", f"{HIP_API}, hipStreamWaitEvent"),
        cuda=("documented", f"{CUDA_API}, cudaStreamWaitEvent"),
    ),
    Row(  # not on HIP, whose reference for hipStreamWaitEvent denies it
        "null-wait-event",
        "a wait for an event counts as work under the null stream's rule",
        [When({Op.WAIT_EVENT}, Then.AFTER_PARTNERS)],
        cuda=("documented", CUDA_STREAM),
    ),
    Row(
        "ipc-event",
        "another process's stream that waits for an IPC event runs after its work",
        [When({Op.IPC_READ}, Then.AFTER_EVENT)],
        hip=("documented", f"{HIP_API}, hipIpcOpenEventHandle"),
        cuda=("documented", f"{CUDA_API}, cudaIpcGetEventHandle"),
    ),
    Row(
        "record-again",
        "an event stands for its latest record",
        [When({Op.RECORD}, Then.REPLACES, captured=None)],
        hip=(
            "assumed",
            f"{HIP_API}, hipEventRecord, says so, but leaves it undefined while an earlier record "
            "is pending; real codes rely on it then too",
        ),
        cuda=("documented", f"{CUDA_API}, cudaEventRecord"),
    ),
    Row(
        "destroy-stream",
        "a destroyed stream's pending work still completes in order, and waits still cover it",
        [When({Op.DESTROY}, Then.OUTLIVES, streams=("blocking", "nonblocking"))],
        hip=(
            "assumed",
            f"{HIP_API}, hipStreamDestroy, lets it return with work in flight, and does not say "
            "that all of it completes; real codes rely on it",
        ),
        cuda=("documented", f"{CUDA_API}, cudaStreamDestroy"),
    ),
    Row(
        "destroy-event",
        "a queued wait for an event still holds after the event is destroyed",
        [When({Op.DESTROY}, Then.OUTLIVES, releases=RELEASES)],
        hip=("documented", f"{HIP_API}, hipEventDestroy and hipStreamWaitEvent"),
        cuda=("documented", f"{CUDA_API}, cudaEventDestroy and cudaStreamWaitEvent"),
    ),
    Row(
        "graph-order",
        "a graph's node runs after those that it was captured behind",
        [
            When(NODES | {Op.HOST_FUNCTION}, Then.STREAM_ORDER, captured=(True,)),
            When({Op.WAIT_EVENT}, Then.AFTER_EVENT, captured=(True,)),
        ],
        hip=("documented", f"{HIP_GRAPHS}; {HIP_API}, hipStreamWaitEvent"),
        cuda=("documented", CUDA_GRAPHS),
    ),
    Row(
        "graph-launch",
        "a graph runs as one piece of work in the stream that it is launched into",
        [When(NODES | {Op.HOST_FUNCTION}, Then.IN_LAUNCH, captured=(True,))],
        hip=("documented", HIP_GRAPHS),
        cuda=("documented", f"{CUDA_API}, cudaGraphLaunch"),
    ),
    Row(
        "host-function",
        "a host function runs after its stream's earlier work, and holds back its later work",
        [When({Op.HOST_FUNCTION}, Then.STREAM_ORDER)],
        hip=("documented", f"{HIP_API}, hipLaunchHostFunc"),
        cuda=("documented", f"{CUDA_API}, cudaLaunchHostFunc"),
    ),
    Row(
        "host-function-sees",
        "a host function sees the writes of the work that it runs after",
        [When({Op.HOST_FUNCTION}, Then.SEES_EARLIER, SYSTEM, captured=None)],
        hip=("assumed", PRACTICE),
        cuda=("assumed", f"{CUDA_API}, cudaLaunchHostFunc, says so of managed memory"),
    ),
    Row(
        "rccl",
        "an RCCL or NCCL call runs in its stream's order",
        [When({Op.RCCL}, Then.STREAM_ORDER)],
        hip=("documented", "RCCL API reference, Group semantics"),
        cuda=("documented", "NCCL user guide, CUDA stream semantics"),
    ),
    Row(
        "kernel-flag",
        "the CPU sees what a running kernel wrote to fine-grained memory before a system fence "
        "and a flag",
        [
            When({Op.PUBLISH}, Then.RELEASES, COHERENT, changes=FINE_GRAINED, fenced=(True,)),
            When({Op.POLL_FLAG}, Then.AWAITS),
        ],
        hip=("documented", f"{HIP_COHERENCE}; {HIP_FENCES}"),
        cuda=("documented", CUDA_FENCES),
    ),
    Row(
        "host-flag",
        "after a flag and a system fence, a running kernel sees what the CPU wrote to fine-grained "
        "memory",
        [When({Op.CONSUME}, Then.AFTER_FLAG, reads=FINE_GRAINED, fenced=(True,))],
        hip=("documented", f"{HIP_COHERENCE}; {HIP_FENCES}"),
        cuda=("documented", CUDA_FENCES),
    ),
    Row(
        "stream-sync",
        "a stream synchronization waits for the stream's work",
        [When({Op.SYNC_STREAM}, Then.AWAITS, SYSTEM)],
        hip=("documented", f"{HIP_API}, hipStreamSynchronize; {HIP_COHERENCE}"),
        cuda=("documented", f"{CUDA_API}, cudaStreamSynchronize"),
    ),
    Row(
        "null-sync",
        "synchronizing the null stream also waits for blocking streams",
        [When({Op.SYNC_STREAM}, Then.AWAITS_PARTNERS, streams=("null",))],
        hip=("disputed", f"{HIP_API}, hipStreamSynchronize, says so; {HIP_ASYNC} does not"),
        cuda=("documented", CUDA_STREAM),
    ),
    Row(
        "null-query",
        "querying the null stream also covers blocking streams",
        [When({Op.QUERY_STREAM}, Then.AWAITS_PARTNERS, streams=("null",))],
        cuda=("disputed", f"{CUDA_STREAM} speaks of actions, and names no query"),
    ),
    Row(
        "device-sync",
        "a device synchronization waits for all streams of the device",
        [When({Op.SYNC_DEVICE}, Then.AWAITS, SYSTEM)],
        hip=("documented", f"{HIP_API}, hipDeviceSynchronize; {HIP_COHERENCE}"),
        cuda=("documented", f"{CUDA_API}, cudaDeviceSynchronize"),
    ),
    Row(
        "event-sync",
        "an event synchronization waits for the work before the record",
        [When({Op.SYNC_EVENT}, Then.AWAITS)],
        hip=("documented", f"{HIP_API}, hipEventSynchronize"),
        cuda=("documented", f"{CUDA_API}, cudaEventSynchronize"),
    ),
    Row(
        "event-query",
        "a successful event query means that the work before the record is done",
        [When({Op.QUERY_EVENT}, Then.AWAITS)],
        hip=("documented", f"{HIP_API}, hipEventQuery"),
        cuda=("documented", f"{CUDA_API}, cudaEventQuery"),
    ),
    Row(
        "stream-query",
        "a successful stream query means that the stream's work is done",
        [When({Op.QUERY_STREAM}, Then.AWAITS)],
        hip=("documented", f"{HIP_API}, hipStreamQuery"),
        cuda=("documented", f"{CUDA_API}, cudaStreamQuery"),
    ),
    Row(
        "memset-device",
        "a memset of device memory is done on return",
        [When({Op.MEMSET}, Then.DONE, SYSTEM, changes=DEVICE_MEMORY)],
        hip=("disputed", f"{HIP_ASYNC} says so of synchronous calls, not of memset"),
    ),
    Row(
        "memset-managed",
        "a memset of managed memory is done on return",
        [When({Op.MEMSET}, Then.DONE, SYSTEM, changes=("managed",))],
        hip=("disputed", f"{HIP_ASYNC} says so of synchronous calls, not of memset"),
        cuda=("disputed", f"an older {CUDA_SYNC} says so; cudaMemset's text does not"),
    ),
    Row(
        "memset-host",
        "a memset of host memory is done on return",
        [When({Op.MEMSET}, Then.DONE, SYSTEM, changes=HOST_MEMORY)],
        hip=("disputed", f"{HIP_ASYNC} says so of synchronous calls, not of memset"),
        cuda=("documented", CUDA_SYNC),
    ),
    Row(
        "copy-to-host",
        "a blocking copy to host memory is done on return",
        [When({Op.COPY}, Then.DONE, SYSTEM, changes=HOST_MEMORY)],
        hip=("documented", HIP_ASYNC),
        cuda=("documented", CUDA_SYNC),
    ),
    Row(
        "copy-from-pinned",
        "a blocking copy from pinned memory is done on return",
        [When({Op.COPY}, Then.DONE, SYSTEM, reads=PAGE_LOCKED, changes=OFF_HOST)],
        hip=("documented", HIP_ASYNC),
        cuda=("documented", CUDA_SYNC),
    ),
    Row(
        "copy-from-pageable",
        "a blocking copy from pageable memory is done on return",
        [When({Op.COPY}, Then.DONE, SYSTEM, reads=PAGEABLE, changes=OFF_HOST)],
        hip=("documented", HIP_ASYNC),
    ),
    Row(
        "copy-source",
        "a blocking copy from pageable memory has read its source on return",
        [When({Op.COPY}, Then.SOURCE_READ, reads=PAGEABLE, changes=OFF_HOST)],
        cuda=("documented", CUDA_SYNC),
    ),
    Row(
        "copy-after-stream",
        "a blocking copy from pageable memory first waits for the null stream",
        [When({Op.COPY}, Then.EARLIER_DONE, SYSTEM, reads=PAGEABLE, changes=OFF_HOST)],
        cuda=("disputed", f"{CUDA_SYNC} says so; {CUDA_GUIDE} excepts small copies"),
    ),
    Row(
        "copy-device",
        "a blocking copy between device buffers is done on return",
        [When({Op.COPY}, Then.DONE, SYSTEM, reads=OFF_HOST, changes=OFF_HOST)],
        hip=("disputed", f"{HIP_ASYNC} makes no exception; the runtime does, on purpose"),
    ),
    Row(  # CUDA says "all work", but a non-blocking stream is exempt from the null stream's rule
        "peer-copy-waits",
        "a peer copy without a stream waits for the null and blocking streams of both GPUs",
        [When({Op.PEER_COPY}, Then.AFTER_PEER)],
        hip=("assumed", "no page says so; ROCm/rocm-systems pull request 10229 fixed it as a bug"),
        cuda=("documented", f"{CUDA_API}, cudaMemcpyPeer"),
    ),
    Row(  # not on HIP, where no page says so, and that fix is about earlier work alone
        "peer-copy-holds",
        "the null and blocking streams of both GPUs wait for a peer copy without a stream",
        [When({Op.PEER_COPY}, Then.BEFORE_PEER)],
        cuda=("documented", f"{CUDA_API}, cudaMemcpyPeer"),
    ),
    Row(
        "async-copy-pageable",
        "an asynchronous copy to pageable memory, or from it to the host, is done on return",
        [
            When({Op.COPY_ASYNC}, Then.DONE, COHERENT, changes=PAGEABLE),
            When({Op.COPY_ASYNC}, Then.DONE, COHERENT, reads=PAGEABLE, changes=HOST_MEMORY),
        ],
        hip=("documented", f"{HIP_API}, hipMemcpyAsync"),
    ),
    Row(
        "async-upload",
        "an asynchronous copy from pageable memory to the GPU is done on return",
        [When({Op.COPY_ASYNC}, Then.DONE, COHERENT, reads=PAGEABLE, changes=OFF_HOST)],
        hip=(
            "disputed",
            f"{HIP_API}, hipMemcpyAsync, says so; "
            "the changelog of ROCm 6.4 withdraws it up to 1 MB",
        ),
    ),
    Row(
        "async-copy-source",
        "an asynchronous copy from pageable memory has read its source on return",
        [When({Op.COPY_ASYNC}, Then.SOURCE_READ, reads=PAGEABLE, changes=OFF_HOST)],
        hip=("documented", f"{HIP_API}, hipMemcpyAsync"),
    ),
    Row(
        "async-copy-host",
        "an asynchronous copy between host buffers is done on return",
        [When({Op.COPY_ASYNC}, Then.DONE, COHERENT, reads=HOST_MEMORY, changes=HOST_MEMORY)],
        cuda=("documented", CUDA_SYNC),
    ),
    Row(
        "free-device",
        "freeing device memory waits for the device",
        [When({Op.FREE}, Then.AWAITS, SYSTEM, changes=set(OFF_HOST) - {"pool"})],
        hip=("documented", f"{HIP_API}, hipFree"),
        cuda=("disputed", f"{CUDA_API}, cudaFree, says only that it may"),
    ),
    Row(
        "free-host",
        "freeing pinned memory waits for the device",
        [When({Op.FREE}, Then.AWAITS, SYSTEM, changes=("pinned", "noncoherent"))],
        hip=("documented", f"{HIP_API}, hipHostFree"),
    ),
    Row(
        "free-pool",
        "a plain free of pool memory waits for the device",
        [When({Op.FREE}, Then.AWAITS, SYSTEM, changes=("pool",))],
        hip=("disputed", f"{HIP_API}, hipFree, says so; HIP 7.0's changes withdraw it"),
    ),
    Row(
        "pool-reuse",
        "a pool hands an address out again only after its free in stream order",
        [When({Op.ALLOCATE_ASYNC}, Then.AFTER_FREE)],
        hip=("documented", f"{HIP_API}, hipMallocAsync and hipFreeAsync"),
        cuda=("documented", f"{CUDA_API}, cudaMallocAsync and cudaFreeAsync"),
    ),
    Row(
        "release-coherent",
        "an event with any release makes writes to fine-grained memory visible",
        [When({Op.RECORD}, Then.RELEASES, COHERENT, releases=("default", "system", "device"))],
        hip=("documented", HIP_COHERENCE),
        cuda=("assumed", PRACTICE),
    ),
    Row(
        "release-system",
        "an event with a system-scope release makes writes visible",
        [When({Op.RECORD}, Then.RELEASES, SYSTEM, releases=("system",))],
        hip=("documented", HIP_COHERENCE),
        cuda=("assumed", PRACTICE),
    ),
    Row(
        "release-default",
        "a default event makes writes to coarse-grained memory visible",
        [When({Op.RECORD}, Then.RELEASES, SYSTEM, releases=("default",))],
        hip=("disputed", f"{HIP_COHERENCE} says so in its table, not in its text"),
        cuda=("assumed", PRACTICE),
    ),
    Row(
        "query-coherent",
        "after a successful stream query, writes to coherent memory are visible",
        [When({Op.QUERY_STREAM}, Then.RELEASES, COHERENT)],
        hip=("assumed", PRACTICE),
        cuda=("assumed", PRACTICE),
    ),
    Row(
        "query-coarse",
        "after a successful stream query, writes to coarse-grained memory are visible",
        [When({Op.QUERY_STREAM}, Then.RELEASES, SYSTEM)],
        cuda=("assumed", PRACTICE),
    ),
    Row(
        "device-visible",
        "the CPU, MPI and other GPUs then see device memory",
        [When(QUEUED | {Op.RCCL}, Then.SEEN_FROM_OUTSIDE, changes=OFF_HOST, captured=None)],
        hip=("assumed", PRACTICE),
        cuda=("assumed", PRACTICE),
    ),
    Row(
        "mpi-blocking",
        "a blocking MPI call is done with its buffers on return",
        [When(MPI_TRANSFERS, Then.DONE)],
        hip=("documented", MPI_BLOCKING),
        cuda=("documented", MPI_BLOCKING),
    ),
    Row(
        "mpi-wait",
        "a request is done with its buffer once it is waited for or flushed",
        [When({Op.MPI_WAIT}, Then.AWAITS, epoch=[False])],
        hip=("documented", MPI_COMPLETION),
        cuda=("documented", MPI_COMPLETION),
    ),
    Row(
        "mpi-epoch",
        "the call that closes an epoch completes its puts and gets on the calling rank",
        [When({Op.MPI_WAIT}, Then.AWAITS, epoch=[True])],
        hip=("documented", MPI_EPOCHS),
        cuda=("documented", MPI_EPOCHS),
    ),
    Row(
        "lock",
        "a lock held from setting a descriptor to using it keeps other threads out",
        [When({Op.LOCK}, Then.EXCLUDES)],
        hip=("documented", POSIX),
        cuda=("documented", POSIX),
    ),
)

"""Ways in which the simulator can differ. HIP's documented rules allow the legal ones."""

import os
from collections.abc import Iterable
from difflib import get_close_matches

from coherence.errors import InputError

LEGAL = {
    "blocking-memset": "hipMemset waits, as it did up to ROCm 5.3",
    "memset-waits-unless-at-base": "only a memset of device memory at offset 0 returns early",
    "blocking-device-copy": "a device-to-device hipMemcpy waits, as it did up to ROCm 5.5",
    "pool-free-waits": "hipFree of pool memory waits for the device, as it did before ROCm 7",
    "waits-as-real-hip": "memsets, copies, frees and stream destroys wait where HIP 6.3.3's do",
    "small-upload-returns-early": "hipMemcpyAsync only stages up to 1 MiB of pageable memory, as "
    "from ROCm 6.4",
    "null-sync-waits-for-all": "synchronizing the null stream waits for the whole device",
    "lazy": "work runs as late as the API allows",
    "caches": "writes to coarse-grained memory stay in the GPU's cache until a system release",
    "hardware-float-atomics-dropped": "unsafe float atomics do nothing to fine-grained memory",
    "shared-queues": "streams share two hardware queues",
    "errors-fade": "a successful call erases the last error, as it did before ROCm 7",
    "one-gpu": "each rank sees one GPU",
    "no-host-access": "the CPU cannot reach device memory",
}
FAULTY = {
    "stream-sync-returns-early": "hipStreamSynchronize does not wait",
    "null-sync-returns-early": "synchronizing the null stream does not wait",
    "per-thread-sync-returns-early": "synchronizing the per-thread stream does not wait",
    "device-sync-returns-early": "hipDeviceSynchronize does not wait",
    "device-sync-skips-nonblocking": "hipDeviceSynchronize leaves out non-blocking streams",
    "event-sync-returns-early": "hipEventSynchronize does not wait",
    "event-fires-early": "an event completes before the work in front of it",
    "stream-query-lies": "hipStreamQuery reports success while work is pending",
    "event-query-lies": "hipEventQuery reports success while work is pending",
    "stream-wait-ignored": "hipStreamWaitEvent does nothing",
    "cross-device-wait-ignored": "a wait for another GPU's event does nothing",
    "ipc-event-ignored": "a wait for another process's event does nothing",
    "null-ignores-blocking": "the null stream does not wait for blocking streams",
    "blocking-ignores-null": "blocking streams do not wait for the null stream",
    "per-thread-ignores-null": "the per-thread stream and the null stream are not ordered",
    "small-upload-ignores-null": "a small copy from pinned memory ignores the null stream's rule, "
    "as in CUDA 13.0",
    "copy-overtakes-kernel": "a copy passes the kernel before it in its stream",
    "kernel-overtakes-copy": "a kernel passes the copy before it in its stream",
    "kernel-overtakes-memset": "a kernel passes the memset before it in its stream",
    "memset-overtakes-kernel": "a memset passes the kernel before it in its stream",
    "peer-overtakes-kernel": "a peer copy passes the kernel before it in its stream",
    "copy-to-host-returns-early": "a blocking copy to the host does not wait",
    "copy-from-host-returns-early": "a blocking copy from the host does not wait",
    "free-returns-early": "hipFree and hipHostFree do not wait for the device",
    "tail-stays-invisible": "a kernel's last bytes show only after a device synchronization",
    "stream-sync-skips-flush": "a stream synchronization leaves writes in the GPU's cache",
    "system-event-skips-flush": "an event with a system release leaves writes in the GPU's cache",
    "stale-host-write": "a kernel reads what pinned memory held when a kernel last read it",
    "repeated-copy-dropped": "a copy to the device that repeats the one before it does nothing",
    "memset-ignores-offset": "a memset starts at the base of the allocation",
    "pool-reuses-too-soon": "a pool gives another stream memory whose free is still queued",
    "stale-module": "a code object at a reused address gives the old, unloaded module",
    "matmul-ignores-stream": "the library runs its matrix product on the null stream",
    "descriptor-read-late": "the library reads the descriptor when the product runs",
    "sync-early-on-one-rank": "hipStreamSynchronize does not wait, on the last rank alone",
    "sync-early-on-one-device": "no synchronization waits on a rank's second GPU",
    "sync-early-in-one-size-range": "hipStreamSynchronize does not wait for 4 to 8 KiB of work",
    "sync-early-one-in-fifty": "every fiftieth hipStreamSynchronize of pending work does not wait",
    "sync-early-on-sixth-gpu": "no synchronization waits on the node's sixth GPU",
    "fifth-stream-sync-returns-early": "synchronizing a GPU's fifth live stream does not wait",
    "ninth-stream-event-fires-early": "an event on a GPU's ninth live stream completes at once",
    "ninth-stream-query-lies": "hipStreamQuery always reports a GPU's ninth live stream idle",
    "first-stream-sync-returns-early": "a new stream's first hipStreamSynchronize does not wait",
    "first-event-sync-returns-early": "a new event's first hipEventSynchronize does not wait",
    "first-event-wait-ignored": "a new event's first hipStreamWaitEvent does nothing",
    "stream-sync-stops-at-eight": "hipStreamSynchronize waits for only 8 pending commands",
    "second-record-ignored": "an event keeps its first record",
    "wait-follows-later-record": "a queued wait ends when a later record of its event completes",
    "ipc-wait-ignored-from-33rd-record": "a wait for an IPC event does nothing after 32 records",
    "ninth-waiter-ignored": "only the first 8 streams that wait for one record of an event do wait",
    "seventeenth-wait-ignored": "of a stream's waits for events in a row, only the first 16 hold",
    "destroy-drops-pending-work": "hipStreamDestroy discards the writes that are still queued",
    "device-sync-skips-destroyed": "hipDeviceSynchronize leaves out destroyed streams",
    "null-ignores-destroyed": "the null stream does not wait for a destroyed blocking stream",
    "destroy-ends-waits": "hipEventDestroy ends the queued waits for the event",
    "new-event-ends-old-waits": "a new event's record ends the queued waits for a destroyed one",
    "peer-copy-ignores-other-gpu": "hipMemcpyPeer waits only for the current GPU's work",
    "staged-copy-runs-early": "without peer access, a copy between GPUs passes its stream's work",
    "memset-rounds-up": "a memset rounds its length up to 4 bytes",
    "memset-drops-tail": "a memset leaves out its last 1 to 3 bytes, if they fill no word",
    "memset-of-zero-dropped": "a memset of 0 does nothing",
    "memset-extends-sign": "a memset of 0x80 to 0xFF builds its word from a negative number",
    "memset-2d-ignores-pitch": "a 2D memset writes its rows end to end",
    "pinned-memset-2d-fills-one-row": "a 2D memset of pinned memory fills only its first row, as "
    "in HIP 6.3 and 6.4",
    "copy-rounds-up": "a copy rounds its length up to 16 bytes",
    "copy-ignores-offset": "a copy starts at the base of both allocations",
    "copy-stops-at-4-mib": "a copy moves only its first 4 MiB",
    "copy-2d-drops-last-row": "a 2D copy leaves out its last row",
    "copy-2d-mixes-pitches": "a 2D copy uses the smaller pitch on both sides",
    "copy-2d-ignores-stream": "hipMemcpy2DAsync runs on the null stream",
    "graph-drops-fan-out-edge": "the last of 3 or more nodes that follow one writer does not wait",
    "graph-first-launch-drops-edges": "in a graph's first launch, no write waits for another",
    "graph-replay-skips-node": "from its second launch, a graph leaves out its last write",
    "graph-ignores-earlier-work": "a graph does not wait for earlier work of its stream",
    "graph-later-roots-start-early": "only a graph's first root node waits for earlier work of its "
    "stream, as in HIP 7.2",
    "later-work-skips-graph-branch": "later work does not wait for a graph's side branches",
    "stream-sync-skips-graph-branch": "hipStreamSynchronize leaves out a graph's side branches",
    "graph-copy-to-host-stale": "a graph completes before a copy to the host that ends it",
    "graph-memset-stops-short": "a graph's memset writes only the first quarter of its bytes",
    "host-function-holds-nothing": "later work of its stream does not wait for a host function",
    "host-function-runs-early": "a host function does not wait for earlier work of its stream",
    "pool-loses-first-writes": "released pool memory loses the next kernel's first page",
    "rccl-ignores-earlier-work": "RCCL does not wait for earlier work of its stream",
    "rccl-holds-nothing": "later work of its stream does not wait for RCCL",
    "rccl-in-place-wrong": "ncclAllReduce clears its output first, which in place is its input",
    "rccl-message-stops-at-4-mib": "ncclRecv delivers only the first 4 MiB",
    "fence-keeps-writes": "a system fence leaves a running kernel's writes in the GPU's cache",
    "fence-keeps-reads": "after a system fence, a running kernel still reads what it has cached",
    "integer-atomics-lost": "integer atomics do nothing to fine-grained memory",
    "float-atomics-lost": "safe float atomics do nothing to fine-grained memory",
    # The runner injects those that begin with "mpi-", in runner/rank/faulty_mpi.
    "mpi-message-swaps-pieces": "the second and third MiB of a message change places",
    "mpi-message-drops-tail": "a message drops its last 1 to 3 bytes, if they fill no word",
    "mpi-message-stops-at-16-mib": "a message delivers only its first 16 MiB",
    "mpi-recv-rounds-up": "a receive rounds its length up to 4 bytes",
    "mpi-vector-send-ignores-stride": "a send reads the blocks of a vector end to end",
    "mpi-vector-recv-fills-gaps": "a receive also writes between the blocks of a vector",
    "mpi-restart-sends-first-data": "a persistent send always sends the data of its first start",
    "mpi-long-reduce-drops-rank": "MPI_Reduce of over 2 KiB leaves out one rank",
    "mpi-long-bcast-loses-half": "MPI_Bcast of over 12 KiB delivers only the first half",
    "mpi-in-place-allreduce-omits-own": "MPI_Allreduce in place leaves out the rank's own part",
    "mpi-in-place-reduce-doubles-root": "MPI_Reduce in place adds the root's part twice",
    "mpi-allgather-starts-with-own": "MPI_Allgather orders the blocks from the rank's own on",
    "mpi-alltoallv-packs-blocks": "MPI_Alltoallv ignores its displacements",
    "mpi-put-drops-tail": "MPI_Put drops its last 1 to 3 bytes, if they fill no word",
    "mpi-isend-wait-early": "MPI_Wait does not wait for an MPI_Isend",
    "mpi-irecv-wait-early": "MPI_Wait does not wait for an MPI_Irecv",
    "mpi-ibcast-wait-early": "MPI_Wait does not wait for an MPI_Ibcast",
    "mpi-ialltoall-wait-early": "MPI_Wait does not wait for an MPI_Ialltoall",
    "mpi-iallreduce-wait-early": "MPI_Wait does not wait for an MPI_Iallreduce",
    "mpi-restarted-recv-wait-early": "MPI_Wait waits for a persistent receive's first start alone",
    "mpi-waitall-skips-last": "MPI_Waitall does not wait for its last request",
    "mpi-test-succeeds-early": "MPI_Test reports success while the request is pending",
    "mpi-flush-leaves-get-pending": "a flush of a window does not complete an MPI_Get",
    "mpi-fence-completes-nothing": "the MPI_Win_fence that closes an epoch returns at once",
    "mpi-win-wait-early": "MPI_Win_wait does not wait for the origin's calls",
    "mpi-short-message-clears-rest": "a receive overwrites the bytes behind a short message",
    "mpi-short-message-overtakes": "a short message overtakes a long one with its source and tag",
    "mpi-wildcard-recv-stops-at-8-kib": "MPI_Recv from any source delivers only the first 8 KiB",
}
IMPLIED = {"waits-as-real-hip": ("memset-waits-unless-at-base", "pool-free-waits")}
VARIABLE = "COHERENCE_SIM_QUIRKS"  # for module files, which cannot pass flags


def in_effect(names: frozenset[str]) -> frozenset[str]:
    return names.union(*(IMPLIED.get(name, ()) for name in names))


def chosen(names: Iterable[str]) -> frozenset[str]:
    every = frozenset([*names, *os.environ.get(VARIABLE, "").replace(",", " ").split()])
    for name in sorted(every - {*LEGAL, *FAULTY}):
        close = get_close_matches(name, [*LEGAL, *FAULTY], n=1)
        hint = f"did you mean {close[0]}? " if close else ""
        raise InputError(f"unknown quirk {name!r}; {hint}`coherence list --quirks` shows them all")
    return every

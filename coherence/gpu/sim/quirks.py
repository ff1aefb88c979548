"""Ways in which the simulator can differ. The contract allows the legal ones."""

import os
from collections.abc import Iterable
from difflib import get_close_matches

from coherence.errors import InputError

LEGAL = {
    "blocking-memset": "hipMemset waits, as it did up to ROCm 5.3",
    "memset-waits-unless-at-base": "only a memset of device memory at offset 0 returns early",
    "blocking-device-copy": "a device-to-device hipMemcpy waits, as it did up to ROCm 5.5",
    "pool-free-waits": "hipFree of pool memory waits for the device, as it did before ROCm 7",
    "waits-as-real-hip": "memsets, copies and frees wait where those of HIP 6.3.3 do",
    "small-upload-returns-early": "hipMemcpyAsync only stages up to 1 MiB of pageable memory, as "
    "from ROCm 6.4",
    "null-sync-waits-for-all": "synchronizing the null stream waits for the whole device",
    "lazy": "work runs as late as the contract allows",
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
    "stale-module": "the runtime knows images by address, and gives back an unloaded module",
    "matmul-ignores-stream": "the library runs its product on the null stream",
    "descriptor-read-late": "the library reads the descriptor when the product runs",
    "sync-early-on-one-rank": "hipStreamSynchronize does not wait, on the last rank alone",
    "sync-early-on-one-device": "no synchronization waits on a rank's second GPU",
    "sync-early-in-one-size-range": "hipStreamSynchronize does not wait for 4 to 8 KiB of work",
    "sync-early-one-in-fifty": "every fiftieth hipStreamSynchronize of pending work does not wait",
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

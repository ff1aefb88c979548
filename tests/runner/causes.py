"""The right cause of a violation under each faulty quirk, worked out from what the quirk does.

A cause is the name of a rule; "A or B", if the test cannot tell two apart; or a step. "visible"
marks a rule that is said to promise visibility too: the call did wait, as far as could be seen.
"""

from coherence.oracle.rules import ROWS

_QUIRKS = {
    "stream-sync": [
        "stream-sync-returns-early",
        "null-sync-returns-early",
        "per-thread-sync-returns-early",
        "sync-early-on-one-rank",
        "sync-early-in-one-size-range",
        "fifth-stream-sync-returns-early",
        "first-stream-sync-returns-early",
        "stream-sync-stops-at-eight",
        "sync-early-one-in-fifty",
    ],
    "device-sync": [
        "device-sync-returns-early",
        "device-sync-skips-nonblocking",
        "sync-early-on-one-device",
    ],
    "stream-sync; device-sync; event-sync": ["sync-early-on-sixth-gpu"],
    "event-sync": [
        "event-sync-returns-early",
        "event-fires-early",
        "ninth-stream-event-fires-early",
        "first-event-sync-returns-early",
    ],
    "stream-query": ["stream-query-lies", "ninth-stream-query-lies"],
    "event-query": ["event-query-lies"],
    "wait-event": [
        "stream-wait-ignored",
        "cross-device-wait-ignored",
        "first-event-wait-ignored",
        "ninth-waiter-ignored",
        "seventeenth-wait-ignored",
    ],
    "peer-copy-waits": ["peer-copy-ignores-other-gpu"],
    # Each takes both calls, since the wait holds for a handle that is not destroyed.
    "device-sync or destroy-stream": ["destroy-drops-pending-work", "device-sync-skips-destroyed"],
    "null-stream or destroy-stream": ["null-ignores-destroyed"],
    "wait-event or destroy-event": ["destroy-ends-waits", "new-event-ends-old-waits"],
    "ipc-event": ["ipc-event-ignored", "ipc-wait-ignored-from-33rd-record"],
    # Only a wait can show which record an event stands for, so neither rule can be cleared.
    "record-again or event-sync": ["second-record-ignored"],
    "record-again or wait-event": ["wait-follows-later-record"],
    "null-stream": [
        "null-ignores-blocking",
        "blocking-ignores-null",
        "per-thread-ignores-null",
        "small-upload-ignores-null",
    ],
    "stream-order": [
        "copy-overtakes-kernel",
        "kernel-overtakes-copy",
        "kernel-overtakes-memset",
        "memset-overtakes-kernel",
        "peer-overtakes-kernel",
        "staged-copy-runs-early",
        "matmul-ignores-stream",
        "copy-2d-ignores-stream",
    ],
    "copy-to-host": ["copy-to-host-returns-early"],
    "copy-from-pinned": ["copy-from-host-returns-early"],
    "free-device": ["free-returns-early"],
    "pool-reuse": ["pool-reuses-too-soon"],
    "stream-sync visible": ["tail-stays-invisible", "stream-sync-skips-flush"],
    "event-sync or release-system visible": ["system-event-skips-flush"],
    "graph-order": ["graph-drops-fan-out-edge", "graph-first-launch-drops-edges"],
    "graph-launch": [
        "graph-ignores-earlier-work",
        "graph-later-roots-start-early",
        "later-work-skips-graph-branch",
        "graph-copy-to-host-stale",
    ],
    # It takes both calls: a kernel waits for the graph, and the synchronization for a kernel.
    "graph-launch or stream-sync": ["stream-sync-skips-graph-branch"],
    "host-function": ["host-function-holds-nothing", "host-function-runs-early"],
    "rccl": ["rccl-ignores-earlier-work", "rccl-holds-nothing"],
    "kernel-flag": ["fence-keeps-writes"],
    "host-flag": ["fence-keeps-reads"],
    "mpi-wait": [
        "mpi-isend-wait-early",
        "mpi-irecv-wait-early",
        "mpi-ibcast-wait-early",
        "mpi-ialltoall-wait-early",
        "mpi-iallreduce-wait-early",
        "mpi-restarted-recv-wait-early",
        "mpi-waitall-skips-last",
        "mpi-test-succeeds-early",
        "mpi-flush-leaves-get-pending",
    ],
    "mpi-epoch": ["mpi-fence-completes-nothing", "mpi-win-wait-early"],
}
# These break no ordering, so no rule may be named. A drain hides those with a question mark, so the
# kit can say only which step's output was wrong.
_STEPS = {
    "stale-host-write": "step 1, kernel",
    "repeated-copy-dropped": "step 3, hipMemcpy?",
    "memset-ignores-offset": "step 1, hipMemset",
    "stale-module": "step 6, hipModuleLaunchKernel",
    "descriptor-read-late": "step 2, hipblasLtMatmul?",
    "memset-rounds-up": "step 1, hipMemset",
    "memset-drops-tail": "step 1, hipMemset",
    "memset-of-zero-dropped": "step 1, hipMemset",
    "memset-extends-sign": "step 1, hipMemset",
    "memset-2d-ignores-pitch": "step 1, hipMemset2D",
    "pinned-memset-2d-fills-one-row": "step 1, hipMemset2D",
    "copy-rounds-up": "step 1, hipMemcpy",
    "copy-ignores-offset": "step 2, hipMemcpy",
    "copy-stops-at-4-mib": "step 1, hipMemcpy",
    "copy-2d-drops-last-row": "step 1, hipMemcpy2D",
    "copy-2d-mixes-pitches": "step 1, hipMemcpy2D",
    "graph-replay-skips-node": "step 6, in the graph: kernel",
    "graph-memset-stops-short": "step 3, in the graph: hipMemsetAsync",
    "pool-loses-first-writes": "step 4, kernel",
    "rccl-in-place-wrong": "step 7, ncclAllReduce",
    "rccl-message-stops-at-4-mib": "step 1, ncclSend and ncclRecv",
    "integer-atomics-lost": "step 1, atomicAdd",
    "float-atomics-lost": "step 1, atomicAdd",
    "mpi-message-swaps-pieces": "step 1, MPI_Send",
    "mpi-message-drops-tail": "step 1, MPI_Send",
    "mpi-message-stops-at-16-mib": "step 1, MPI_Recv",
    "mpi-recv-rounds-up": "step 1, MPI_Recv",
    "mpi-vector-send-ignores-stride": "step 1, MPI_Send",
    "mpi-vector-recv-fills-gaps": "step 1, MPI_Recv",
    "mpi-restart-sends-first-data": "step 3, MPI_Start",
    "mpi-long-reduce-drops-rank": "step 9, MPI_Reduce",
    "mpi-long-bcast-loses-half": "step 11, MPI_Bcast",
    "mpi-in-place-allreduce-omits-own": "step 3, MPI_Allreduce",
    "mpi-in-place-reduce-doubles-root": "step 3, MPI_Reduce",
    "mpi-allgather-starts-with-own": "step 3, MPI_Allgather",
    "mpi-alltoallv-packs-blocks": "step 3, MPI_Alltoallv",
    "mpi-put-drops-tail": "step 1, MPI_Put",
    "mpi-short-message-clears-rest": "step 3, MPI_Recv",
    "mpi-short-message-overtakes": "step 2, MPI_Irecv",
    "mpi-wildcard-recv-stops-at-8-kib": "step 1, MPI_Recv",
}
# In the row of `CATCHES`, in test_quirks.py.
CAUSES = {quirk: cause for cause, quirks in _QUIRKS.items() for quirk in quirks} | _STEPS
# Further rows, in which a sound call stands between the faulty one and the wrong data.
FURTHER = {
    "mpi-recv-rounds-up": {
        "sendrecv[setting=alone,source=device,target=device,shape=ragged]": "step 1, MPI_Sendrecv"
    },
    "mpi-vector-recv-fills-gaps": {
        "sendrecv[setting=alone,source=device,target=device,layout=rows,shape=ragged]": (
            "step 1, MPI_Sendrecv"
        )
    },
    "stream-sync-returns-early": {"each_wait[producer=graph,size=64,sync=stream]": "stream-sync"},
    "stream-wait-ignored": {
        "wait_passed_on[sync=stream]": "wait-event",
        "wait_passed_on[sync=event]": "wait-event",
        "kernel_then_graph[first=nonblocking,launch=nonblocking,sync=wait_event]": "wait-event",
        "work_then_host_function[producer=kernel,on=other,sync=wait_event]": "wait-event",
    },
    "event-fires-early": {"wait_passed_on[sync=stream]": "wait-event"},
    "second-record-ignored": {"wait_passed_on[sync=stream]": "record-again or wait-event"},
    "blocking-ignores-null": {
        "kernel_then_graph[first=null,launch=blocking,sync=none]": "null-stream"
    },
    "graph-ignores-earlier-work": {
        "kernel_then_graph[first=null,launch=blocking,sync=none]": "graph-launch"
    },
    # The other rows that HIP 7.2.4 failed.
    "graph-later-roots-start-early": {
        "many_writers_one_reader[writers=5,launches=2]": "graph-launch",
        "kernel_then_graph[first=same,launch=null,sync=none]": "graph-launch",
        "kernel_then_graph[first=nonblocking,launch=nonblocking,sync=wait_event]": "graph-launch",
    },
    "later-work-skips-graph-branch": {"side_branch_ends_last[then=event]": "graph-launch"},
    "host-function-holds-nothing": {
        "each_wait[producer=host_function,size=64,sync=event]": "host-function"
    },
    "stream-sync-skips-flush": {
        "memset_erases_sum[memory=device,offset=0,sync=stream]": "stream-sync visible"
    },
    "stale-host-write": {
        "cpu_sets_flag[memory=pinned,fence=True,cached=True,writer=cpu]": "step 3, running kernel"
    },
    "pinned-memset-2d-fills-one-row": {
        "each_wait[producer=memset_2d,size=64,sync=event]": "step 1, hipMemset2DAsync"
    },
    "ipc-event-ignored": {"ipc_event_recorded_again[records=40]": "ipc-event"},
    "rccl-ignores-earlier-work": {"bucket_of_two_streams[waits_for=both]": "rccl"},
    "mpi-iallreduce-wait-early": {
        "iallreduce_then_kernel[memory=device,size=65536,wait=first]": "mpi-wait"
    },
    "mpi-fence-completes-nothing": {
        "window_overwritten_under_get[epoch=fence,memory=pinned,close=first]": "mpi-epoch",
        "get_in_epoch_then_kernel[epoch=fence,memory=pinned]": "mpi-epoch",
    },
    "mpi-win-wait-early": {
        "window_overwritten_under_get[epoch=pscw,memory=pinned,close=first]": "mpi-epoch"
    },
    "mpi-waitall-skips-last": {"waitall_then_kernel[messages=12,waits_for=all]": "mpi-wait"},
}


def cause(test):
    """A stored violation's causes, as the tables have them."""
    return "; ".join(_cause(each, test["step_facts"]) for each in test["causes"])


def _cause(cause, steps):
    if "rules" in cause:
        plain = {row.name: row.text for row in ROWS}
        return " or ".join(
            rule["name"] + " visible" * (rule["text"] != plain.get(rule["name"], rule["text"]))
            for rule in cause["rules"]
        )
    graph = "in the graph: " * ("branch" in steps[cause["first"] - 1])
    return f"step {cause['first']}, {graph}{cause['call']}{'?' * (cause['kind'] == 'unknown')}"

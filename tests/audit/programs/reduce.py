"""A memset, then a reduction in place:   python reduce.py racy|correct

It reaches the runtime through ctypes, and exits with 1 if the sum is wrong.
"""

import ctypes
import sys
import time
from ctypes import byref, c_int, c_size_t, c_void_p

from mpi4py import MPI

COUNT, ONES = 16, 0x01010101
SIZE = c_size_t(4 * COUNT)
hip = ctypes.CDLL("libamdhip64.so")


def ok(status):
    if status:
        raise RuntimeError(f"a HIP call failed with status {status}")


def allocate():
    memory = c_void_p()
    ok(hip.hipMalloc(byref(memory), SIZE))
    return (c_int * COUNT).from_address(memory.value)


def main(mode):
    world, stream = MPI.COMM_WORLD, c_void_p()
    ok(hip.hipStreamCreate(byref(stream)))
    sums, passed = allocate(), allocate()

    ok(hip.hipMemsetAsync(sums, 1, SIZE, stream))  # EARLIER
    time.sleep(0.002)  # orders nothing, but lets the racy mode pass most of the time
    if mode == "correct":
        ok(hip.hipStreamSynchronize(stream))
    world.Allreduce(MPI.IN_PLACE, [sums, MPI.INT])  # LATER
    ok(hip.hipStreamSynchronize(stream))

    # Ordered in both modes. Only Waitall puts the memsets after the messages.
    receive = world.Irecv([passed, MPI.INT], (world.rank - 1) % world.size)
    send = world.Isend([sums, MPI.INT], (world.rank + 1) % world.size)
    MPI.Request.Waitall([receive, send])
    right = list(passed) == [world.size * ONES] * COUNT
    ok(hip.hipMemsetAsync(sums, 0, SIZE, stream))
    ok(hip.hipMemsetAsync(passed, 0, SIZE, stream))
    ok(hip.hipStreamSynchronize(stream))

    if world.rank == 0:
        print("right" if right else "wrong", flush=True)
    return 0 if right else 1


if __name__ == "__main__":
    if sys.argv[1:] not in (["racy"], ["correct"]):
        sys.exit("usage: reduce.py racy|correct")
    sys.exit(main(sys.argv[1]))

"""Calls for which mpi4py passes arrays of MPI_Count, on two ranks."""

import ctypes
from array import array

from mpi4py import MPI

ctypes.CDLL("libamdhip64.so").hipDeviceSynchronize()
world, rank = MPI.COMM_WORLD, MPI.COMM_WORLD.rank
own = array("i", [10 * rank + 1, 10 * rank + 2])


def received(call, src, *layout):
    into = array("i", [0] * 4)
    if request := call(src, [into, *layout]):
        request.Wait()
    return list(into)


each, backwards = ([1, 1], [0, 1]), ([1, 1], [3, 0])
swapped = [11 + rank, 0, 0, 1 + rank]
assert received(world.Allgatherv, own, ([2, 2], [2, 0]), MPI.INT) == [11, 12, 1, 2]
assert received(world.Gatherv, own, ([2, 2], [0, 2]), MPI.INT) == [[1, 2, 11, 12], [0] * 4][rank]
assert received(world.Ialltoallv, [own, each, MPI.INT], backwards, MPI.INT) == swapped
types = [MPI.INT] * 2
assert received(world.Alltoallw, [own, [1, 1], [0, 4], types], [1, 1], [12, 0], types) == swapped
line = world.Create_cart([2], periods=[False])
from_neighbour = received(line.Neighbor_alltoallv, [own, each, MPI.INT], backwards, MPI.INT)
assert from_neighbour == [[11, 0, 0, 0], [0, 0, 0, 2]][rank]
packed, unpacked = bytearray(12), array("i", [0, 0])
assert MPI.INT.Pack(own, packed, 4, world) == 12 == MPI.INT.Unpack(packed, 4, unpacked, world)
assert unpacked == own
print("right", flush=True)

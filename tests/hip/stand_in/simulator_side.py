"""Takes the stand-in libraries' calls, and hands them to the simulator."""

import ctypes
import traceback
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p, string_at
from functools import cache

import numpy as np

from coherence.gpu.binding import Queue
from coherence.gpu.blas import Product
from coherence.gpu.host import view
from coherence.gpu.sim import Sim
from coherence.site.launcher import is_last_rank

INVALID_VALUE, UNKNOWN = 1, 999
sim = Sim(last_rank=is_last_rank())
blas, descriptors = sim.blas(None), []


@cache
def function(name):
    if name.startswith("nccl"):
        return sim.rccl_function(name.removeprefix("nccl"))
    return sim.function(name)


def descriptor():
    descriptors.append(blas.descriptor(None))
    return 0, len(descriptors) - 1


def matmul(number, stream, *shape):
    return blas.matmul(None, None, descriptors[number], Queue(stream, 0), Product(*shape, 0))()


def cancel(a, b, rows, depth, columns):
    def matrix(address, rows, columns):
        return view(address, 4 * rows * columns).view(np.float32).reshape(columns, rows).T

    a, b = matrix(a, rows, depth), matrix(b, depth, columns)
    return (INVALID_VALUE if np.einsum("ij,jk", a, b).any() or not a.all() else 0,)


def opener(name):
    return lambda handle: function(name)(string_at(handle, 64))


def init_rank(ranks, unique_id, rank):
    return function("ncclCommInitRank")(ranks, string_at(unique_id, 128), rank)


SPECIAL = {
    "Has": lambda name, device: (0, sim.has(string_at(name).decode(), device)),
    "IpcOpenMemHandle": opener("IpcOpenMemHandle"),
    "IpcOpenEventHandle": opener("IpcOpenEventHandle"),
    "ModuleGetFunction": lambda of, name: function("ModuleGetFunction")(of, string_at(name)),
    "ncclCommInitRank": init_rank,
    "Descriptor": descriptor,
    "SetBias": lambda number, address: blas.set_bias(descriptors[number], address)() or (0,),
    "Matmul": matmul,
    "Cancel": cancel,
}


@ctypes.CFUNCTYPE(c_int, c_char_p, POINTER(c_int64), c_int, c_void_p)
def answer(name, inputs, count, output):
    try:
        name = name.decode()
        status, *values = (SPECIAL.get(name) or function(name))(*inputs[:count])
        if output and not status:
            (value,) = values
            data = value.encode() if isinstance(value, str) else value
            data = data if isinstance(data, bytes) else bytes(c_int64(data))
            ctypes.memmove(output, data, len(data))
        return status
    except BaseException:  # ctypes would turn it into a success
        traceback.print_exc()
        return UNKNOWN


def attach(slot):
    c_void_p.from_address(slot).value = ctypes.cast(answer, c_void_p).value

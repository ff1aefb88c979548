"""Recognizes the frames that are never the user's, wherever their sources are."""

import re
from functools import cache
from pathlib import PurePosixPath

from coherence.audit.findings import Frame
from coherence.audit.output.names import bare
from coherence.audit.recorder.modules import INTERNAL, MPI

# The ids in users' files of known faults depend on these three, so do not change them.
NOT_OWN_FILE = re.compile(
    r"/include/(c\+\+|hip|crt|thrust|cub|rocprim|hipcub|RAJA|camp|stand_in)/|^/usr/include/"
    r"|/cuda_runtime\.h$|\.cudafe1\.stub\.c$|/[Kk]okkos[\w.-]*/(core|containers|algorithms)/src/"
    r"|/Kokkos_\w+\.[hc]pp$|/(site|dist)-packages/|/lib/python3[.\d]*/|^<frozen "
)
NOT_OWN_FUNCTION = re.compile(r"__device_stub_|^(Kokkos|RAJA|thrust|std|stand_in)::")
NOT_OWN_MODULE = re.compile(
    r"lib(c|m|stdc\+\+|c\+\+|gfortran|pthread|gomp|omp)[.-]|ld-"
    rf"|{MPI}|lib(kokkos|RAJA|umpire|darshan)"
    r"|lib(roc|hip|cu)(blas|fft|sparse|solver|rand|dnn)"
)

RUNTIME = re.compile(
    rf"{INTERNAL}|lib(crayacc|openacc|julia)|lib(craymp|craymath|csup|u|f|fi)[.]so"
    r"|lib(acc(host|device|cuda|devaux)\w*|nvomp|nvf|iomp5|flang\w*)[.-]"
)
INTERPRETER = re.compile(r"/((libffi|_ctypes\.|_cffi_backend\.|libpython)[^/]*|python[\d.]*t?)$")
BINDING = re.compile(r"/(mpi4py|hip|(rocm|cuda)/bindings)/.*\.(cpython-|abi3\.)|/lib/julia/")
STATIC_RUNTIME = re.compile(
    r"libcudart_static_|__cuda|cudart::|cu(da|blas|fft|sparse|solver|rand|dnn|tensor)[A-Z]"
)
STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3[.\dt]*/(?!(site|dist)-packages/)|^<frozen ")
START_UP = ("_start", "__libc_start_main", "__libc_start_call_main")


def is_own(frame: Frame, kernel: str | None) -> bool:
    """Whether it may be the application's, going by its names alone."""
    if in_library(frame) or NOT_OWN_FUNCTION.search(bare(frame.function)):
        return False
    return not is_stub(frame, kernel) and not NOT_OWN_FILE.search(frame.file or "")


def in_library(frame: Frame) -> bool:
    return bool(NOT_OWN_MODULE.match(PurePosixPath(frame.module).name))


def in_interpreter(frame: Frame) -> bool:
    return bool(INTERPRETER.search(frame.module))


@cache
def in_runtime(frame: Frame) -> bool:
    """Whether it is in the runtime of a GPU or of a language."""
    if in_library(frame) or in_interpreter(frame) or BINDING.search(frame.module):
        return True
    if STANDARD_LIBRARY.search(frame.file or ""):
        return True
    if not frame.file and STATIC_RUNTIME.match(bare(frame.function)):
        return True
    return bool(RUNTIME.match(PurePosixPath(frame.module).name))


def is_stub(frame: Frame, kernel: str | None) -> bool:
    """On the host, a frame with the kernel's name is the compiler's launch stub."""
    if not kernel or not frame.function:
        return False
    # For an inlined function, debug information may give only the unqualified name.
    return frame.function == kernel or (
        "(" not in frame.function and bare(frame.function) == bare(kernel).rpartition("::")[2]
    )

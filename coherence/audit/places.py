"""Finds the line of a call site: the innermost frame that is the application's own code."""

import re
from functools import cache
from pathlib import PurePosixPath

from coherence.audit.findings import Frame, Place
from coherence.audit.recorder.modules import MPI
from coherence.audit.replay.report import RankReport, text
from coherence.audit.symbols import Symbols, addresses_of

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
START_UP = ("_start", "__libc_start_main", "__libc_start_call_main")


def place(report: RankReport, symbols: Symbols, number: int, kernel: str | None = None) -> Place:
    site = report.site(number)
    stack = [Frame(text(name), text(file), line, "python", 0) for name, file, line in site.python]
    for address in addresses_of(site, report.modules):
        stack += symbols.frames(*address)
    while len(stack) > 1 and (stack[-1].function in START_UP or _in_library(stack[-1])):
        stack.pop()
    own = next((frame for frame in stack if is_own(frame, kernel)), stack[0] if stack else None)
    file, line = (own.file, own.line) if own else (None, None)
    return Place(call=site.call, file=file, line=line, frame=own, stack=stack)


def is_own(frame: Frame, kernel: str | None) -> bool:
    """On the host, a frame with the kernel's name is the compiler's launch stub."""
    if _in_library(frame) or NOT_OWN_FUNCTION.search(_bare(frame.function)):
        return False
    return not _is_stub(frame, kernel) and not NOT_OWN_FILE.search(frame.file or "")


def _in_library(frame: Frame) -> bool:
    return bool(NOT_OWN_MODULE.match(PurePosixPath(frame.module).name))


def _is_stub(frame: Frame, kernel: str | None) -> bool:
    if not kernel or not frame.function:
        return False
    # For an inlined function, debug information may give only the unqualified name.
    return frame.function == kernel or (
        "(" not in frame.function and _bare(frame.function) == _bare(kernel).rpartition("::")[2]
    )


@cache
def _bare(function: str) -> str:
    """The function's name, without its return type, template arguments and parameters."""
    found = 1
    while found:
        function, found = re.subn(r"<[^<>]*>|\([^()]*\)", "", function)
    return function.removesuffix(" const").rpartition(" ")[2]


def own_frames(call: Place, kernel: str | None) -> list[Frame]:
    """The application's own frames, or all frames if it is itself installed as a library."""
    return [it for it in call.stack if is_own(it, kernel)] or call.stack

"""Names a call of CUDA's driver after the function that the application called.

A static runtime and NVIDIA's libraries are traced at the driver, below the user's own call."""

import re
from itertools import takewhile
from pathlib import PurePosixPath

from coherence.audit.findings import Frame
from coherence.audit.recorder.modules import CUDA_LIBRARIES

DRIVER = re.compile(r"cu[A-Z]")
LIBRARY = re.compile("|".join(CUDA_LIBRARIES))
PUBLIC = re.compile(rf"(?:__)?((?:cuda|{LIBRARY.pattern})[A-Zis]\w*?)(_v\d|_64|_ptsz|_ptds)*")
INSIDE_RUNTIME = re.compile(r"libcudart_static_|__cudart\d|cudart::")


def as_called(call: str, stack: list[Frame]) -> tuple[str, list[Frame]]:
    """Returns the name, and the stack from that function's caller on, as for any other call."""
    inside = list(takewhile(_is_vendors, stack)) if DRIVER.match(call) else []
    rest = stack[len(inside) :]
    # If the stack ends inside the library, its last frame is not the function that was called.
    if inside and rest and (public := PUBLIC.fullmatch(inside[-1].function)):
        return public[1], rest
    return call, stack


def is_library(path: str) -> bool:
    name = PurePosixPath(path).name
    return name.startswith("lib") and bool(LIBRARY.match(name, len("lib")))


def _is_vendors(frame: Frame) -> bool:
    """A function that has a source file is the user's, whatever its name."""
    named = INSIDE_RUNTIME.match(frame.function) or PUBLIC.fullmatch(frame.function)
    return is_library(frame.module) or bool(named and not frame.file)

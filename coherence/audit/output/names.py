"""Short names for the application's source lines, kernels, streams and ranks."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

from coherence.audit.call_names import LIBRARY
from coherence.audit.findings import GENERATED, Frame, KernelSite, Place, Side, StreamId
from coherence.audit.replay import ranges
from coherence.report.words import some

LONGEST = 80  # a kernel of Kokkos or RAJA has a name of thousands of characters
MAX_RANGES = 8


def where(place: Place) -> str:
    """Such as halo.cpp:88, or without debug information, exchange (app+0x1a2b)."""
    if place.file:
        caller = place.caller if isinstance(place, Side) else None
        via = f" (from {_line(caller.file, caller.line)})" if caller and caller.file else ""
        return _line(place.file, place.line) + via
    if place.frame is None:
        return "an unknown place"
    if place.frame.module == GENERATED:
        return f"call {place.frame.offset} of generated code"
    if place.no_line == "library":
        inside = (place.frame.file and clipped(bare(place.frame.function))) or _base(
            place.frame.module
        )
        return f"a place inside {inside}"
    address = f"{_base(place.frame.module)}+{place.frame.offset:#x}"
    return f"{function(place.frame.function)} ({address})" if place.frame.function else address


def full_path(frame: Frame) -> str:
    if frame.file:
        return frame.file + (f":{frame.line}" if frame.line else "")
    return f"{frame.module}+{frame.offset:#x}"


def function(signature: str) -> str:
    """A demangled name without its parameters, cut to fit a line."""
    name = signature.removeprefix("void ").removesuffix(" const")
    if name.endswith(")"):
        depth = 0
        for at in range(len(name) - 1, 0, -1):
            depth += {")": 1, "(": -1}.get(name[at], 0)
            if depth == 0:
                name = name[:at]
                break
    return clipped(name)


@cache
def bare(function: str) -> str:
    """The function's name, without its return type, template arguments and parameters."""
    found = 1
    while found:
        function, found = re.subn(r"<[^<>]*>|\([^()]*\)", "", function)
    return function.removesuffix(" const").rpartition(" ")[2]


def kernel(name: str | None, call: str) -> str:
    return f"{function(name)}<<<>>>" if name and not LIBRARY.match(call) else call


def call(it: Side | KernelSite) -> str:
    return it.title or kernel(it.kernel, it.call)


def stream(queue: StreamId) -> str:
    if queue.kind == "null":
        return "the null stream"
    if queue.kind == "queue":
        return f"queue {queue.number}" if queue.number >= 0 else "the default queue"
    return "the per-thread stream" if queue.kind == "per_thread" else f"stream {queue.number}"


def ranks(numbers: Iterable[int]) -> str:
    """Such as rank 3, or ranks 0-7, 12."""
    return ranks_in(ranges.of_numbers(numbers))


def ranks_in(edges: ranges.Ranges) -> str:
    if not edges:
        return "no rank"
    return f"{'rank' if ranges.sizes(edges) == [1] else 'ranks'} {some(spans(edges), MAX_RANGES)}"


def spans(edges: ranges.Ranges) -> list[str]:
    each = zip(edges[::2], edges[1::2], strict=True)
    return [f"{start}-{stop - 1}" if stop - start > 1 else str(start) for start, stop in each]


def clipped(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[: LONGEST - 3]}..."


def _line(file: str, line: int | None) -> str:
    return _base(file) + (f":{line}" if line else "")


def _base(path: str) -> str:
    return clipped(PurePosixPath(path).name or path)

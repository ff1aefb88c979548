"""The C++ names of a test's buffers, streams, graphs and datatypes."""

import re

from coherence.program import Buffer, Span, Stream

IPC_STREAM = Stream("nonblocking", 0, -1)  # the stream in which a rank reads its peer's memory


def buffer(of: Buffer, on_gpu: bool = False) -> str:
    name = f"buf{of.number}" if of.end_of is None else f"end{of.end_of + 1}"
    if of.end_of is None and (words := re.findall(r"[A-Za-z0-9]+", of.name)):
        name = "_".join([name, *words])  # the number keeps it apart from keywords and helpers
    return f"{name}_on_gpu" if on_gpu and of.memory == "registered" else name


def pointer(span: Span, on_gpu: bool = False) -> str:
    return buffer(span.buffer, on_gpu) + (f" + {span.start}" if span.start else "")


def stream(of: Stream) -> str:
    if of == IPC_STREAM:
        return "ipc_stream"
    return {"null": "nullptr", "per_thread": "hipStreamPerThread"}.get(of.kind, str(of))


def executable(first_launch: int) -> str:
    return f"exec{first_launch + 1}"


def vector(strided: Span) -> str:
    return f"vector_{strided.count}x{strided.block}_every_{strided.stride}"

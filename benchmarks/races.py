"""The programs that benchmarks/speed.py times. Each runs on any GPU."""

from coherence import Program, case

SIZES = [64, 1 << 20]


@case(size=SIZES, sync=[False, True])
def kernel_then_copy(p: Program, size: int, sync: bool) -> None:
    """A kernel on a non-blocking stream, then a null-stream copy to the host."""
    buf, stream = p.alloc("device", size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    if sync:
        p.sync(stream)
    p.memcpy(p.alloc("pinned", size), buf)


@case(size=SIZES)
def memset_then_copy(p: Program, size: int) -> None:
    """A memset of device memory, then a copy on a non-blocking stream."""
    buf = p.alloc("device", size)
    p.memset(buf)
    p.memcpy(p.alloc("pinned", size), buf, p.stream("nonblocking"))


@case(write=["kernel", "memset"], size=SIZES)
def write_then_read(p: Program, write: str, size: int) -> None:
    """The GPU writes pinned memory, and the CPU reads it."""
    buf, stream = p.alloc("pinned", size), p.stream("nonblocking")
    if write == "kernel":
        p.kernel(stream, write=buf)
    else:
        p.memset(buf, stream)
    p.host_read(buf)

"""Coherence while a kernel runs: flags between it and the CPU, and atomics.

Only a system fence on fine-grained memory is promised to work. The other tests are racy, and no
delay can force them, so they show only what this machine does.
"""

from coherence import Program, case
from mpi_cases._patterns import observe

KINDS = ["device", "fine", "uncached", "pinned", "noncoherent"]
BOTH = [True, False]


@case.full_on_hip(memory=KINDS, fence=BOTH, observer=["cpu"], size=[4096])
@case.full_on_hip(memory=["pinned", "fine"], fence=[True], observer=["send"], size=[4096])
@case.full(memory=["pinned", "fine"], fence=BOTH, observer=["cpu"], size=[64, 65536])
def kernel_sets_flag(p: Program, memory: str, fence: bool, observer: str, size: int) -> None:
    """A kernel writes data and then a flag, and keeps running while the CPU reads the data."""
    data = p.alloc(memory, size, name="data")
    with p.running_kernel(p.stream("nonblocking"), write=data, fence=fence):
        observe(p, observer, data)


@case.full_on_hip(memory=KINDS, fence=BOTH, cached=BOTH, writer=["cpu"])
@case.full_on_hip(memory=KINDS, fence=BOTH, cached=[True], writer=["recv"])
def cpu_sets_flag(p: Program, memory: str, fence: bool, cached: bool, writer: str) -> None:
    """The CPU or MPI writes data and then a flag, for a running kernel that may have cached it."""
    data = p.alloc(memory, 1024, name="data")
    with p.running_kernel(p.stream("nonblocking"), read=data, fence=fence, cached=cached):
        if writer == "cpu":
            p.host_write(data)
        else:
            p.recv(data, peer_memory="pinned")


@case.full_on_hip(memory=KINDS, kind=["int", "float"], sync=["stream"])
@case.full_on_hip(memory=["device"], kind=["int", "float"], sync=["none"])
def atomics_then_copy(p: Program, memory: str, kind: str, sync: str) -> None:
    """Several blocks add atomically to each word, and none of their additions may be lost."""
    sums, stream = p.alloc(memory, 1024, name="sums"), p.stream("nonblocking")
    p.atomic_add(stream, sums, kind)
    if sync == "stream":
        p.sync(stream)
    observe(p, "copy" if memory == "device" else "cpu", sums)


@case.full_on_hip(memory=[*KINDS, "managed"])
def hardware_float_atomics(p: Program, memory: str) -> None:
    """With -munsafe-fp-atomics, an MI200 silently drops additions to fine-grained memory.

    Source: AMReX-Codes/amrex pull request 2835.
    """
    p.atomic_add(p.stream("nonblocking"), p.alloc(memory, 1024, name="sums"), "unsafe_float")

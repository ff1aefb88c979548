"""Work that has finished, and may still not be visible.

A gate proves nothing here. The rows without a release are racy, and get their power from natural
trials alone. A row with a release names the one without a fence as its control, so it passes
only on a machine where a missing release was seen to matter, and is inconclusive elsewhere.
"""

from coherence import Program, case

COARSE = ["device", "noncoherent"]
FINE = ["fine", "uncached", "pinned"]
RELEASES = ["none", "device", "default", "system"]


@case(memory=COARSE + FINE, release=RELEASES, size=[64])
@case.full(memory=COARSE + FINE, release=RELEASES, size=[65536])
def event_release(p: Program, memory: str, release: str, size: int) -> None:
    """The CPU reads a kernel's output after an event. Source: HIP docs, Coherence control."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(p.record(stream, release=release))
    p.host_read(buf)
    if release != "none":
        p.control(event_release, memory=memory, release="none", size=size)


@case(memory=COARSE, release=["default"])
@case.full(memory=COARSE, release=["none", "device"])
def event_release_then_send(p: Program, memory: str, release: str) -> None:
    """MPI reads a kernel's output after an event with no system-scope release."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(p.record(stream, release=release))
    p.send(buf)

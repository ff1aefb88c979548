"""Work that has finished, but whose writes may not be visible yet.

A delay cannot force these races, so only ordinary trials can expose a test that has no release.
A test with a release names the one without as its control. It passes only on a machine where the
missing release gave wrong data, and is inconclusive elsewhere.
"""

from coherence import Program, case

COARSE = ["device", "noncoherent"]
FINE = ["fine", "uncached", "pinned"]
RELEASES = ["none", "device", "default", "system"]


@case(memory=COARSE + FINE, release=RELEASES, size=[64])
@case.full(memory=COARSE + FINE, release=RELEASES, size=[65536])
def event_release(p: Program, memory: str, release: str, size: int) -> None:
    """The CPU reads a kernel's output after waiting for an event of each release scope.

    Source: HIP docs, Coherence control.
    """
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

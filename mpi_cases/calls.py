"""Programs of one call each, which test only whether that call waits for the GPU."""

from coherence import Program, Stream, case

KINDS = ["device", "fine", "uncached", "pool", "managed", "pinned", "noncoherent", "registered"]
SIDES = ["device", "pinned", "pageable"]
SIZES = [64, 1 << 20]


def _stream(p: Program, call: str) -> Stream | None:
    return p.stream("nonblocking") if call == "async" else None


@case.smoke(call=["plain"], memory=["device", "pinned"], offset=[0, 64], size=[64])
@case(call=["plain", "async"], memory=KINDS, offset=[0], size=[64])
@case(call=["plain", "async"], memory=["device", "pinned"], offset=[0, 64], size=SIZES)
@case.full(call=["plain", "async"], memory=KINDS, offset=[0, 64], size=[4, *SIZES])
def call_memset(p: Program, call: str, memory: str, offset: int, size: int) -> None:
    """Does the memset wait?"""
    p.memset(p.alloc(memory, offset + size)[offset:], _stream(p, call))


@case.smoke(call=["plain"], src=["device"], dst=["device", "pinned"], offset=[0], size=[64])
@case(call=["plain", "async"], src=SIDES, dst=["device"], offset=[0], size=SIZES)
@case(call=["plain", "async"], src=["device"], dst=SIDES, offset=[0], size=SIZES)
@case(call=["plain", "async"], src=["pinned"], dst=["pinned"], offset=[0], size=[64])
@case(call=["plain"], src=["device"], dst=["device"], offset=[64], size=[64])
@case.full(call=["plain", "async"], src=SIDES, dst=SIDES, offset=[0, 64], size=[*SIZES, 65540])
@case.full(call=["plain", "async"], src=KINDS, dst=["device"], offset=[0], size=SIZES)
@case.full(call=["plain", "async"], src=["device"], dst=KINDS, offset=[0], size=SIZES)
def call_memcpy(p: Program, call: str, src: str, dst: str, offset: int, size: int) -> None:
    """Does the copy wait?"""
    target, source = (p.alloc(memory, offset + size)[offset:] for memory in (dst, src))
    p.memcpy(target, source, _stream(p, call))


@case.smoke(call=["plain"], memory=["device", "pool"], size=[64])
@case(call=["plain"], memory=KINDS, size=[64])
@case(call=["async"], memory=["pool"], size=[64])
@case(call=["plain"], memory=["device", "pool"], size=[1 << 20])
@case.full(call=["plain"], memory=KINDS, size=SIZES)
def call_free(p: Program, call: str, memory: str, size: int) -> None:
    """Does the free wait for GPU work that does not use its buffer?"""
    p.free(p.alloc(memory, size), _stream(p, call))

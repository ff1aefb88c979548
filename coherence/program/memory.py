"""The kinds of memory, and the facts about each."""

from typing import Literal, NamedTuple


class Memory(NamedTuple):
    home: Literal["device", "host", "both"]
    coarse: bool  # a cache may hold a GPU's writes until a system-scope release
    hip_only: bool = False


MEMORY = {
    "device": Memory("device", coarse=True),
    "fine": Memory("device", coarse=False, hip_only=True),
    "uncached": Memory("device", coarse=False, hip_only=True),
    "pool": Memory("device", coarse=True),
    "managed": Memory("both", coarse=False),
    "pinned": Memory("host", coarse=False),
    "noncoherent": Memory("host", coarse=True, hip_only=True),
    "registered": Memory("host", coarse=True),
    "pageable": Memory("host", coarse=False),
}
DEVICE_MEMORY = tuple(kind for kind, facts in MEMORY.items() if facts.home == "device")
HOST_MEMORY = tuple(kind for kind, facts in MEMORY.items() if facts.home == "host")
COARSE = tuple(kind for kind, facts in MEMORY.items() if facts.coarse)
PAGE_LOCKED = tuple(kind for kind in HOST_MEMORY if kind != "pageable")

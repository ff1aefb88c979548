"""The types and values that the back ends' bindings share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

# Takes the inputs, and returns the status and then the outputs, as hip-python and cuda-bindings do.
Function = Callable[..., tuple[Any, ...]]
# A call with its arguments bound. It returns None, or a tuple that starts with a status.
Call = Callable[[], Any]

NOT_READY = 600
PEER_ALREADY_ENABLED, PEER_NOT_ENABLED = 704, 705
# hipMemcpyKind and cudaMemcpyKind, by whether the source and the destination are on the host.
COPY_KINDS = {(True, True): 0, (True, False): 1, (False, True): 2, (False, False): 3}
COPY_DEFAULT = 4
HIP_MEMORY = {"fine": 0x1, "uncached": 0x3, "pinned": 0x40000000, "noncoherent": 0x80000000}
HIP_RELEASES = {"default": 0, "system": 0x80000000, "device": 0x40000000, "none": 0x20000000}


@dataclass(frozen=True, eq=False)
class Queue:
    """A runtime's stream. (`Stream` is a stream in a test's program.)"""

    handle: Any
    device: int


class GpuError(Exception):
    """A call of the runtime or of a library failed."""

"""The one matrix product that the kit asks of a BLASLt, real or simulated."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from coherence.gpu.binding import Call, Queue


@dataclass(frozen=True)
class Product:
    """out = A B + bias. Half of A's columns are 1 and half are -1, and B is `factor` all over."""

    out: int
    rows: int
    columns: int
    factor: int


class Blas(Protocol):
    """Whatever a method creates is destroyed when `owner` closes."""

    def handle(self, owner: ExitStack, device: int) -> Any: ...

    def descriptor(self, owner: ExitStack) -> Any: ...

    def set_bias(self, descriptor: Any, address: int) -> Call: ...

    def matmul(
        self, owner: ExitStack, handle: Any, descriptor: Any, queue: Queue, product: Product
    ) -> Call:
        """Set a bias first: without one, ROCm 5.7 may choose a kernel that adds none."""

"""The simulated BLASLt: it computes the product's known value, the bias in every column."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from coherence.gpu.binding import Call, Queue
from coherence.gpu.blas import Product
from coherence.gpu.sim.memory import Area
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.schedule import Work


@dataclass
class Descriptor:
    bias: int = 0


class SimBlas:
    def __init__(self, node: Node, as_c_function: Callable[[Call], Call]) -> None:
        self.node, self.as_c_function = node, as_c_function

    def handle(self, owner: ExitStack, device: int) -> None:
        """Simulated products run whole, so they need no workspace."""

    def descriptor(self, owner: ExitStack) -> Descriptor:
        return Descriptor()

    def set_bias(self, descriptor: Descriptor, address: int) -> Call:
        return lambda: setattr(descriptor, "bias", address)

    def matmul(
        self, owner: ExitStack, handle: None, descriptor: Descriptor, queue: Queue, product: Product
    ) -> Call:
        node, memory = self.node, self.node.memory

        def launch() -> None:
            stream = node.uncaptured(0 if "matmul-ignores-stream" in node.quirks else queue.handle)
            read = (
                descriptor if "descriptor-read-late" in node.quirks else Descriptor(descriptor.bias)
            )

            def run() -> None:
                bias = memory.load(stream.device, Area(read.bias, 4 * product.rows))
                out = np.tile(bias, product.columns)
                memory.store(stream.device, Area(product.out, len(out)), out)

            node.schedule.submit(Work("kernel", stream, run))

        return self.as_c_function(launch)

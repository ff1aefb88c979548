"""A host-coherent node with several GPUs, behind HIP's C API. Each call is a method."""

from coherence.gpu.sim.node.allocations import Allocations
from coherence.gpu.sim.node.devices import Devices
from coherence.gpu.sim.node.graphs import Graphs
from coherence.gpu.sim.node.ipc import Ipc
from coherence.gpu.sim.node.launches import Launches
from coherence.gpu.sim.node.streams import Streams
from coherence.gpu.sim.node.transfers import Transfers


class Node(Devices, Ipc, Allocations, Transfers, Streams, Graphs, Launches):
    """Outputs are returned; `Sim` puts the status in front of them."""

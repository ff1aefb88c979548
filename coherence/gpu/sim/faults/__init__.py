"""The faulty quirks, as overrides of the healthy simulator's methods. quirks.py describes each."""

from coherence.gpu.sim.faults.graphs import GraphFaults
from coherence.gpu.sim.faults.handles import HandleFaults
from coherence.gpu.sim.faults.lifetimes import LifetimeFaults
from coherence.gpu.sim.faults.memory import FaultyMemory
from coherence.gpu.sim.faults.order import FaultySchedule
from coherence.gpu.sim.faults.rccl import FaultyRccl
from coherence.gpu.sim.faults.transfers import TransferFaults

__all__ = ["FaultyNode", "FaultyRccl"]


class FaultyNode(LifetimeFaults, GraphFaults, TransferFaults, HandleFaults):
    schedule_type, memory_type = FaultySchedule, FaultyMemory

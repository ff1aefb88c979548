"""The faulty quirks, as overrides of the healthy node's methods. quirks.py describes each."""

from coherence.gpu.sim.faults.lifetimes import LifetimeFaults
from coherence.gpu.sim.faults.memory import FaultyMemory
from coherence.gpu.sim.faults.order import FaultySchedule
from coherence.gpu.sim.faults.transfers import TransferFaults
from coherence.gpu.sim.faults.waits import WaitFaults


class FaultyNode(LifetimeFaults, TransferFaults, WaitFaults):
    schedule_type, memory_type = FaultySchedule, FaultyMemory

"""The calls that choose, describe and connect GPUs."""

import os

from coherence.gpu.binding import PEER_ALREADY_ENABLED, PEER_NOT_ENABLED
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.status import INVALID_DEVICE, Failure


class Devices(State):
    def GetDeviceCount(self) -> int:
        return 1 if "one-gpu" in self.quirks else 8

    def RuntimeGetVersion(self) -> int:
        return 0

    def SetDevice(self, device: int) -> None:
        if not 0 <= device < self.GetDeviceCount():
            raise Failure(INVALID_DEVICE)
        self.thread.device = device

    def DeviceGetName(self, device: int) -> str:
        return "simulated GPU"

    def DeviceGetPCIBusId(self, device: int) -> str:
        return f"sim:{os.getpid()}:{device}"  # no two processes share a simulated GPU

    def DeviceCanAccessPeer(self, device: int, peer: int) -> int:
        return int(device != peer)

    def DeviceEnablePeerAccess(self, peer: int, flags: int) -> None:
        if (self.device, peer) in self.peers:
            raise Failure(PEER_ALREADY_ENABLED)
        self.peers.add((self.device, peer))

    def DeviceDisablePeerAccess(self, peer: int) -> None:
        if (self.device, peer) not in self.peers:
            raise Failure(PEER_NOT_ENABLED)
        self.peers.remove((self.device, peer))

"""Faults in memsets and copies."""

from typing import Any

from coherence.gpu.sim.memory import Area
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.schedule import Stream, Work


class TransferFaults(Node):
    last_copy: tuple[int, int] | None = None  # unless a memset or a kernel has come since

    def ModuleLaunchKernel(self, function: int, *launch: Any) -> None:
        self.last_copy = None
        super().ModuleLaunchKernel(function, *launch)

    def _fill(self, area: Area, byte: int, stream: Stream) -> Work:
        self.last_copy = None
        if "memset-ignores-offset" in self.quirks:
            area = self._at_base(area)
        return super()._fill(area, byte, stream)

    def _copy(self, kind: str, dst: Area, src: Area, stream: Stream) -> Work:
        ends = dst.address, src.address
        repeated, self.last_copy = self.last_copy == ends, ends
        upload = self.memory.on_host(src.address) and not self.memory.on_host(dst.address)
        if repeated and upload and "repeated-copy-dropped" in self.quirks:
            return Work(kind, stream)
        return super()._copy(kind, dst, src, stream)

    def _memcpy_waits(self, to_host: bool, from_host: bool) -> bool:
        quirk = "copy-to-host-returns-early" if to_host else "copy-from-host-returns-early"
        early = (to_host or from_host) and quirk in self.quirks
        return not early and super()._memcpy_waits(to_host, from_host)

    def _at_base(self, area: Area) -> Area:
        return area._replace(address=self.memory.find(area.address).address)

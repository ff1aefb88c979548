"""Faults in memsets and copies."""

from mmap import PAGESIZE
from typing import Any

import numpy as np

from coherence.gpu.sim.memory import Area
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.schedule import Stream, Work

LONGEST_COPY, SMALL_UPLOAD = 4 << 20, 16 << 10


class TransferFaults(Node):
    last_copy: tuple[int, int] | None = None  # unless a memset or a kernel has come since

    def ModuleLaunchKernel(self, function: int, *launch: Any) -> None:
        self.last_copy = None
        super().ModuleLaunchKernel(function, *launch)

    def _fill(self, area: Area, byte: int, stream: Stream) -> Work:
        self.last_copy = None
        if "memset-ignores-offset" in self.quirks:
            area = self._at_base(area)
        if "memset-rounds-up" in self.quirks:
            (area,) = _rounded_up(4, area)
        if "memset-drops-tail" in self.quirks:
            area = area._replace(width=area.width - area.width % 4)
        if "memset-2d-ignores-pitch" in self.quirks:
            area = Area(area.address, area.size)
        if "pinned-memset-2d-fills-one-row" in self.quirks and self.memory.on_host(area.address):
            area = Area(area.address, area.width)
        if byte == 0 and "memset-of-zero-dropped" in self.quirks:
            return Work("memset", stream)
        if byte >= 128 and "memset-extends-sign" in self.quirks:
            words = np.full(area.width // 4 + 1, (byte - 256) * 0x01010101 % 2**32, np.uint32)
            return self._store("memset", area, words.view(np.uint8)[: area.width], stream)
        return super()._fill(area, byte, stream)

    def _copy(self, kind: str, dst: Area, src: Area, stream: Stream) -> Work:
        ends = dst.address, src.address
        repeated, self.last_copy = self.last_copy == ends, ends
        upload = self.memory.on_host(src.address) and not self.memory.on_host(dst.address)
        if repeated and upload and "repeated-copy-dropped" in self.quirks:
            return Work(kind, stream)
        if upload and src.size <= SMALL_UPLOAD and "small-upload-ignores-null" in self.quirks:
            kind = "small upload"
        staged = not all(self._reaches(stream.device, end) for end in ends)
        if staged and "staged-copy-runs-early" in self.quirks:
            kind = "staged copy"
        return super()._copy(kind, *self._faulty_areas(dst, src), stream)

    def _wait_for_peer(self, peer: int) -> None:
        if "peer-copy-ignores-other-gpu" not in self.quirks:
            super()._wait_for_peer(peer)

    def _faulty_areas(self, dst: Area, src: Area) -> tuple[Area, Area]:
        sides = [dst, src]
        if "copy-ignores-offset" in self.quirks:
            sides = [self._at_base(side) for side in sides]
        if "copy-rounds-up" in self.quirks:
            sides = _rounded_up(16, *sides)
        if "copy-stops-at-4-mib" in self.quirks:
            sides = [side._replace(width=min(side.width, LONGEST_COPY)) for side in sides]
        if "copy-2d-drops-last-row" in self.quirks and dst.pitch:
            sides = [side._replace(height=max(side.height - 1, 0)) for side in sides]
        if "copy-2d-mixes-pitches" in self.quirks:
            sides = [side._replace(pitch=min(dst.pitch, src.pitch)) for side in sides]
        return sides[0], sides[1]

    def _memcpy_async(self, dst: Area, src: Area, direction: int, stream: Stream) -> None:
        if "copy-2d-ignores-stream" in self.quirks and dst.pitch and not self._capture_of(stream):
            stream = self.stream(0)
        super()._memcpy_async(dst, src, direction, stream)

    def _memcpy_waits(self, to_host: bool, from_host: bool) -> bool:
        quirk = "copy-to-host-returns-early" if to_host else "copy-from-host-returns-early"
        early = (to_host or from_host) and quirk in self.quirks
        return not early and super()._memcpy_waits(to_host, from_host)

    def _at_base(self, area: Area) -> Area:
        return area._replace(address=self.memory.find(area.address).address)


def _rounded_up(unit: int, *areas: Area) -> list[Area]:
    """Never into the next page, which need not be mapped. 2D areas stay as they are."""
    room = min(0 if area.pitch else -(area.address + area.width) % PAGESIZE for area in areas)
    return [area._replace(width=area.width + min(-area.width % unit, room)) for area in areas]

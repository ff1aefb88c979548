"""Memsets and copies, and which of them make the host wait."""

from functools import partial
from typing import Any

import numpy as np

from coherence.gpu.binding import COPY_DEFAULT, COPY_KINDS
from coherence.gpu.sim import accidents
from coherence.gpu.sim.memory import ON_HOST, Area, Bytes
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.schedule import Stream, Work
from coherence.gpu.sim.status import ILLEGAL_ADDRESS, INVALID_VALUE, Failure

MAX_STAGED_BYTES = 1 << 20
BLOCKING = ("null", "blocking", "per_thread")


class Transfers(State):
    def Memset(self, address: int, value: Any, size: int) -> None:
        self._memset(Area(address, size), value, self.stream(0), plain=True)

    def MemsetAsync(self, address: int, value: Any, size: int, handle: int) -> None:
        self._memset(Area(address, size), value, self.stream(handle), plain=False)

    def Memset2D(self, address: int, pitch: int, value: Any, width: int, height: int) -> None:
        self._memset(_pitched(address, pitch, width, height), value, self.stream(0), plain=True)

    def Memset2DAsync(
        self, address: int, pitch: int, value: Any, width: int, height: int, handle: int
    ) -> None:
        area = _pitched(address, pitch, width, height)
        self._memset(area, value, self.stream(handle), plain=False)

    def Memcpy(self, dst: int, src: int, size: int, direction: int) -> None:
        self._memcpy(Area(dst, size), Area(src, size), direction)

    def MemcpyAsync(self, dst: int, src: int, size: int, direction: int, handle: int) -> None:
        self._memcpy_async(Area(dst, size), Area(src, size), direction, self.stream(handle))

    def Memcpy2D(self, dst: int, dpitch: int, src: int, spitch: int, *rest: int) -> None:
        *shape, direction = rest
        self._memcpy(_pitched(dst, dpitch, *shape), _pitched(src, spitch, *shape), direction)

    def Memcpy2DAsync(self, dst: int, dpitch: int, src: int, spitch: int, *rest: int) -> None:
        *shape, direction, handle = rest
        areas = _pitched(dst, dpitch, *shape), _pitched(src, spitch, *shape)
        self._memcpy_async(*areas, direction, self.stream(handle))

    def MemcpyPeer(self, dst: int, dst_device: int, src: int, src_device: int, size: int) -> None:
        for peer in {dst_device, src_device} - {self.device}:
            self._wait_for_peer(peer)
        self.MemcpyPeerAsync(dst, dst_device, src, src_device, size, 0)

    def _wait_for_peer(self, peer: int) -> None:
        earlier = self.schedule.of(lambda s: s.device == peer and s.kind in BLOCKING)
        flush = partial(self.memory.flush, peer)
        self.schedule.submit(Work("marker", self.stream(0), flush, after=earlier))

    def MemcpyPeerAsync(
        self, dst: int, dst_device: int, src: int, src_device: int, size: int, handle: int
    ) -> None:
        if (self.memory.find(dst).device, self.memory.find(src).device) != (dst_device, src_device):
            raise Failure(INVALID_VALUE)
        self._enqueue(self._copy("peer", Area(dst, size), Area(src, size), self.stream(handle)))

    # What they write

    def _store(self, kind: str, area: Area, data: Bytes, stream: Stream) -> Work:
        return Work(kind, stream, partial(self.memory.store, stream.device, area, data), area.size)

    def _fill(self, area: Area, byte: int, stream: Stream) -> Work:
        return self._store("memset", area, np.array(byte, np.uint8), stream)

    def _copy(self, kind: str, dst: Area, src: Area, stream: Stream) -> Work:
        def run() -> None:
            self.memory.store(stream.device, dst, self.memory.load(stream.device, src))

        return Work(kind, stream, run, dst.size)

    # When they return

    def _memset(self, area: Area, value: Any, stream: Stream, plain: bool) -> None:
        if area.size == self.accident_size and self.last_rank:
            accidents.strike(self.accident)
            self.faulted = self.accident == "fault"
            raise Failure(ILLEGAL_ADDRESS if self.faulted else INVALID_VALUE)
        if not self._reaches(stream.device, area.address):
            raise Failure(INVALID_VALUE)
        work = self._enqueue(self._fill(area, int(value) & 0xFF, stream))
        target = self.memory.find(area.address)
        waits = plain and "blocking-memset" in self.quirks
        if "memset-waits-unless-at-base" in self.quirks:
            at_base = area.address == target.address and target.kind != "managed"
            waits |= target.kind in ON_HOST or (plain and not at_base)
        if "waits-as-real-hip" in self.quirks:
            waits |= plain and target.kind in ("fine", "uncached")
        if waits and not self._capture_of(stream):
            self._finish(stream.device, [work])

    def _memory_kinds(self, dst: Area, src: Area, direction: int) -> tuple[str, str]:
        dst_kind, src_kind = self.memory.find(dst.address).kind, self.memory.find(src.address).kind
        if direction not in (COPY_DEFAULT, COPY_KINDS[src_kind in ON_HOST, dst_kind in ON_HOST]):
            raise Failure(INVALID_VALUE)
        return dst_kind, src_kind

    def _memcpy(self, dst: Area, src: Area, direction: int) -> None:
        dst_kind, src_kind = self._memory_kinds(dst, src, direction)
        work = self._enqueue(self._copy("copy", dst, src, self.stream(0)))
        if "pageable" in (dst_kind, src_kind) or self._memcpy_waits(
            dst_kind in ON_HOST, src_kind in ON_HOST
        ):
            self._finish(self.device, [work])

    def _memcpy_waits(self, to_host: bool, from_host: bool) -> bool:
        return to_host or from_host or "blocking-device-copy" in self.quirks

    def _memcpy_async(self, dst: Area, src: Area, direction: int, stream: Stream) -> None:
        dst_kind, src_kind = self._memory_kinds(dst, src, direction)
        small_upload = (
            src_kind == "pageable" and dst_kind not in ON_HOST and src.size <= MAX_STAGED_BYTES
        )
        by_the_cpu = (
            dst_kind in ON_HOST and src_kind in ON_HOST and "waits-as-real-hip" in self.quirks
        )
        if self._capture_of(stream):
            self._enqueue(self._copy("copy", dst, src, stream))
        elif small_upload and "small-upload-returns-early" in self.quirks:
            staged = self.memory.load(stream.device, src).copy()
            self._enqueue(self._store("copy", dst, staged, stream))
        else:
            work = self._enqueue(self._copy("copy", dst, src, stream))
            if by_the_cpu or "pageable" in (dst_kind, src_kind):
                self._finish(stream.device, [work])


def _pitched(address: int, pitch: int, width: int, height: int) -> Area:
    if width > pitch:
        raise Failure(INVALID_VALUE)
    return Area(address, width, height, pitch)

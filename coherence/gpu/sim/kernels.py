"""What each kernel of kernels.cu, running.cu and image.cu does, in Python."""

import ctypes
import struct
import time
from collections.abc import Callable
from ctypes import c_uint32, c_uint64
from dataclasses import dataclass

import numpy as np

from coherence.gpu.host import CHUNK, mismatch, pattern
from coherence.gpu.sim.memory import INTEGER, Area, Bytes, Memory
from coherence.gpu.sim.schedule import Stream, Work

TICKS_PER_SECOND = 25e6
WIDE, NARROW = c_uint64, c_uint32
PARAMETERS = {
    "gate": (WIDE, WIDE),
    "flag": (WIDE, NARROW),
    "fill": (WIDE, NARROW, NARROW, NARROW, NARROW),
    "copy": (WIDE, WIDE, NARROW),
    "check": (WIDE, NARROW, NARROW, NARROW, NARROW, NARROW, WIDE, NARROW),
    "publish": (WIDE, NARROW, NARROW, NARROW, NARROW, NARROW, WIDE, WIDE),
    "consume": (WIDE, WIDE, NARROW, NARROW, NARROW, NARROW, WIDE, WIDE),
    "add": (WIDE, NARROW, NARROW, NARROW),
    "body_0": (WIDE, NARROW, NARROW, NARROW, NARROW),
    "body_1": (WIDE, NARROW, NARROW, NARROW, NARROW),
}


def read_image(address: int) -> bytes:
    """A real code object, or the source text that stands for one."""
    if ctypes.string_at(address, 4) != b"\x7fELF":
        return ctypes.string_at(address)
    sections, entry_size, count = struct.unpack("<40xQ10xHH", ctypes.string_at(address, 62))
    return ctypes.string_at(address, sections + entry_size * count)


def kernel_in(image: bytes, name: str) -> str | None:
    if name.encode() not in image:
        return None
    if name.startswith("image_"):
        return "body_1" if b"body_1" in image else "body_0"
    return name if name in PARAMETERS else None


def arguments(kernel: str, parameters: int) -> list[int]:
    types = PARAMETERS[kernel]
    pointers = (ctypes.c_void_p * len(types)).from_address(parameters)
    return [kind.from_address(at).value for kind, at in zip(types, pointers, strict=True)]


@dataclass
class Kernels:
    """Each public method is a kernel, and returns its work, which a graph may run again."""

    stream: Stream
    memory: Memory
    blocks: int

    def _work(self, run: Callable[[], None], size: int = 0) -> list[Work]:
        return [Work("kernel", self.stream, run, size)]

    def _load(self, address: int, size: int) -> Bytes:
        return self.memory.kernel_load(self.stream.device, Area(address, size))

    def _store(self, address: int, data: Bytes) -> None:
        self.memory.kernel_store(self.stream.device, Area(address, len(data)), data)

    def _hold(self, flags: int, ticks: int, then: Callable[[], None]) -> list[Work]:
        """Holds the stream until the host sets the first flag, or the time runs out."""
        words = (c_uint32 * 2).from_address(flags)
        expired = False

        def time_out() -> None:
            nonlocal expired
            time.sleep(ticks / TICKS_PER_SECOND)
            words[1], expired = 2, True

        def ready() -> bool:
            return expired or bool(words[0])

        def leave() -> None:
            nonlocal expired
            words[1], expired = 2 if expired else 1, False
            then()

        return [Work("kernel", self.stream, leave, ready=ready, time_out=time_out)]

    def gate(self, flags: int, ticks: int) -> list[Work]:
        return self._hold(flags, ticks, lambda: None)

    def flag(self, where: int, value: int) -> list[Work]:
        return self._work(lambda: _poke(where, value))

    def fill(self, buffer: int, start: int, stop: int, word: int, slope: int) -> list[Work]:
        def run() -> None:
            for low in range(start, stop, CHUNK):
                self._store(buffer + low, pattern(word, slope, low, min(low + CHUNK, stop)))

        return self._work(run, stop - start)

    def body_0(self, buffer: int, start: int, stop: int, *words: int) -> list[Work]:
        return self.fill(buffer, start, stop, words[0], slope=0)

    def body_1(self, buffer: int, start: int, stop: int, *words: int) -> list[Work]:
        return self.fill(buffer, start, stop, words[1], slope=0)

    def copy(self, dst: int, src: int, size: int) -> list[Work]:
        return self._work(lambda: self._store(dst, self._load(src, size)), size)

    def check(self, buffer: int, start: int, stop: int, *rest: int) -> list[Work]:
        word, slope, shift, out, serial = rest

        def run() -> None:
            data = self.memory.load(self.stream.device, Area(buffer + start, stop - start))
            nothing = stop, 0, 0  # an empty range: no byte is wrong
            wrong = mismatch(data, start, word, slope, shift) or nothing
            (c_uint32 * 4).from_address(out)[:] = [serial, *wrong]

        return self._work(run)

    def publish(self, buffer: int, start: int, stop: int, *rest: int) -> list[Work]:
        word, slope, fence, flags, ticks = rest
        memory, device, area = self.memory, self.stream.device, Area(buffer + start, stop - start)

        def begin() -> None:
            shown = memory.host_sees_kernel_stores(area.address, bool(fence))
            store = memory.kernel_store if shown else memory.cache
            store(device, area, pattern(word, slope, start, stop))
            _poke(flags + 8, 1)

        def end() -> None:
            if not (memory.caches and memory.coarse(area.address)):
                memory.write_back(device, area)

        return self._work(begin) + self._hold(flags, ticks, end)

    def consume(self, dst: int, src: int, size: int, *rest: int) -> list[Work]:
        fence, waits, cached, flags, ticks = rest

        def begin() -> None:
            if cached or not waits:
                self._store(dst, self._load(src, size))
            _poke(flags + 8, 1)

        def end() -> None:
            # Otherwise it would copy the bytes that it has copied already.
            if waits and (not cached or self.memory.kernel_sees_host_stores(src, bool(fence))):
                self._store(dst, self._load(src, size))

        return self._work(begin) + self._hold(flags, ticks, end)

    def add(self, words: int, count: int, amount: int, kind: int) -> list[Work]:
        def run() -> None:
            if not self.memory.drops_atomics(words, kind):
                number = "uint32" if kind == INTEGER else "float32"
                sums = self._load(words, 4 * count).copy().view(number)
                for _ in range(self.blocks):
                    sums += np.array(amount, number)
                self._store(words, sums.view(np.uint8))

        return self._work(run, 4 * count)


def _poke(where: int, value: int) -> None:
    c_uint32.from_address(where).value = value

"""What each kernel of kernels.cu and image.cu does, in Python."""

import ctypes
import struct
import time
from ctypes import c_uint32, c_uint64

from coherence.gpu.host import mismatch, pattern
from coherence.gpu.sim.memory import Memory
from coherence.gpu.sim.schedule import Stream, Work

TICKS_A_SECOND = 25e6
WIDE, NARROW = c_uint64, c_uint32
PARAMETERS = {
    "gate": (WIDE, WIDE),
    "flag": (WIDE, NARROW),
    "fill": (WIDE, NARROW, NARROW, NARROW, NARROW),
    "copy": (WIDE, WIDE, NARROW),
    "check": (WIDE, NARROW, NARROW, NARROW, NARROW, NARROW, WIDE, NARROW),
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


def launch(kernel: str, parameters: int, stream: Stream, memory: Memory) -> Work:
    types = PARAMETERS[kernel]
    pointers = (ctypes.c_void_p * len(types)).from_address(parameters)
    values = [kind.from_address(at).value for kind, at in zip(types, pointers, strict=True)]
    device = stream.device

    def flag(where: int, value: int) -> None:
        c_uint32.from_address(where).value = value

    def fill(buffer: int, start: int, stop: int, *words: int) -> None:
        word, slope = words if kernel == "fill" else (words[kernel == "body_1"], 0)
        memory.kernel_store(device, buffer + start, pattern(word, slope, start, stop))

    def copy(dst: int, src: int, size: int) -> None:
        memory.kernel_store(device, dst, memory.kernel_load(device, src, size))

    def check(
        buffer: int, start: int, stop: int, word: int, slope: int, shift: int, out: int, serial: int
    ) -> None:
        wrong = mismatch(
            memory.load(device, buffer + start, stop - start), start, word, slope, shift
        )
        low, high, found = stop, 0, 0  # an empty range: no byte is wrong
        if wrong:
            low, high, found = wrong
        (c_uint32 * 4).from_address(out)[:] = [serial, low, high, found]

    match kernel:
        case "gate":
            return _gate(stream, *values)
        case "flag":
            return Work("kernel", stream, lambda: flag(*values))
        case "check":
            return Work("kernel", stream, lambda: check(*values))
        case "copy":
            return Work("kernel", stream, lambda: copy(*values), values[2])
    return Work("kernel", stream, lambda: fill(*values), values[2] - values[1])


def _gate(stream: Stream, address: int, ticks: int) -> Work:
    flags = (c_uint32 * 2).from_address(address)

    def give_up() -> None:
        time.sleep(ticks / TICKS_A_SECOND)
        flags[1] = 2

    def leave() -> None:
        flags[1] = flags[1] or 1

    return Work("kernel", stream, leave, ready=lambda: any(flags), give_up=give_up)

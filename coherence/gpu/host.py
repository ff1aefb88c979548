"""The CPU's side: plain loads and stores at an address, and asking whether it may."""

import ctypes
import os
from collections.abc import Callable
from ctypes import c_size_t, c_uint32, c_void_p
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

# PyDLL keeps the GIL, which saves time between a step and the one that races with it.
_libc = ctypes.PyDLL(None)
_libc.wmemset.restype, _libc.write.restype = None, ctypes.c_ssize_t
# Arguments that are converted once halve the time of a call.
_pointer, _size = c_void_p.from_param, c_size_t.from_param


def view(address: int, size: int) -> NDArray[np.uint8]:
    memory: Any = (ctypes.c_char * size).from_address(address)
    data: NDArray[np.uint8] = np.frombuffer(memory, np.uint8)
    return data


def copier(dst: int, src: int, size: int) -> Callable[[], None]:
    """Between memoryviews it is a bare memcpy, and starts sooner than a call through ctypes."""
    return partial(view(dst, size).data.__setitem__, slice(None), view(src, size).data)


def filler(address: int, size: int, word: c_uint32) -> Callable[[], None]:
    """Stores what `word` holds at the time of the call. A wide character has 32 bits on Linux."""
    return partial(_libc.wmemset, _pointer(address), word, _size(size // 4))


def unevenness(address: int, size: int) -> Callable[[], int]:
    """The call gives 0 if all words are alike."""
    return partial(_libc.memcmp, _pointer(address), _pointer(address + 4), _size(size - 4))


def pattern(word: int, start: int, stop: int) -> NDArray[np.uint8]:
    """Bytes `start` to `stop` of a buffer that is filled with the word."""
    words = word.to_bytes(4, "little") * ((stop - start) // 4 + 2)
    return np.frombuffer(words, np.uint8, stop - start, start % 4)


def mismatch(data: NDArray[np.uint8], start: int, word: int) -> tuple[int, int, int] | None:
    """As the check kernel: bounds of the wrong bytes, and the word that holds the first."""
    wrong = data != pattern(word, start, start + len(data))
    if not np.count_nonzero(wrong):
        return None
    low, high = int(wrong.argmax()), len(data) - int(wrong[::-1].argmax())
    if (start | len(data)) % 4 == 0:
        low, high = low - low % 4, high + -high % 4
    found = sum(int(data[n]) << (start + n) % 4 * 8 for n in range(low, min(high, low + 4)))
    return start + low, start + high, found


def readable(address: int) -> bool:
    """The kernel answers a bad address in write() with an error, where a load would crash."""
    reading, writing = os.pipe()
    try:
        return bool(_libc.write(writing, _pointer(address), _size(1)) == 1)
    finally:
        os.close(reading)
        os.close(writing)

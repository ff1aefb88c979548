"""The CPU's side: plain loads and stores at an address, and a probe for whether they work."""

import ctypes
import os
from collections.abc import Callable, Iterator
from ctypes import c_size_t, c_void_p
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

# PyDLL keeps the GIL, which saves time between a step and the one that races with it.
_libc = ctypes.PyDLL(None)
_libc.write.restype = ctypes.c_ssize_t
# Arguments that are converted once halve the time of a call.
_pointer, _size = c_void_p.from_param, c_size_t.from_param
CHUNK = 1 << 18  # bytes that are worked on at once: they stay in the CPU's cache

# A 0-d view of an array, so that a bound call sees a new value in each trial.
Scalar = NDArray[np.uint32]


def view(address: int, size: int) -> NDArray[np.uint8]:
    memory: Any = (ctypes.c_char * size).from_address(address)
    data: NDArray[np.uint8] = np.frombuffer(memory, np.uint8)
    return data


def copier(dst: int, src: int, size: int) -> Callable[[], None]:
    """A copy between memoryviews is a bare memcpy, and starts sooner than a call through ctypes."""
    return partial(view(dst, size).data.__setitem__, slice(None), view(src, size).data)


def pattern(word: int, slope: int, start: int, stop: int) -> NDArray[np.uint8]:
    """Bytes `start` to `stop` of a buffer whose word n is word + slope * n."""
    first, count = start // 4, -(-stop // 4) - start // 4
    words, step = np.empty(count, np.uint32), CHUNK // 4
    for at in range(0, count, step):
        base = np.uint32((word + slope * (first + at)) % 2**32)
        np.add(_ramp(slope)[: min(step, count - at)], base, out=words[at : at + step])
    return words.view(np.uint8)[start % 4 :][: stop - start]


def filler(buffer: int, start: int, stop: int, word: Scalar, slope: int) -> Callable[[], None]:
    """Returns a call that does what the fill kernel does, with the current value of `word`."""
    target = view(buffer + start, stop - start)
    if _one_chunk_of_words(start, stop):
        ramp, words = _ramp(slope)[start // 4 : stop // 4], target.view(np.uint32)

        def fill_words() -> None:
            np.add(ramp, word, words)

        return fill_words

    def fill() -> None:
        for low, high in _chunks(start, stop):
            target[low - start : high - start] = pattern(int(word), slope, low, high)

    return fill


def differs(
    buffer: int, start: int, stop: int, word: Scalar, slope: int, shift: int
) -> Callable[[], object]:
    """Returns a call whose result is true if a byte is wrong. It is faster than `mismatch`."""
    if shift or not _one_chunk_of_words(start, stop):
        data = view(buffer + start, stop - start)
        return lambda: mismatch(data, start, int(word), slope, shift)
    ramp, right = _ramp(slope)[start // 4 : stop // 4], _scratch()[: (stop - start) // 4]
    sides = _pointer(buffer + start), _pointer(right.ctypes.data)
    compare = partial(_libc.memcmp, *sides, _size(stop - start))

    def words_differ() -> object:
        np.add(ramp, word, right)
        return compare()

    return words_differ


def mismatch(
    data: NDArray[np.uint8], start: int, word: int, slope: int, shift: int
) -> tuple[int, int, int] | None:
    """As the check kernel: bounds of the wrong bytes, and the word that holds the first."""
    bounds: list[int] = []
    for at, end in _chunks(0, len(data)):
        wrong = data[at:end] != pattern(word, slope, start + shift + at, start + shift + end)
        if wrong.any():
            bounds += at + int(wrong.argmax()), end - int(wrong[::-1].argmax())
    if not bounds:
        return None
    low, high = bounds[0], bounds[-1]
    if (start | len(data) | shift) % 4 == 0:
        low, high = low - low % 4, high + -high % 4
    found = sum(int(data[n]) << (start + n) % 4 * 8 for n in range(low, min(high, low + 4)))
    return start + low, start + high, found


def _one_chunk_of_words(start: int, stop: int) -> bool:
    return (start | stop) % 4 == 0 and stop <= CHUNK


def _chunks(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return ((low, min(low + CHUNK, stop)) for low in range(start, stop, CHUNK))


@lru_cache(maxsize=40)
def _ramp(slope: int) -> NDArray[np.uint32]:
    return np.arange(CHUNK // 4, dtype=np.uint32) * np.uint32(slope)


@cache
def _scratch() -> NDArray[np.uint32]:
    return np.empty(CHUNK // 4, np.uint32)


def readable(address: int) -> bool:
    """Linux answers a bad address in write() with an error, where a load would crash."""
    reading, writing = os.pipe()
    try:
        return bool(_libc.write(writing, _pointer(address), _size(1)) == 1)
    finally:
        os.close(reading)
        os.close(writing)

"""The kernels that meet the CPU while they run, and atomics."""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coherence.gpu import host
from coherence.gpu.runtime import ADDERS

WORD, SLOPE = 0xDEADBEEF, 0x9E3779B1
AMPLE, BRIEF = 5, 0.05  # seconds


class Meeting:
    """Launches a kernel, and returns once it has raised its flag."""

    def __init__(self, gpu, name, size, *arguments, seconds=AMPLE):
        self.gpu, queue, block = gpu, gpu.queue("nonblocking"), gpu.alloc("pinned", 12)
        self.flags = host.view(block.address, 12).view(np.uint32)
        self.flags[:] = 0
        ticks, deadline = int(seconds * gpu.ticks_a_second), time.monotonic() + AMPLE
        gpu.do(gpu.runtime.kernel(name, queue, size, *arguments, block.mapped, ticks))
        while not self.flags[2]:
            assert time.monotonic() < deadline, "the kernel did not raise its flag"
            gpu.runtime.idle(queue)

    def end(self, answer=True):
        assert not answer or not self.flags[1], "the kernel did not stay"
        self.flags[0] = answer
        self.gpu.sync()
        assert self.flags[1] == (1 if answer else 2)


@pytest.mark.parametrize(("start", "stop"), [(0, 64), (3, 5001)])
def test_fenced_stores_show_while_the_kernel_runs(gpu, noise, start, stop):
    data = noise(stop + 9)
    block = gpu.holding("pinned", data)
    meeting = Meeting(gpu, "publish", stop - start, block.mapped, start, stop, WORD, SLOPE, 1)
    seen = host.view(block.address, block.size).copy()
    meeting.end()
    data[start:stop] = host.pattern(WORD, SLOPE, start, stop)
    assert_array_equal(seen, data)


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_a_kernel_that_gets_no_answer_ends_and_leaves_its_data(gpu, noise, memory):
    block = gpu.holding(memory, noise(64))
    Meeting(gpu, "publish", 64, block.mapped, 0, 64, WORD, SLOPE, 0, seconds=BRIEF).end(False)
    assert_array_equal(gpu.read(block), host.pattern(WORD, SLOPE, 0, 64))


@pytest.mark.parametrize(("waits", "cached"), [(1, 0), (1, 1), (0, 0)])
def test_a_fenced_kernel_reads_what_the_cpu_stored_if_it_waits(gpu, noise, waits, cached):
    old, new = noise(5001), noise(5001)
    to, of = gpu.alloc("device", 5001), gpu.holding("pinned", old)
    meeting = Meeting(gpu, "consume", 5001, to.mapped, of.mapped, 5001, 1, waits, cached)
    host.view(of.address, of.size)[:] = new
    meeting.end()
    assert_array_equal(gpu.read(to), new if waits else old)


@pytest.mark.parametrize("kind", [0, 1, 2], ids=["integer", "float", "unsafe float"])
@pytest.mark.parametrize("count", [1, 1500])
def test_each_block_adds_to_each_word(gpu, kind, count):
    words = (2**23 + np.arange(count + 1)).astype(np.float32 if kind else np.uint32)
    block = gpu.holding("device", words.view(np.uint8))
    gpu.do(gpu.runtime.kernel("add", gpu.null, 4 * count, block.mapped, count, 5, kind))
    words[:count] += 5 * ADDERS
    assert_array_equal(gpu.read(block).view(words.dtype), words)

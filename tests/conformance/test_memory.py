"""Each kind of memory, under memsets, copies and the CPU's own loads."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coherence.gpu import GpuError, host

HOST = ["pinned", "noncoherent", "registered", "pageable"]
KINDS = ["device", "fine", "uncached", "pool", "managed", *HOST]
SIDES = ["device", "managed", "pinned", "pageable"]


@pytest.mark.parametrize("memory", KINDS)
@pytest.mark.parametrize("size", [1, 4099])
def test_memory_keeps_what_is_copied_in(gpu, noise, memory, size):
    data = noise(size)
    assert_array_equal(gpu.read(gpu.holding(memory, data)), data)


@pytest.mark.parametrize("memory", KINDS)
def test_the_cpu_reads_what_the_probe_allows(gpu, noise, memory):
    data = noise(256)
    block = gpu.holding(memory, data)
    if not gpu.runtime.host_can_access(block):
        assert memory not in (*HOST, "managed")
        pytest.skip(f"the CPU cannot reach {memory} memory")
    assert_array_equal(host.view(block.address, block.size), data)


def test_the_probe_survives_a_bad_address():
    assert not host.readable(8)


@pytest.mark.parametrize("memory", KINDS[:-1])
@pytest.mark.parametrize("waits", [True, False], ids=["plain", "async"])
@pytest.mark.parametrize(("start", "stop"), [(0, 64), (3, 41)])
def test_a_memset_writes_its_range_alone(gpu, noise, memory, waits, start, stop):
    data = noise(100)
    block, queue = gpu.holding(memory, data), gpu.null if waits else gpu.queue("nonblocking")
    gpu.do(gpu.runtime.memset(block.mapped + start, 0xC3, stop - start, queue, waits))
    gpu.sync()
    data[start:stop] = 0xC3
    assert_array_equal(gpu.read(block), data)


@pytest.mark.parametrize("waits", [True, False], ids=["plain", "async"])
def test_a_bound_memset_reads_its_cell_at_each_call(gpu, waits):
    block, cells = gpu.alloc("device", 8), np.zeros(2, np.uint32)
    memset = gpu.runtime.memset(block.address, cells[1, ...], 8, gpu.null, waits)
    for byte in 1, 255:
        cells[1] = byte
        gpu.do(memset)
        assert list(gpu.read(block)) == [byte] * 8


@pytest.mark.parametrize("dst", SIDES)
@pytest.mark.parametrize("src", SIDES)
@pytest.mark.parametrize("name", ["Memcpy", "MemcpyAsync"])
def test_a_copy_moves_its_range_alone(gpu, noise, name, dst, src):
    old, new = noise(100), noise(100)
    to, of = gpu.holding(dst, old), gpu.holding(src, new)
    queue = gpu.queue("nonblocking" if "Async" in name else "null")
    gpu.copy((to, 5), (of, 18), 77, queue, name)
    gpu.sync()
    old[5:82] = new[18:95]
    assert_array_equal(gpu.read(to), old)


@pytest.mark.parametrize("name", ["Memcpy", "MemcpyPeer", "MemcpyPeerAsync"])
def test_a_copy_reaches_another_gpu(two_gpus, noise, name):
    gpu, data = two_gpus, noise(100)
    to, of = gpu.alloc("device", 100, device=1), gpu.holding("device", data)
    gpu.copy((to, 0), (of, 0), 100, gpu.null, name)
    gpu.sync()
    assert_array_equal(gpu.read(to), data)


def test_a_pool_allocates_and_frees_in_stream_order(gpu):
    runtime, queue, out = gpu.runtime, gpu.queue("nonblocking"), gpu.alloc("pinned", 64)
    for word in 0x01010101, 0x02020202:
        block = runtime.alloc("pool", 64, queue=queue)
        gpu.fill(queue, block, word)
        gpu.copy((out, 0), (block, 0), 64, queue, "MemcpyAsync")
        gpu.do(runtime.free(block, queue))
        gpu.sync()
        assert set(gpu.read(out)) == {word & 255}


@pytest.mark.parametrize("keep", [False, True])
def test_a_pool_serves_again_after_a_synchronization(gpu, keep):
    runtime, queue = gpu.runtime, gpu.queue("nonblocking")
    runtime.keep_pool(0, keep)
    gpu.owner.callback(runtime.keep_pool, 0, True)
    for byte in 1, 2, 3:
        block = runtime.alloc("pool", 8192, queue=queue)
        gpu.fill(queue, block, byte * 0x01010101)
        runtime.call("StreamSynchronize", queue.handle)
        assert set(gpu.read(block)) == {byte}
        gpu.do(runtime.free(block, queue))
        runtime.call("StreamSynchronize", queue.handle)


def rows(data, start, pitch, width, height):
    return data[start : start + pitch * height].reshape(height, pitch)[:, :width]


@pytest.mark.parametrize("memory", ["device", "pinned"])
@pytest.mark.parametrize("name", ["Memset2D", "Memset2DAsync"])
@pytest.mark.parametrize(("pitch", "width", "height"), [(16, 8, 4), (13, 5, 7), (8, 8, 1)])
def test_a_2d_memset_writes_its_rows_alone(gpu, noise, memory, name, pitch, width, height):
    data, byte = noise(100), np.array(0xC3, np.uint32)
    block = gpu.holding(memory, data)
    stream = [gpu.queue("nonblocking").handle] if "Async" in name else []
    gpu.runtime.call(name, block.mapped + 4, pitch, byte, width, height, *stream)
    gpu.sync()
    found = gpu.read(block)
    rows(data, 4, pitch, width, 1)[:] = 0xC3
    if memory == "pinned" and height > 1 and np.array_equal(found, data):
        gpu.known_before_hip_7("a 2D memset fills only the first row of pinned memory")
    rows(data, 4, pitch, width, height)[:] = 0xC3
    assert_array_equal(found, data)


@pytest.mark.parametrize("dst", ["device", "pinned", "pageable"])
@pytest.mark.parametrize("src", ["device", "pinned", "pageable"])
@pytest.mark.parametrize("name", ["Memcpy2D", "Memcpy2DAsync"])
def test_a_2d_copy_moves_its_rows_alone(gpu, noise, name, dst, src):
    runtime, old, new = gpu.runtime, noise(100), noise(100)
    to, of = gpu.holding(dst, old), gpu.holding(src, new)
    stream = [gpu.queue("nonblocking").handle] if "Async" in name else []
    sides = to.address + 3, 16, of.address + 8, 11
    runtime.call(name, *sides, 7, 5, runtime.direction(dst, src), *stream)
    gpu.sync()
    rows(old, 3, 16, 7, 5)[:] = rows(new, 8, 11, 7, 5)
    assert_array_equal(gpu.read(to), old)


def test_a_failed_call_is_named_and_leaves_the_runtime_usable(gpu, noise):
    with pytest.raises(GpuError, match=r"SetDevice failed: (hip|cuda)ErrorInvalidDevice"):
        gpu.runtime.call("SetDevice", gpu.runtime.count)
    assert gpu.runtime.function("GetLastError")()[0] == 0
    data = noise(8)
    assert_array_equal(gpu.read(gpu.holding("device", data)), data)

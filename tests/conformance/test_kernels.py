"""The kit's kernels and the module images, against values worked out here."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coherence.gpu import GpuError, host
from coherence.gpu.compiler import IMAGES, image_source

WORD, SLOPE = 0xDEADBEEF, 0x9E3779B1
KINDS = ["device", "fine", "uncached", "pool", "managed", "pinned", "noncoherent", "registered"]
# The last two need more than one pass of the largest grid.
RANGES = [(0, 1), (0, 64), (4, 12), (1, 2), (3, 42), (2, 4096), (8, 300_000), (5, 300_001)]


def filled(word, size, slope=0):
    words = word + slope * np.arange(size // 4 + 1, dtype=np.uint64)
    return words.astype(np.uint32).view(np.uint8)[:size]


def check(gpu, block, start, stop, shift=0):
    out = gpu.holding("pinned", np.zeros(16, np.uint8))
    arguments = block.mapped, start, stop, WORD, SLOPE, shift, out.mapped, 7
    gpu.do(gpu.runtime.kernel("check", gpu.null, stop - start, *arguments))
    gpu.sync()
    serial, low, high, found = host.view(out.address, 16).view(np.uint32).tolist()
    assert serial == 7
    return (low, high, found) if high else None


@pytest.mark.parametrize("memory", KINDS)
def test_kernels_reach_each_kind_of_memory(gpu, memory):
    block = gpu.alloc(memory, 70)
    gpu.fill(gpu.null, block, WORD, slope=SLOPE)
    assert check(gpu, block, 0, 70) is None
    assert_array_equal(gpu.read(block), filled(WORD, 70, SLOPE))


@pytest.mark.parametrize(("start", "stop"), RANGES)
def test_fill_writes_its_range_alone(gpu, noise, start, stop):
    data = noise(stop + 9)
    block = gpu.holding("device", data)
    gpu.fill(gpu.null, block, WORD, start, stop, SLOPE)
    data[start:stop] = filled(WORD, stop, SLOPE)[start:]
    assert_array_equal(gpu.read(block), data)


@pytest.mark.parametrize(("start", "stop"), RANGES)
@pytest.mark.parametrize("source", [0, 3])
def test_copy_moves_its_range_alone(gpu, noise, start, stop, source):
    old, new, size = noise(stop + 9), noise(stop + 9), stop - start
    to, of = gpu.holding("device", old), gpu.holding("device", new)
    gpu.do(gpu.runtime.kernel("copy", gpu.null, size, to.mapped + start, of.mapped + source, size))
    old[start:stop] = new[source : source + size]
    assert_array_equal(gpu.read(to), old)


@pytest.mark.parametrize(("start", "stop"), RANGES)
def test_check_looks_at_its_range_alone(gpu, start, stop):
    data = ~filled(WORD, stop + 9, SLOPE)
    data[start:stop] ^= 255
    assert check(gpu, gpu.holding("device", data), start, stop) is None


@pytest.mark.parametrize(("start", "stop"), RANGES)
@pytest.mark.parametrize("where", ["first", "last", "both"])
def test_check_finds_one_wrong_bit_as_the_cpu_does(gpu, start, stop, where):
    data = filled(WORD, stop, SLOPE)
    wrong = {"first": [start], "last": [stop - 1], "both": [start, stop - 1]}[where]
    data[wrong] ^= 16
    low, high, found = check(gpu, gpu.holding("device", data), start, stop)
    assert wrong[0] - 4 < low <= wrong[0]
    assert wrong[-1] < high <= wrong[-1] + 4
    assert (low, high, found) == host.mismatch(data[start:], start, WORD, SLOPE, 0)


@pytest.mark.parametrize("shift", [1, 2, 3])
def test_check_expects_data_that_a_copy_has_shifted(gpu, shift):
    block = gpu.holding("device", filled(WORD, 64 + shift, SLOPE)[shift:])
    assert check(gpu, block, 0, 64, shift) is None
    assert check(gpu, block, 0, 64) is not None


def test_a_bound_kernel_reads_its_cell_at_each_launch(gpu):
    block, cells = gpu.alloc("pinned", 4), np.zeros(2, np.uint32)
    flag = gpu.runtime.kernel("flag", gpu.null, 1, block.mapped, cells[0, ...])
    for value in 1, WORD:
        cells[:] = value, 99
        gpu.do(flag)
        cells[0] = 0
        gpu.sync()
        assert_array_equal(gpu.read(block), filled(value, 4))


def test_a_kernel_on_another_gpu_writes_this_one_s_memory(two_gpus):
    gpu, block = two_gpus, two_gpus.alloc("device", 64)
    gpu.fill(gpu.queue("nonblocking", device=1), block, WORD)
    gpu.sync(device=1)
    assert_array_equal(gpu.read(block), filled(WORD, 64))


@pytest.fixture(scope="module")
def images(runtime):
    sources = [image_source(*image) for image in IMAGES]
    return dict(zip(IMAGES, runtime.binding.compile(sources, runtime.identity()[1]), strict=True))


def test_images_loaded_from_one_address_each_run_their_own_body(gpu, images):
    runtime, block, words = gpu.runtime, gpu.alloc("device", 41), (0x01020304, WORD)
    place = np.zeros(max(map(len, images.values())), np.uint8)
    for (name, body), code in images.items():
        place[: len(code)] = np.frombuffer(code, np.uint8)
        module = runtime.call("ModuleLoadData", place.ctypes.data)
        with pytest.raises(GpuError, match=r"(?i)not_?found"):
            runtime.call("ModuleGetFunction", module, b"image_%d" % (1 - name))
        function = runtime.call("ModuleGetFunction", module, b"image_%d" % name)
        gpu.do(runtime.launch(function, gpu.null, 41, block.mapped, 0, 41, *words))
        gpu.sync()
        runtime.call("ModuleUnload", module)
        assert_array_equal(gpu.read(block), filled(words[body], 41))

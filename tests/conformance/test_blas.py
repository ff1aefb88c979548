"""BLASLt's product leaves the bias in each column, in the order of its stream."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coherence.gpu.blas import Product


def floats(first, count):
    return np.arange(first, first + count, dtype=np.float32).view(np.uint8)


def bound(gpu, queue, rows, columns):
    blas, owner = gpu.blas, gpu.owner
    out = gpu.holding("device", floats(-5000, rows * columns))
    handle, descriptor = blas.handle(owner, 0), blas.descriptor(owner)
    gpu.do(blas.set_bias(descriptor, gpu.holding("pinned", floats(-99, rows)).address))
    matmul = blas.matmul(owner, handle, descriptor, queue, Product(out.address, rows, columns, 3))
    return descriptor, matmul, out


@pytest.mark.parametrize(("rows", "columns"), [(16, 1), (16, 16), (64, 4)])
@pytest.mark.parametrize("kind", ["null", "nonblocking"])
def test_the_product_is_the_bias_that_was_set_last(gpu, rows, columns, kind):
    descriptor, matmul, out = bound(gpu, gpu.queue(kind), rows, columns)
    for first in 1, 1000:
        bias = gpu.holding("pinned", floats(first, rows))
        gpu.do(gpu.blas.set_bias(descriptor, bias.address))
        gpu.do(matmul)
        gpu.sync()
        assert_array_equal(gpu.read(out), np.tile(floats(first, rows), columns))


def test_a_queued_product_keeps_the_bias_pointer_that_it_was_launched_with(gpu):
    queue = gpu.queue("nonblocking")
    descriptor, matmul, out = bound(gpu, queue, 16, 4)
    first, second = (
        gpu.blas.set_bias(descriptor, gpu.holding("pinned", floats(n, 16)).address)
        for n in (1, 100)
    )
    gate = gpu.gate(queue)
    for call in second, matmul:  # the first product loads code, and may wait
        gpu.do(call)
    gpu.sync()
    for call in gate.close, first, matmul, second:
        gpu.do(call)
    gate.open()
    gpu.sync()
    assert gate.state == "opened"
    assert_array_equal(gpu.read(out), np.tile(floats(1, 16), 4))

"""RCCL or NCCL with one rank: the data, and the order of its stream."""

import pytest
from numpy.testing import assert_array_equal

from coherence.gpu import GpuError, host

SIZE, WORD, SLOPE = 4100, 0xDEADBEEF, 0x9E3779B1


@pytest.fixture(scope="module")
def rccl(runtime):
    try:
        rccl = runtime.binding.rccl(runtime)
    except GpuError as error:
        if runtime.binding.simulated:
            raise
        pytest.skip(str(error))
    rccl.connect(rccl.unique_id(), 1, 0, shares_gpu=False)
    yield rccl
    rccl.close()


@pytest.mark.parametrize("operation", ["allreduce", "in place", "sendrecv"])
def test_an_operation_runs_between_its_neighbours(gpu, rccl, noise, operation):
    queue, send = gpu.queue("nonblocking"), gpu.holding("device", noise(SIZE))
    recv = send if operation == "in place" else gpu.holding("device", noise(SIZE))
    out, gate = gpu.alloc("pinned", SIZE), gpu.gate(queue, 0.05)
    if operation == "sendrecv":
        call = rccl.sendrecv(send.address, recv.address, SIZE, 0, 0, queue)
    else:
        call = rccl.allreduce(send.address, recv.address, SIZE // 4, queue)
    gpu.do(call)  # the first loads code, and may wait
    gpu.do(gate.close)
    gpu.fill(queue, send, WORD, slope=SLOPE)
    gpu.do(call)
    gpu.copy((out, 0), (recv, 0), SIZE, queue, "MemcpyAsync")
    gpu.runtime.call("StreamSynchronize", queue.handle)
    assert gate.state == "ran out"
    assert_array_equal(host.view(out.address, SIZE), host.pattern(WORD, SLOPE, 0, SIZE))


def test_a_failed_operation_is_named(gpu, rccl):
    block = gpu.alloc("device", 8)
    (error,) = rccl.sendrecv(block.address, block.address + 4, 4, 1, 1, gpu.null)()
    assert "ncclSend failed: ncclInvalidArgument" in str(error)

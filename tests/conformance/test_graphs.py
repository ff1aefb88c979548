"""Graphs: what is captured runs at each launch, in the order that it was captured in."""

import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from coherence.gpu import GpuError, host

STREAMS = ["null", "blocking", "nonblocking", "per_thread"]
BRIEF = 0.05


def zeros(gpu, memory, size=64):
    return gpu.holding(memory, np.zeros(size, np.uint8))


def seen(block):
    """With no call that could wait."""
    return set(host.view(block.address, block.size))


def launch(gpu, graph, queue):
    gpu.runtime.call("GraphLaunch", graph, queue.handle)
    gpu.runtime.call("StreamSynchronize", queue.handle)


def order(gpu, event, first, second):
    gpu.runtime.call("EventRecord", event, first.handle)
    gpu.runtime.call("StreamWaitEvent", second.handle, event, 0)


@pytest.mark.parametrize("kind", STREAMS)
def test_each_launch_runs_what_was_captured_and_the_capture_does_not(gpu, noise, kind):
    runtime, queue, target = gpu.runtime, gpu.queue("nonblocking"), gpu.queue(kind)
    source, middle, out = zeros(gpu, "pinned"), zeros(gpu, "device"), zeros(gpu, "pinned")
    down = runtime.direction("pinned", "device")

    def record():
        gpu.copy((middle, 0), (source, 0), 64, queue, "MemcpyAsync")
        gpu.do(runtime.memset(middle.address, 7, 4, queue, waits=False))
        gpu.fill(queue, middle, 0x08080808, 4, 8)
        runtime.call("Memset2DAsync", middle.address + 8, 8, 9, 4, 2, queue.handle)
        runtime.call(
            "Memcpy2DAsync", out.address, 32, middle.address, 32, 24, 2, down, queue.handle
        )

    graph = gpu.graph(queue, record)
    gpu.sync()
    assert seen(out) == {0}
    for _ in range(3):
        host.view(source.address, 64)[:] = data = noise(64)
        launch(gpu, graph, target)
        data[:4], data[4:8], data[8:12], data[16:20], data[24:32], data[56:] = 7, 8, 9, 9, 0, 0
        assert_array_equal(host.view(out.address, 64), data)


def test_a_kernel_keeps_the_arguments_that_it_was_captured_with(gpu):
    queue, out, word = gpu.queue("nonblocking"), zeros(gpu, "pinned", 4), np.array(1, np.uint32)
    flag = gpu.runtime.kernel("flag", queue, 1, out.mapped, word)
    graph = gpu.graph(queue, lambda: gpu.do(flag))
    word[...] = 2
    launch(gpu, graph, queue)
    assert seen(out) == {0, 1}


def test_a_launch_waits_for_earlier_work_of_its_stream(gpu):
    queue, out = gpu.queue("nonblocking"), zeros(gpu, "pinned")
    gate, graph = gpu.gate(queue), gpu.graph(queue, lambda: gpu.fill(queue, out, 0x01010101))
    launch(gpu, graph, queue)  # a first launch may wait for the whole device
    host.view(out.address, 64)[:] = 0
    gpu.do(gate.close)
    gpu.runtime.call("GraphLaunch", graph, queue.handle)
    time.sleep(0.02)
    assert seen(out) == {0}
    gate.open()
    gpu.runtime.call("StreamSynchronize", queue.handle)
    assert (gate.state, seen(out)) == ("opened", {1})


@pytest.mark.parametrize("gated", ["before the fork", "in the branch"])
def test_a_branch_follows_its_fork_and_the_stream_follows_the_branch(gpu, gated):
    queue, side = gpu.queue("nonblocking"), gpu.queue("nonblocking")
    middle, out, fork, join = zeros(gpu, "device"), zeros(gpu, "pinned"), gpu.event(), gpu.event()
    gate = gpu.gate(queue if gated == "before the fork" else side, BRIEF)

    def record():
        if gated == "before the fork":
            gpu.do(gate.close)
        gpu.fill(queue, middle, 0x01010101)
        order(gpu, fork, queue, side)
        if gated == "in the branch":
            gpu.do(gate.close)
        gpu.copy((out, 0), (middle, 0), 64, side, "MemcpyAsync")
        order(gpu, join, side, queue)

    launch(gpu, gpu.graph(queue, record), queue)
    assert (gate.state, seen(out)) == ("ran out", {1})


def test_a_captured_host_function_runs_at_each_launch(gpu):
    runtime, queue, out, looks = gpu.runtime, gpu.queue("nonblocking"), zeros(gpu, "pinned"), []
    with runtime.releasing_gil():
        look = runtime.host_function(queue, lambda: looks.append(seen(out)))
        graph = gpu.graph(queue, lambda: (gpu.fill(queue, out, 0x01010101), gpu.do(look)))
        for _ in range(2):
            host.view(out.address, 64)[:] = 0
            launch(gpu, graph, queue)
    assert looks == [{1}, {1}]


def test_the_null_stream_cannot_be_captured(gpu):
    with pytest.raises(GpuError, match="StreamBeginCapture failed"):
        gpu.runtime.instantiate(gpu.null, lambda: None)

"""Gates, streams and events. Each test has a gate hold the work back, so that it could fail."""

import time

import numpy as np
import pytest

from coherence.gpu import GpuError, host
from coherence.gpu.binding import NOT_READY

STREAMS = ["null", "blocking", "nonblocking", "per_thread"]
BRIEF = 0.05


class Flag:
    """A word of pinned memory that a kernel sets."""

    def __init__(self, gpu, queue):
        block = gpu.alloc("pinned", 4)
        self.word = host.view(block.address, 4).view(np.uint32)
        self.word[0] = 0
        self.set = gpu.runtime.kernel("flag", queue, 1, block.mapped, 1)

    def __bool__(self):
        return bool(self.word[0])


def held(gpu, queue, later=None, **gate):
    """Closes a gate on `queue`; the flag is not launched yet."""
    flag, gate = Flag(gpu, later or queue), gpu.gate(queue, **gate)
    gpu.do(gate.close)
    return gate, flag


@pytest.mark.parametrize("kind", STREAMS)
def test_a_gate_holds_its_stream_until_it_is_opened(gpu, kind):
    queue = gpu.queue(kind)
    gate, flag = held(gpu, queue)
    gpu.do(flag.set)
    assert not gpu.runtime.idle(queue)
    time.sleep(0.02)
    assert (gate.state, bool(flag)) == ("closed", False)
    gate.open()
    gpu.runtime.call("StreamSynchronize", queue.handle)
    assert (gate.state, bool(flag)) == ("opened", True)
    # HIP's query may queue a marker of its own, and find that unfinished.
    assert any(gpu.runtime.idle(queue) or time.sleep(0.01) for _ in range(100))


@pytest.mark.parametrize("kind", STREAMS)
@pytest.mark.parametrize(
    "wait",
    ["DeviceSynchronize", "StreamSynchronize", "StreamQuery", "EventSynchronize", "EventQuery"],
)
def test_a_wait_lasts_until_the_gate_runs_out(gpu, kind, wait):
    runtime, queue, event = gpu.runtime, gpu.queue(kind), gpu.event()
    gate, flag = held(gpu, queue, seconds=BRIEF)
    gpu.do(flag.set)
    runtime.call("EventRecord", event, queue.handle)
    handles = {"D": [], "S": [queue.handle], "E": [event]}[wait[0]]
    gpu.do(runtime.poll(wait, *handles, 0) if "Query" in wait else runtime.bind(wait, *handles))
    assert (gate.state, bool(flag)) == ("ran out", True)


@pytest.mark.parametrize(("first", "second"), [("null", "nonblocking"), ("nonblocking", "null")])
def test_a_nonblocking_stream_and_the_null_stream_pass_each_other(gpu, first, second):
    queue, other = gpu.queue(first), gpu.queue(second)
    gate, flag = held(gpu, queue, other)
    gpu.do(flag.set)
    gpu.runtime.call("StreamSynchronize", other.handle)
    assert (gate.state, bool(flag)) == ("closed", True), "do the two share a hardware queue?"


@pytest.mark.parametrize(("first", "second"), [("null", "blocking"), ("blocking", "null")])
def test_a_blocking_stream_and_the_null_stream_wait_for_each_other(gpu, first, second):
    queue, other = gpu.queue(first), gpu.queue(second)
    gate, flag = held(gpu, queue, other, seconds=BRIEF)
    gpu.do(flag.set)
    gpu.runtime.call("StreamSynchronize", other.handle)
    assert (gate.state, bool(flag)) == ("ran out", True)


@pytest.mark.parametrize("release", ["default", "system", "device", "none"])
def test_an_event_holds_the_stream_that_waits_for_it(gpu, release):
    runtime = gpu.runtime
    if release not in runtime.binding.release_flags:
        with pytest.raises(GpuError, match="no release flags"):
            runtime.event(release)
        return
    queue, other, event = gpu.queue("nonblocking"), gpu.queue("nonblocking"), gpu.event(release)
    gate, flag = held(gpu, queue, other)
    runtime.call("EventRecord", event, queue.handle)
    runtime.call("StreamWaitEvent", other.handle, event, 0)
    gpu.do(flag.set)
    assert runtime.bind("EventQuery", event)()[0] == NOT_READY
    time.sleep(0.02)
    assert not flag
    gate.open()
    runtime.call("StreamSynchronize", other.handle)
    assert (gate.state, bool(flag)) == ("opened", True)


def test_an_event_holds_a_stream_of_another_gpu(two_gpus):
    gpu, runtime = two_gpus, two_gpus.runtime
    queue, other, event = gpu.queue("nonblocking"), gpu.queue("nonblocking", 1), gpu.event()
    gate, flag = held(gpu, queue, other, seconds=BRIEF)
    runtime.call("EventRecord", event, queue.handle)
    runtime.call("StreamWaitEvent", other.handle, event, 0, device=1)
    gpu.do(flag.set)
    gpu.sync(device=1)
    assert (gate.state, bool(flag)) == ("ran out", True)


@pytest.mark.parametrize("ipc", [False, True], ids=["plain", "ipc"])
def test_an_event_stands_for_its_latest_record(gpu, ipc):
    runtime, queue, event = gpu.runtime, gpu.queue("nonblocking"), gpu.event(ipc=ipc)
    runtime.call("EventRecord", event, queue.handle)
    runtime.call("EventSynchronize", event)
    gate, flag = held(gpu, queue, seconds=BRIEF)
    gpu.do(flag.set)
    runtime.call("EventRecord", event, queue.handle)
    runtime.call("EventSynchronize", event)
    if ipc and not flag:
        gpu.known_before_hip_7("a wait for an IPC event returns at once")
    assert (gate.state, bool(flag)) == ("ran out", True)


def test_a_wait_keeps_the_record_that_came_before_it(gpu):
    runtime, event = gpu.runtime, gpu.event()
    queue, other = gpu.queue("nonblocking"), gpu.queue("nonblocking")
    gate, flag = held(gpu, queue, other, seconds=BRIEF)
    runtime.call("EventRecord", event, queue.handle)
    runtime.call("StreamWaitEvent", other.handle, event, 0)
    runtime.call("EventRecord", event, gpu.null.handle)
    gpu.do(flag.set)
    runtime.call("StreamSynchronize", other.handle)
    assert (gate.state, bool(flag)) == ("ran out", True)


def test_work_outlives_its_stream_and_its_event(gpu):
    runtime, other = gpu.runtime, gpu.queue("nonblocking")
    queue, event = runtime.queue("nonblocking"), runtime.event()
    gate, flag = held(gpu, queue, other, seconds=BRIEF)
    runtime.call("EventRecord", event, queue.handle)
    runtime.call("StreamWaitEvent", other.handle, event, 0)
    runtime.call("EventDestroy", event)
    runtime.call("StreamDestroy", queue.handle)
    gpu.do(flag.set)
    runtime.call("StreamSynchronize", other.handle)
    assert (gate.state, bool(flag)) == ("ran out", True)


@pytest.mark.parametrize("kind", STREAMS)
def test_a_host_function_runs_between_its_neighbours(gpu, kind):
    runtime, queue, seen = gpu.runtime, gpu.queue(kind), []
    with runtime.releasing_gil():
        after = Flag(gpu, queue)
        gate, before = held(gpu, queue, seconds=BRIEF)
        look = runtime.host_function(queue, lambda: seen.append((bool(before), bool(after))))
        for call in before.set, look, after.set:
            gpu.do(call)
        runtime.call("StreamSynchronize", queue.handle)
    assert (gate.state, seen, bool(after)) == ("ran out", [(True, False)], True)

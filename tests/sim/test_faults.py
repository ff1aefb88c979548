"""Each scenario is a right use of the API, which holds on a healthy simulator and fails with
the quirks that it names."""

from functools import partial

import numpy as np
import pytest

from coherence.gpu import host, load
from coherence.gpu.binding import COPY_DEFAULT
from coherence.gpu.compiler import running_source
from coherence.gpu.sim import Sim

ONES, MIB = 0x01010101, 1 << 20
SCENARIOS = {}


def breaks(quirk, *arguments):
    def register(scenario):
        SCENARIOS[quirk] = lambda gpu: scenario(gpu, *arguments)
        return scenario

    return register


def at(array):
    return array.ctypes.data


class Gpu:
    def __init__(self, *quirks):
        self.runtime = runtime = load("sim", quirks)
        runtime.choose(0)
        runtime.code = runtime.running_code = running_source().encode()
        self.call = runtime.call

    def do(self, call):
        self.runtime.check("the call", call() or (0,))

    def zeros(self, size=64, memory="pinned"):
        return host.view(self.runtime.alloc(memory, size).address, size)

    def stream(self, device=0):
        return self.runtime.queue("nonblocking", device)

    def kernel(self, name, queue, *arguments):
        self.do(self.runtime.kernel(name, queue, 4, *arguments))

    def gate(self, queue):
        self.kernel("gate", queue, at(self.zeros()), 100)

    def fill(self, queue, array):
        self.kernel("fill", queue, at(array), 0, len(array), ONES, 0)

    def gated_fill(self, queue):
        self.gate(queue)
        self.fill(queue, array := self.zeros())
        return array

    def copy(self, queue, source):
        self.kernel("copy", queue, at(array := self.zeros(len(source))), at(source), len(source))
        return array

    def record(self, queue, event=None):
        event = event or self.runtime.event()
        self.call("EventRecord", event, queue.handle)
        return event

    def wait(self, queue, event):
        self.call("StreamWaitEvent", queue.handle, event, 0)

    def sync(self, queue):
        self.call("StreamSynchronize", queue.handle, device=queue.device)

    def capture(self, queue, record):
        """Returns a call that launches the graph, and what `record` returned."""
        made = []
        graph = self.runtime.instantiate(queue, lambda: made.append(record()))
        return partial(self.call, "GraphLaunch", graph, queue.handle), made[0]

    def rccl(self):
        rccl = self.runtime.binding.rccl(self.runtime)
        rccl.connect(rccl.unique_id(), 1, 0, shares_gpu=False)
        return rccl


# Memsets and copies


@breaks("memset-rounds-up", 1, 5)
@breaks("memset-drops-tail", 1, 7)
@breaks("memset-of-zero-dropped", 0, 8)
@breaks("memset-extends-sign", 0xFF, 8)
def memset(gpu, byte, size):
    array = gpu.zeros()
    array[:] = 9
    gpu.call("Memset", at(array), byte, size)
    gpu.call("DeviceSynchronize")
    return list(array) == [byte] * size + [9] * (64 - size)


@breaks("copy-rounds-up", 0, 20)
@breaks("copy-ignores-offset", 4, 16)
@breaks("copy-stops-at-4-mib", 0, 4 * MIB + 1)
def copy(gpu, start, size):
    to, of = gpu.zeros(size + 32), gpu.zeros(size + 32)
    of[:] = 1
    gpu.call("Memcpy", at(to) + start, at(of) + start, size, 0)
    return to[start : start + size].all() and to.sum() == size


@breaks("memset-2d-ignores-pitch")
@breaks("pinned-memset-2d-fills-one-row")
def memset_2d(gpu):
    array = gpu.zeros(8)
    gpu.call("Memset2D", at(array), 4, 1, 2, 2)
    gpu.call("DeviceSynchronize")
    return list(array) == [1, 1, 0, 0] * 2


@breaks("copy-2d-drops-last-row")
@breaks("copy-2d-mixes-pitches")
@breaks("copy-2d-ignores-stream")
def copy_2d(gpu):
    queue, to = gpu.stream(), gpu.zeros(8)
    gpu.call("Memcpy2DAsync", at(to), 4, at(gpu.gated_fill(queue)), 2, 2, 2, 0, queue.handle)
    gpu.sync(queue)
    return list(to) == [1, 1, 0, 0] * 2


# Streams and events


@breaks("first-stream-sync-returns-early", 1, 0, 0)
@breaks("fifth-stream-sync-returns-early", 5, 0, 0)
@breaks("sync-early-on-sixth-gpu", 1, 5, 0)
@breaks("stream-sync-stops-at-eight", 1, 0, 6)
def stream_sync(gpu, streams, device, depth):
    queue = [gpu.stream(device) for _ in range(streams)][-1]
    gpu.gated_fill(queue)
    for _ in range(depth):
        gpu.fill(queue, gpu.zeros())
    gpu.fill(queue, last := gpu.zeros())
    gpu.sync(queue)
    return last.all()


@breaks("ninth-stream-query-lies")
def stream_query(gpu):
    queue = [gpu.stream() for _ in range(9)][-1]
    array = gpu.gated_fill(queue)
    gpu.do(gpu.runtime.poll("StreamQuery", queue.handle, 0))
    return array.all()


@breaks("first-event-sync-returns-early", 1, 1)
@breaks("second-record-ignored", 1, 2)
@breaks("ninth-stream-event-fires-early", 9, 1)
def event_sync(gpu, streams, records):
    queue, event = [gpu.stream() for _ in range(streams)][-1], None
    for _ in range(records):
        array = gpu.gated_fill(queue)
        event = gpu.record(queue, event)
        gpu.call("EventSynchronize", event)
    return array.all()


@breaks("first-event-wait-ignored", False)
@breaks("wait-follows-later-record", True)
def event_wait(gpu, again):
    first, second = gpu.stream(), gpu.stream()
    array = gpu.gated_fill(first)
    gpu.wait(second, event := gpu.record(first))
    if again:
        gpu.record(gpu.stream(), event)
    out = gpu.copy(second, array)
    gpu.sync(second)
    return out.all()


@breaks("ninth-waiter-ignored", 9, 1)
@breaks("seventeenth-wait-ignored", 1, 17)
def many_waits(gpu, streams, waits):
    array, idle = gpu.gated_fill(first := gpu.stream()), gpu.stream()
    events = [gpu.record(queue) for queue in [idle] * (waits - 1) + [first]]
    for waiter in [gpu.stream() for _ in range(streams)]:
        for event in events:
            gpu.wait(waiter, event)
    out = gpu.copy(waiter, array)
    gpu.sync(waiter)
    return out.all()


@breaks("destroy-drops-pending-work", "DeviceSynchronize")
@breaks("device-sync-skips-destroyed", "DeviceSynchronize")
@breaks("null-ignores-destroyed", "Memcpy")
def destroyed_stream(gpu, wait):
    queue, out = gpu.runtime.queue("blocking"), gpu.zeros()
    array = gpu.gated_fill(queue)
    gpu.call("StreamDestroy", queue.handle)
    gpu.call(wait, *((at(out), at(array), 64, 0) if wait == "Memcpy" else ()))
    return array.all()


@breaks("destroy-ends-waits")
@breaks("new-event-ends-old-waits")
def destroyed_event(gpu):
    array, second = gpu.gated_fill(first := gpu.stream()), gpu.stream()
    gpu.wait(second, event := gpu.record(first))
    gpu.call("EventDestroy", event)
    gpu.record(gpu.stream())
    out = gpu.copy(second, array)
    gpu.sync(second)
    return out.all()


@breaks("peer-copy-ignores-other-gpu", 1)
@breaks("staged-copy-runs-early", 0)
def peer_copy(gpu, device):
    blocks = [gpu.runtime.alloc("device", 64, each) for each in (device, 1 - device)]
    of, to = (host.view(block.address, 64) for block in blocks)
    gpu.gate(queue := gpu.runtime.queue("null", device))
    gpu.fill(queue, of)
    gpu.call("MemcpyPeer", at(to), 1 - device, at(of), device, 64)
    gpu.call("DeviceSynchronize")
    return to.all()


@breaks("ipc-wait-ignored-from-33rd-record")
def ipc_wait(gpu):
    first, second, event = gpu.stream(), gpu.stream(), gpu.runtime.event(ipc=True)
    opened = gpu.call("IpcOpenEventHandle", gpu.call("IpcGetEventHandle", event))
    for record in range(1, 34):
        array = gpu.gated_fill(first)
        gpu.record(first, event)
        gpu.wait(second, opened)
        out = gpu.copy(second, array)
        gpu.sync(second)
        assert out.all() or record == 33
    return out.all()


@breaks("host-function-runs-early")
@breaks("host-function-holds-nothing")
def host_function(gpu):
    queue, middle = gpu.stream(), gpu.zeros()
    call = gpu.runtime.host_function(queue, partial(np.copyto, middle, gpu.gated_fill(queue)))
    gpu.do(call)
    out = gpu.copy(queue, middle)
    gpu.sync(queue)
    return out.all()


@breaks("pool-loses-first-writes")
def pool(gpu):
    queue = gpu.stream()
    gpu.runtime.keep_pool(0, False)
    for turn in range(2):
        block = gpu.runtime.alloc("pool", 64, queue=queue)
        gpu.fill(queue, array := host.view(block.address, 64))
        out = gpu.copy(queue, array)
        gpu.do(gpu.runtime.free(block, queue))
        gpu.sync(queue)
        assert not array.any() and (out.all() or turn)
    return out.all()


# Graphs


@breaks("graph-first-launch-drops-edges", 1)
@breaks("graph-drops-fan-out-edge", 3)
def fan_out(gpu, readers):
    queue, sides = gpu.stream(), [gpu.stream() for _ in range(readers)]

    def record():
        array, fork, outs = gpu.gated_fill(queue), gpu.record(queue), []
        for side in sides:
            gpu.wait(side, fork)
            outs.append(gpu.copy(side, array))
            gpu.wait(queue, gpu.record(side))
        return outs

    launch, outs = gpu.capture(queue, record)
    launch()
    gpu.sync(queue)
    return np.all(outs)


@breaks("later-work-skips-graph-branch", True)
@breaks("stream-sync-skips-graph-branch", False)
def side_branch(gpu, later_work):
    queue, side = gpu.stream(), gpu.stream()

    def record():
        gpu.wait(side, gpu.record(queue))
        array = gpu.gated_fill(side)
        gpu.wait(queue, gpu.record(side))
        return array

    launch, array = gpu.capture(queue, record)
    launch()
    out = gpu.copy(queue, array) if later_work else array
    gpu.sync(queue)
    return out.all()


@breaks("graph-ignores-earlier-work")
def graph_after_kernel(gpu):
    queue = gpu.stream()
    launch, out = gpu.capture(queue, partial(gpu.copy, queue, gpu.gated_fill(queue)))
    launch()
    gpu.sync(queue)
    return out.all()


@breaks("graph-later-roots-start-early")
def second_root_after_kernel(gpu):
    queue, side = gpu.stream(), gpu.stream()
    source = gpu.gated_fill(queue)

    def two_roots():
        gpu.wait(side, gpu.record(queue))
        outs = gpu.copy(queue, source), gpu.copy(side, source)
        gpu.wait(queue, gpu.record(side))
        return outs

    launch, (first, second) = gpu.capture(queue, two_roots)
    launch()
    gpu.sync(queue)
    assert first.all()
    return second.all()


@breaks("small-upload-ignores-null")
def upload_on_the_null_stream(gpu):
    small, large = gpu.zeros(memory="device"), gpu.zeros(MIB, "device")
    gpu.gate(blocking := gpu.runtime.queue("blocking", 0))
    gpu.fill(blocking, source := gpu.zeros(MIB))
    for array in small, large:
        gpu.call("MemcpyAsync", at(array), at(source), len(array), COPY_DEFAULT, 0)
    gpu.call("DeviceSynchronize")
    assert large.all()
    return small.all()


@breaks("graph-memset-stops-short", 1)
@breaks("graph-copy-to-host-stale", 1)
@breaks("graph-replay-skips-node", 2)
def replay(gpu, launches):
    queue, middle, out = gpu.stream(), gpu.zeros(memory="device"), gpu.zeros()

    def record():
        gpu.call("MemsetAsync", at(middle), 1, 64, queue.handle)
        gpu.call("MemcpyAsync", at(out), at(middle), 64, 2, queue.handle)

    launch, _ = gpu.capture(queue, record)
    for _ in range(launches):
        out[:] = 0
        launch()
        gpu.sync(queue)
    return out.all()


# RCCL


@breaks("rccl-ignores-earlier-work", False)
@breaks("rccl-holds-nothing", False)
@breaks("rccl-in-place-wrong", True)
def allreduce(gpu, in_place):
    queue, rccl = gpu.stream(), gpu.rccl()
    send = gpu.gated_fill(queue)
    recv = send if in_place else gpu.zeros()
    gpu.do(rccl.allreduce(at(send), at(recv), 16, queue))
    out = gpu.copy(queue, recv)
    gpu.sync(queue)
    return out.all()


@breaks("rccl-message-stops-at-4-mib")
def sendrecv(gpu):
    queue, send, recv = gpu.stream(), gpu.zeros(4 * MIB + 1), gpu.zeros(4 * MIB + 1)
    send[:] = 1
    gpu.do(gpu.rccl().sendrecv(at(send), at(recv), len(send), 0, 0, queue))
    gpu.sync(queue)
    return recv.all()


# While a kernel runs


def meet(gpu, name, *arguments, meanwhile):
    queue, flags = gpu.stream(), gpu.zeros().view(np.uint32)
    gpu.kernel(name, queue, *arguments, at(flags), 100)
    while not flags[2]:
        gpu.runtime.idle(queue)
    result = meanwhile()
    flags[0] = 1
    gpu.sync(queue)
    assert flags[1] == 1
    return result


@breaks("fence-keeps-writes")
def publish(gpu, memory="pinned", fence=1):
    array = gpu.zeros(memory=memory)
    seen = meet(gpu, "publish", at(array), 0, 64, ONES, 0, fence, meanwhile=array.all)
    assert array.all()
    return seen


@breaks("fence-keeps-reads")
def consume(gpu, memory="pinned", fence=1):
    to, of = gpu.zeros(), gpu.zeros(memory=memory)
    meet(gpu, "consume", at(to), at(of), 64, fence, 1, 1, meanwhile=partial(of.fill, 1))
    return to.all()


@breaks("integer-atomics-lost", 0)
@breaks("float-atomics-lost", 1)
@breaks("hardware-float-atomics-dropped", 2)
def add(gpu, kind):
    queue, fine, coarse = gpu.stream(), gpu.zeros(4, "fine"), gpu.zeros(4, "device")
    for array in fine, coarse:
        gpu.kernel("add", queue, at(array), 1, 1, kind)
    gpu.sync(queue)
    assert coarse.any()
    return fine.any()


@pytest.mark.parametrize("quirk", SCENARIOS)
def test_a_quirk_breaks_what_holds_without_it(quirk):
    scenario = SCENARIOS[quirk]
    assert scenario(Gpu())
    assert scenario(Gpu("lazy", "caches"))
    assert scenario(Gpu("stale-module")), "another fault must leave it alone"
    assert not scenario(Gpu(quirk))


@pytest.mark.parametrize("scenario", [publish, consume])
@pytest.mark.parametrize(("memory", "fence"), [("pinned", 0), ("device", 1)])
def test_caches_part_a_running_kernel_from_the_cpu(scenario, memory, fence):
    assert scenario(Gpu(), memory, fence)
    assert not scenario(Gpu("caches"), memory, fence)


def test_an_overrun_stops_at_the_end_of_the_page():
    node = Sim(["memset-rounds-up"]).node
    array = host.view(node.Malloc(8192), 8192)
    node.Memset(at(array) + 4095, 1, 1)
    assert array.sum() == 1

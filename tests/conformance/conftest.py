"""One suite for every back end. On a GPU: pytest tests/conformance --backend hip"""

import time
from collections import Counter
from contextlib import ExitStack
from functools import cached_property

import numpy as np
import pytest

from coherence import gpu as backends
from coherence.errors import NotReady
from coherence.gpu import host
from coherence.gpu.compiler import kernel_source, running_source

GATE_SECONDS = 5  # no gate spins for longer
HIP_7 = 7 * 10**7


def pytest_addoption(parser):
    about = "the back end that tests/conformance runs on"
    parser.addoption("--backend", choices=backends.BACKENDS, default="sim", help=about)


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("xfailed", ())
    bugs = Counter(
        report.wasxfail.removeprefix("reason: ")
        for report in reports
        if "conformance" in report.nodeid
    )
    if bugs:
        terminalreporter.section("known bugs in this HIP runtime")
        for bug, tests in bugs.items():
            terminalreporter.line(f"{tests} xfailed: {bug}")
        terminalreporter.line("`coherence run` reports them as violations. See docs/hazards.md.")


class Gate:
    def __init__(self, gpu, queue, ticks):
        block = gpu.alloc("pinned", 8)
        self.flags = host.view(block.address, 8).view(np.uint32)
        self.flags[:] = 0
        self.close = gpu.runtime.kernel("gate", queue, 1, block.mapped, ticks)

    def open(self):
        self.flags[0] = 1

    @property
    def state(self):
        return ("closed", "opened", "ran out")[self.flags[1]]


class Gpu:
    """A runtime, and what one test has made with it."""

    def __init__(self, runtime, owner, ticks_a_second=None):
        self.runtime, self.owner, self.ticks_a_second = runtime, owner, ticks_a_second
        self.null = runtime.queue("null")

    def do(self, call):
        self.runtime.check("the call", call() or (0,))

    def known_before_hip_7(self, bug):
        """Call it only on that bug's exact symptom, so that any other fault still fails."""
        if self.runtime.binding.backend == "hip" and self.runtime.version < HIP_7:
            pytest.xfail(f"before HIP 7.0, {bug}")

    def sync(self, device=0):
        self.runtime.call("DeviceSynchronize", device=device)

    def alloc(self, memory, size, device=0):
        flagged = memory in ("fine", "uncached", "noncoherent")
        if flagged and memory not in self.runtime.binding.memory_flags:
            pytest.skip(f"{self.runtime.api} has no {memory} memory")
        block = self.runtime.alloc(memory, size, device)
        self.owner.callback(self.runtime.release, block)
        self.owner.callback(self.sync, device)
        self.sync(device)  # pool memory comes in stream order
        return block

    def holding(self, memory, data, device=0):
        block, source = self.alloc(memory, len(data), device), self.alloc("pageable", len(data))
        host.view(source.address, len(data))[:] = data
        self._copy(block, source, device)
        return block

    def read(self, block):
        target = self.alloc("pageable", block.size)
        self._copy(target, block, block.device)
        return host.view(target.address, block.size).copy()

    def _copy(self, dst, src, device):
        null = self.runtime.queue("null", device)
        self.copy((dst, 0), (src, 0), dst.size, null, "Memcpy")
        self.sync(device)

    def copy(self, dst, src, size, queue, name):
        """`name` is Memcpy or MemcpyPeer, with or without Async; each side has an offset."""
        runtime, (to, of) = self.runtime, (dst[0], src[0])
        target, source = (block.address + offset for block, offset in (dst, src))
        arguments = [target, source, size, runtime.direction(to.memory, of.memory)]
        if "Peer" in name:
            arguments = [target, runtime.index(to.device), source, runtime.index(of.device), size]
        if "Async" in name:
            arguments.append(queue.handle)
        self.do(runtime.bind(name, *arguments, device=queue.device))

    def queue(self, kind, device=0):
        queue = self.runtime.queue(kind, device)
        if "blocking" in kind:
            self.owner.callback(self.runtime.call, "StreamDestroy", queue.handle, device=device)
        return queue

    def event(self, *arguments, **options):
        event = self.runtime.event(*arguments, **options)
        self.owner.callback(self.runtime.call, "EventDestroy", event)
        return event

    def fill(self, queue, block, word, start=0, stop=None, slope=0):
        stop = block.size if stop is None else stop
        where = block.mapped, start, stop
        self.do(self.runtime.kernel("fill", queue, stop - start, *where, word, slope))

    def graph(self, queue, record):
        graph = self.runtime.instantiate(queue, record)
        self.owner.callback(self.runtime.call, "GraphExecDestroy", graph)
        self.owner.callback(self.sync)
        return graph

    def gate(self, queue, seconds=GATE_SECONDS):
        """Not closed yet: allocate all else first, since an allocation may wait for it."""
        gate = Gate(self, queue, int(seconds * self.ticks_a_second))
        self.owner.callback(gate.open)
        return gate

    @cached_property
    def blas(self):
        try:
            return self.runtime.binding.blas(self.runtime)
        except backends.GpuError as error:
            if self.runtime.binding.simulated:
                raise
            pytest.skip(str(error))


@pytest.fixture(scope="session")
def runtime(request):
    try:
        runtime = backends.load(request.config.getoption("--backend"))
        runtime.choose(0)
        sources, arch = [kernel_source(), running_source()], runtime.identity()[1]
        runtime.code, runtime.running_code = runtime.binding.compile(sources, arch)
    except NotReady as error:
        pytest.exit(str(error), 3)
    return runtime


@pytest.fixture(scope="session")
def ticks_a_second(runtime):
    """Times ever longer gates that nobody opens. Too low, if anything: launches count too."""
    with ExitStack() as owner:
        gpu = Gpu(runtime, owner)
        block = gpu.alloc("pinned", 64)
        gpu.fill(gpu.null, block, 0)  # a kernel's first launch may wait for the whole device
        gpu.do(runtime.kernel("flag", gpu.null, 1, block.mapped, 0))

        def seconds(ticks):
            gate, start = Gate(gpu, gpu.null, ticks), time.perf_counter()
            gpu.do(gate.close)
            gpu.sync()
            return time.perf_counter() - start

        for ticks in (4**n for n in range(4, 17)):
            if (took := min(seconds(ticks), seconds(ticks))) > 0.05:
                return ticks / took
    pytest.fail("a gate that nobody opens does not hold its stream")


@pytest.fixture
def gpu(runtime, ticks_a_second):
    with ExitStack() as owner:
        yield Gpu(runtime, owner, ticks_a_second)


@pytest.fixture
def two_gpus(gpu):
    if gpu.runtime.count < 2:
        pytest.skip("needs a second GPU")
    if not gpu.runtime.call("DeviceCanAccessPeer", 0, 1):
        pytest.skip("needs peer access")
    gpu.runtime.connect(0, 1)
    gpu.runtime.connect(1, 0)
    return gpu


@pytest.fixture
def noise():
    random = np.random.default_rng(0)
    return lambda size: random.integers(0, 256, size, np.uint8)

"""Writes traces as the recorder does, from calls that a test makes up."""

import struct
import zlib
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from coherence.audit.analysis import Analysis
from coherence.audit.folder import Folder, Run
from coherence.audit.replay.rank import replay
from coherence.audit.trace import records as r


def framed(records):
    data, crc, slots = bytearray(r.HEADER), 0, {}
    for record in records:
        body = record if isinstance(record, bytes) else msgspec.msgpack.encode(record)
        head = len(body)
        if head < 512:
            slot = zlib.crc32(body) & 0xFFFF
            body, slots[slot] = b"" if slots.get(slot) == body else body, body
            head = 1 << 31 | len(body) << 16 | slot
        crc = zlib.crc32(struct.pack("<I", head) + body, crc)
        data += struct.pack("<II", head, crc) + body
    return bytes(data)


def block(start, size=64, rows=1, pitch=0, layout=0):
    return r.Block(start, size, rows, pitch, 1, 0, layout)


def _block(buffer):
    return block(buffer) if isinstance(buffer, int) else buffer


class Trace:
    """`at` is a call's line, or its stack's. A buffer is an address, of 64 bytes, or a block."""

    def __init__(self, api="hip", rank=0):
        self.api, self.thread = api, 0
        self.records = [r.Start(rank, 1, api, "stand-in"), r.Kernel(1, b"pack(double*)")]
        self._sites, self._handles, self._top = {}, count(100), 1 << 40

    def add(self, kind, *fields):
        self.records.append(kind(self.thread, 0, *fields))

    def site(self, call, at):
        call = call if call.startswith(("MPI", "CPU", "f")) else self.api + call
        if (call, at) not in self._sites:
            number = self._sites[call, at] = len(self._sites) + 1
            lines = at if isinstance(at, tuple) else (at,)
            frames = tuple((b"main", b"/src/app.cpp", line) for line in lines)
            self.records.append(r.Site(number, call, f"{number:016x}", (), frames))
        return self._sites[call, at]

    def alloc(self, kind="device", size=4096, stream=None, start=None, at=99):
        if start is None:
            start, self._top = self._top, self._top + 2 * size
        self.add(r.Allocate, self.site("Malloc", at), start, size, kind, stream)
        return start

    def symbol(self, size=64):
        start, self._top = self._top, self._top + 2 * size
        self.add(r.Allocate, self.site("MemcpyToSymbol", 99), start, size, "device", None, True)
        return start

    def table(self, start, *pointers, uploaded=True, size=64):
        self.records.append(r.Table(start, pointers, uploaded, size))

    def free(self, start, stream=None, at=0):
        self.add(r.Free, self.site("Free", at), start, stream)

    def stream(self, kind="nonblocking"):
        self.add(r.NewStream, handle := next(self._handles), kind, 0)
        return handle

    def event(self, release="default"):
        self.add(r.NewEvent, handle := next(self._handles), release)
        return handle

    def order(self, how, stream=0, event=0):
        self.add(r.Order, how, stream, event)

    def sync(self, stream):
        self.order("sync_stream", stream)

    def record(self, stream, release="default"):
        self.order("record", stream, event := self.event(release))
        return event

    def memset(self, dst, stream=None, at=0):
        self.add(r.Memset, self.site("Memset", at), stream or 0, stream is None, _block(dst))

    def copy(self, dst, src, stream=None, at=0):
        sides = _block(dst), _block(src)
        self.add(r.Copy, self.site("Memcpy", at), stream or 0, stream is None, *sides, 4, False)

    def launch(self, stream, *pointers, sample=None, graph=0, at=0):
        site = self.site("GraphLaunch" if graph else "LaunchKernel", at)
        self.add(r.Launch, site, stream, 0 if graph else 1, graph, pointers, sample)

    def message(self, reads=(), writes=(), form="done", window=0, target=0, at=0):
        request = 0 if form == "done" or window else next(self._handles)
        action = "one-sided" if window else "receive" if writes else "send"
        sides = tuple(map(_block, reads)), tuple(map(_block, writes))
        site = self.site(f"MPI_{action}", at)
        self.add(r.Message, site, action, form, *sides, request, window, target)
        return request

    def send(self, buffer, form="done", at=0):
        return self.message(reads=[buffer], form=form, at=at)

    def receive(self, buffer, form="done", at=0):
        return self.message(writes=[buffer], form=form, at=at)

    def wait(self, *requests):
        self.add(r.Requests, "complete", requests)

    def cpu(self, address, store=False, in_string_function=False, at=0):
        site = self.site("CPU", at)
        self.records.append(r.CpuAccess(self.thread, site, address, store, in_string_function))

    def probe(self, polled, at):
        self.records.append(r.Probe(self.site("CPU", at), polled))

    def file(self, reads=(), writes=(), at=0):
        sides = tuple(map(_block, reads)), tuple(map(_block, writes))
        self.add(r.FileCall, self.site("fread" if writes else "fwrite", at), *sides)

    def release(self):
        self.records.append(r.Release(self.thread, key := next(self._handles)))
        return key

    def acquire(self, key):
        self.records.append(r.Acquire(self.thread, key))

    def end(self):
        self.records.append(r.ThreadEnd(self.thread))

    @contextmanager
    def on(self, thread, after=None):
        """The calls inside are that thread's. It first acquires the key `after`."""
        before, self.thread = self.thread, thread
        if after:
            self.acquire(after)
        yield
        self.thread = before

    def host_function(self, stream, at=0):
        """Gives the key for `running`."""
        key = next(self._handles)
        self.add(r.Order, "host_function", stream, key, self.site("LaunchHostFunc", at))
        return key

    @contextmanager
    def running(self, key):
        with self.on(r.FIRST_RUNTIME_THREAD + key, after=key):
            yield
            self.end()

    def data(self):
        return framed([*self.records, r.End("exit")])

    def save(self, folder):
        (traces := folder / "traces").mkdir(parents=True, exist_ok=True)
        (path := traces / f"rank-{self.records[0].rank}.node.1.trace").write_bytes(self.data())
        return path

    def analysis(self, folder, contract=None):
        reports = [replay(self.save(folder), contract=contract)]
        return Analysis(reports, Run(exit_code=0), Folder(folder), contract)

    def audit(self, folder, contract=None):
        return self.analysis(folder, contract).audit()


def each_pair(analysis):
    """A finding for each unordered pair of call stacks, as if none were grouped."""
    alone = {it.id: [it] for group in analysis.groups.values() for it in group}
    return analysis.merger.findings(alone, {})


def found(trace, contract=None):
    """The two lines of each unordered pair, with its certainty and its doubts."""
    with TemporaryDirectory() as folder:
        pairs = each_pair(trace.analysis(Path(folder), contract))
    by_lines = {
        (it.earlier.line, it.later.line): " ".join([it.certainty, *it.doubts]) for it in pairs
    }
    assert len(by_lines) == len(pairs)
    return by_lines


def sample(start, size=4096, changed=(0, 64), slack=0, other_calls=False, other_threads=False):
    return r.Sample((r.Change(start, size, slack, changed),), 0, other_calls, other_threads)

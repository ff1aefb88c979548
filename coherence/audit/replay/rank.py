"""One pass over one trace."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec.structs import replace

from coherence.audit.findings import Doubt
from coherence.audit.replay import ranges
from coherence.audit.replay.descriptors import Descriptors
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.pairs import Pairs
from coherence.audit.replay.pending import Pending
from coherence.audit.replay.queues import Graph, Live, Queues
from coherence.audit.replay.report import RankReport
from coherence.audit.replay.requests import Requests
from coherence.audit.replay.steps import Steps
from coherence.audit.replay.threads import HostFunction, Threads
from coherence.audit.replay.touches import Doer, Exact, Reach, Step, Touch, step
from coherence.audit.trace import read
from coherence.audit.trace import records as r
from coherence.oracle.agents import Use
from coherence.oracle.disputes import DisputingEngine
from coherence.program import effects
from coherence.program.effects import Effect, Mode, Op
from coherence.program.handles import Request
from coherence.program.memory import HOST_MEMORY

INCOMPLETE_GRAPHS = "graphs with host functions, allocations or outside events"
MPI_CALLS = get_args(r.MpiCall)
RUNTIME_CALLS = (r.Allocate, r.Memset, r.Copy, r.Order)


class Replay:
    def __init__(self, report: RankReport, contract: str) -> None:
        self.report, self.engine = report, DisputingEngine(contract)
        self.memory, self.requests = AddressSpace(), Requests()
        self.queues, self.steps = Queues(self.engine), Steps(self.memory)
        self.pairs = Pairs(self.engine)
        self.threads = Threads(self.engine)
        self.pending = Pending(self.pairs.unordered)
        self.descriptors = Descriptors(self.pairs)
        self.count = 0  # of effects
        self.graphs_edited = False

    def play(self, records: Iterable[r.Record]) -> None:
        calls: dict[type, Callable[[Any], object]] = {
            r.Memset: self._transfer,
            r.Copy: self._transfer,
            r.Rccl: self._transfer,
            r.Launch: self._launch,
            r.Order: self._order,
            r.Allocate: self._allocate,
            r.Free: self._free,
            r.Message: self._message,
            r.Requests: self._requests,
            r.StartRequests: self._start,
            r.Flush: lambda call: self._wait(self.requests.flush(call)),
            r.Expose: self.requests.expose,
            r.OtherMpi: lambda call: None,
            r.NewStream: lambda call: self.queues.create(call, call.stream, call.kind, call.site),
            r.NewEvent: lambda call: self.queues.create_event(call, call.event, call.release),
            r.Capture: self.queues.capture,
            r.Graph: self.queues.graph,
            r.Descriptor: self._descriptor,
            r.FileCall: lambda call: self._run(self.steps.of_file_call(call)),
            r.NotModelled: self._not_modelled,
        }
        report, threads, counts = self.report, self.engine.threads, dict.fromkeys(calls, 0)
        for record in records:
            if not isinstance(record, r.Call):
                self._other(record)
                continue
            self.pairs.thread = record.thread
            if record.thread not in threads:
                self.threads.begin(record.thread)
            counts[kind := type(record)] += 1
            calls[kind](record)
        report.calls = sum(counts.values())
        report.mpi_calls = sum(counts[kind] for kind in MPI_CALLS)
        launched = sum(1 for _, kernel in report.launches if kernel)
        report.runtime_calls = sum(counts[kind] for kind in RUNTIME_CALLS) + launched
        report.pairs = self.pairs.found()
        report.allocated_bytes, report.forgotten = self.memory.most_held, self.pending.forgotten

    def _other(self, record: r.Record) -> None:
        match record:
            case r.Cpu():
                self._cpu(record)
            case r.Table():
                self.steps.pointers.add_table(record)
            case r.Probe():
                self.pairs.flags.probed(record)
            case r.Release() | r.Acquire():
                self.threads.add(record)
                if isinstance(record, r.Release):
                    self.descriptors.released_at[record.thread] = self.count
            case r.ThreadEnd(thread) if thread in self.engine.threads:
                self.threads.end(thread)
                self.descriptors.released_at.pop(thread, None)
                self.queues.thread_ended(thread)
            case r.Layout(number, edges):
                self.memory.layouts[number] = ranges.of(edges)
            case r.Unseen(_, _, how):
                self.report.note(record)
                self.pairs.unseen_module(self.count if how == "call" else -1)
            case _:
                self.report.note(record)
                self.pairs.flags.blind = self.report.refused is not None

    def _run(self, it: Step, request: Request | None = None) -> list[tuple[Touch, Use]]:
        effect = Effect(it.effect.op, it.effect.accesses, request) if request else it.effect
        self.count += 1
        uses = self.engine.apply(self.count, effect, self.pairs.thread)
        accesses = [(touch, uses[index]) for touch, index in it.touches]
        function = self.threads.host_functions.get(self.pairs.thread)
        if accesses and function and effect.order is None:
            self.pending.add_late([function.adopt(*each) for each in accesses], function.lane)
        elif accesses:
            self.pending.add(accesses, request)
        for touch, use in accesses:
            if type(touch) is Reach:
                self.pairs.flags.launched(touch, use)
        return accesses

    def _apply(self, effect: Effect) -> None:
        self.count += 1
        self.engine.apply(self.count, effect, self.pairs.thread)

    def _descriptor(self, call: r.Descriptor) -> None:
        self._apply(Effect(Op.HOST))
        self.descriptors.add(call, self.count)

    def _not_modelled(self, call: r.NotModelled) -> None:
        self.report.not_modelled[call.call] += 1
        self.graphs_edited |= "Graph" in call.call.replace("Graphics", "") or "Capture" in call.call
        if call.may_order:
            self.pairs.not_modelled = self.count

    # Work in streams

    def _stream(self, call: r.Work) -> Live | None:
        """None if the call only goes into a graph."""
        live = self.queues.stream(call, call.stream)
        if graph := live.capture:
            graph.nodes.append((call, graph.branches[live]))
            return None
        return live

    def _transfer(self, call: r.Memset | r.Copy | r.Rccl) -> None:
        if not (live := self._stream(call)):
            return
        # It also takes turns with the work of both GPUs, for which the contract has no row.
        if isinstance(call, r.Copy) and call.peer and call.blocking:
            self.report.not_modelled[self.report.site(call.site).call] += 1
            self.pairs.not_modelled = self.count + 1
        self._run(self.steps.of_transfer(call, live))

    def _launch(self, call: r.Launch) -> None:
        if not (live := self._stream(call)):
            return
        self.report.launches[call.site, call.kernel] += 1
        shared: ranges.Ranges = ()
        if call.sample:
            self.report.samples[call.site, call.kernel] += 1
            self.report.unwatched_bytes = max(self.report.unwatched_bytes, call.sample.unwatched)
            shared = self.requests.open_to_others()
        graph = self.queues.executables.setdefault(call.graph, Graph()) if call.graph else None
        known = not graph or (bool(graph.nodes) and not self.graphs_edited)
        steps = self.steps.of_launch(call, live, graph, known, shared)
        if graph and (self.graphs_edited or not graph.whole):
            self.pairs.not_modelled = self.count + len(steps)
        if graph and not graph.whole:
            self.report.not_modelled[INCOMPLETE_GRAPHS] += 1
        for each in steps:
            self._run(each)

    def _order(self, call: r.Order) -> None:
        how, queues = call.how, self.queues
        if how in ("sync_stream", "query_stream"):
            stream = queues.stream(call, call.stream).stream
            self._apply(effects.synchronize(stream, query=how == "query_stream"))
        elif how in ("sync_event", "query_event"):
            if (event := queues.event(call, call.event)) in self.engine.events:
                self._apply(effects.synchronize(event, query=how == "query_event"))
                if event.release in ("device", "none"):
                    self.pairs.unfenced = self.count
        elif how == "sync_device":
            self._apply(effects.synchronize(call.device))
        elif how == "destroy_stream":
            queues.destroy_stream(call.stream)
        elif how == "destroy_event":
            queues.destroy_event(call.event)
        elif not queues.captured(call, live := queues.stream(call, call.stream)):
            self._in_stream(call, live)

    def _in_stream(self, call: r.Order, live: Live) -> None:
        if call.how == "record":
            self._apply(effects.record(live.stream, self.queues.event(call, call.event)))
        elif call.how == "wait_event":
            if (event := self.queues.event(call, call.event)) in self.engine.events:
                self._apply(effects.wait_event(live.stream, event))
        else:  # a host function can tell the application in any way that its stream has come so far
            self.engine.release(call.thread, key := call.event or "never acquired")
            self._apply(effects.host_function(live.stream))
            self.pairs.host_functions[live.stream] = self.engine.release_stream(live.stream, key)
            launcher, lane = self.engine.threads[call.thread], self.engine.streams[live.stream].lane
            self.threads.launched[call.event] = HostFunction(call.site, self.count, launcher, lane)

    # Memory

    def _allocate(self, call: r.Allocate) -> None:
        region, stale = self.memory.allocate(call)
        for old in stale:
            self._forget(old)
        if call.symbol:
            self.steps.pointers.add_symbol(region)
        if call.stream is not None:
            self._lifetime(call, region, "allocate")

    def _free(self, call: r.Free) -> None:
        if (region := self.memory.find(call.start)) is self.memory.rest:
            return
        self._lifetime(call, region, "free")
        self.memory.free(region)
        self._forget(region)

    def _forget(self, region: Region) -> None:
        self.steps.pointers.freed(region)
        self.pending.drop(region)
        self.requests.freed(region)
        self.pairs.flags.freed(region)

    def _lifetime(
        self, call: r.Allocate | r.Free, region: Region, mode: Literal["allocate", "free"]
    ) -> None:
        live = None if call.stream is None else self.queues.stream(call, call.stream)
        if live and live.capture:
            live.capture.whole = False
            return
        doer = Doer(call.site, mode, not live, live.queue if live else None)
        # A free of host memory waits for the current GPU.
        device = call.device if region.kind in HOST_MEMORY else region.device
        effect = effects.lifetime(mode, device, live.stream if live else None)
        self._run(step(effect, [Exact(doer, region, region.bounds, mode, region.kind)]))

    def _cpu(self, hit: r.Cpu) -> None:
        self.threads.begin(hit.thread)
        self.pairs.thread, region = hit.thread, self.memory.find(hit.address)
        mode: Mode = "write" if hit.store else "read"
        byte = hit.address, hit.address + 1
        doubts: tuple[Doubt, ...] = ("string",) if hit.in_string_function and not hit.store else ()
        touch = Exact(Doer(hit.site, "cpu"), region, byte, mode, region.kind, doubts)
        self._run(step(Effect(Op.HOST), [touch]))

    # MPI

    def _message(self, call: r.Message) -> None:
        if call.form == "done":
            self._run(self.steps.of_message(call))
        elif call.form == "persistent":
            self.requests.persistent[call.request] = call
        else:
            self._post(call)

    def _post(self, call: r.Message) -> None:
        it = self.steps.of_message(call)
        self._run(it, self.requests.post(call, it))

    def _start(self, call: r.StartRequests) -> None:
        for handle in call.requests:
            if prepared := self.requests.persistent.get(handle):
                self._post(replace(prepared, site=call.site))

    def _requests(self, call: r.Requests) -> None:
        """A request that is freed counts as done: only a reply can tell when it really is."""
        for handle in call.requests:
            if call.what == "free":
                self.requests.abandon(handle)
            self._wait(self.requests.complete(handle))

    def _wait(self, requests: list[Request]) -> None:
        for request in requests:
            self._apply(effects.mpi_wait(request))
            self.pending.completed(request, self.engine.threads[self.pairs.thread], self.count)


def replay(
    path: Path,
    progress: Callable[[int], None] = lambda size: None,
    contract: str | None = None,
    player: type[Replay] = Replay,
) -> RankReport:
    """By default, the calls are judged by their own API's contract."""
    starts = (it for it in read.records(path) if isinstance(it, r.Start))
    own = next((it.api for it in starts if it.api), "hip")  # with MPI alone, either serves
    report = RankReport(path)
    player(report, contract or own).play(read.records(path, progress))
    return report

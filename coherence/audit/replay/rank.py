"""Replays one rank's trace in a single pass, with a handler for each type of record."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec.structs import replace

from coherence.audit.findings import Doubt
from coherence.audit.replay import cray, ranges
from coherence.audit.replay.accesses import (
    Call,
    ExactAccess,
    KernelAccess,
    Operation,
    TimedAccess,
    operation,
)
from coherence.audit.replay.descriptors import Descriptors
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.operations import Operations
from coherence.audit.replay.pairs import Pairs
from coherence.audit.replay.pending import PendingAccesses
from coherence.audit.replay.queues import Queues
from coherence.audit.replay.report import RankReport
from coherence.audit.replay.requests import Requests
from coherence.audit.replay.streams import GraphNodes, Streams, StreamState
from coherence.audit.replay.tasks import Tasks
from coherence.audit.replay.threads import HostFunction, Threads
from coherence.audit.trace import read
from coherence.audit.trace import records as r
from coherence.oracle.disputes import DisputingEngine
from coherence.program import effects
from coherence.program.effects import Effect, Mode, Op
from coherence.program.handles import Request
from coherence.program.memory import HOST_MEMORY

INCOMPLETE_GRAPHS = "graphs with host functions, allocations or outside events"
MPI_CALLS = get_args(r.MpiCall)
RUNTIME_CALLS = (r.Allocate, r.Memset, r.Copy, r.Order, r.Directive)


class Replay:
    def __init__(self, report: RankReport, contract: str, without: Collection[str] = ()) -> None:
        self.report, self.engine = report, DisputingEngine(contract, without)
        self.memory, self.requests = AddressSpace(), Requests()
        self.streams, self.operations = Streams(self.engine), Operations(self.memory)
        self.pairs = Pairs(self.engine)
        self.threads = Threads(self.engine)
        self.pending = PendingAccesses(self.pairs.unordered)
        self.descriptors = Descriptors(self.pairs)
        self.queues = Queues(self.streams, self._apply)
        self.tasks = Tasks(self.threads, self._apply)
        self.count = 0  # of the effects applied so far; it numbers the calls for the engine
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
            r.Flush: lambda record: self._wait(self.requests.flush(record)),
            r.Expose: self.requests.expose,
            r.OtherMpi: lambda record: None,
            r.NewStream: lambda it: self.streams.create(it, it.stream, it.kind, it.site),
            r.NewEvent: lambda it: self.streams.create_event(it, it.event, it.release),
            r.Capture: self.streams.capture,
            r.Graph: self.streams.graph,
            r.Descriptor: self._descriptor,
            r.FileCall: lambda record: self._run(self.operations.of_file_call(record)),
            r.NotModelled: self._not_modelled,
            r.Directive: self._directive,
            r.QueueWait: self.queues.wait,
            r.QueueStream: self.queues.join,
            r.NewTask: lambda record: self.tasks.create(record, self.pairs.thread),
            r.TaskRuns: lambda record: self.tasks.runs(record, self._switch_to),
            r.TaskWait: self.tasks.wait,
        }
        report, threads, counts = self.report, self.engine.threads, dict.fromkeys(calls, 0)
        for record in records:
            if not isinstance(record, r.CallRecord):
                self._observation(record)
                continue
            self.pairs.thread = self.threads.current(record.thread)
            if record.thread not in threads:
                self.threads.begin(record.thread)
            counts[kind := type(record)] += 1
            calls[kind](record)
        report.calls = sum(counts.values())
        report.mpi_calls = sum(counts[kind] for kind in MPI_CALLS)
        launched = sum(1 for _, kernel in report.launches if kernel)
        report.runtime_calls = sum(counts[kind] for kind in RUNTIME_CALLS) + launched
        report.pairs = self.pairs.found()
        report.allocated_bytes = self.memory.most_held
        report.forgotten = self.pending.forgotten + self.tasks.forgotten

    def _observation(self, record: r.Record) -> None:
        match record:
            case r.CpuAccess():
                self._cpu(record)
            case r.Table():
                self.operations.pointers.add_table(record)
            case r.Probe():
                self.pairs.flags.probed(record)
            case r.Release() | r.Acquire():
                self.threads.add(record)
                if isinstance(record, r.Release):
                    self.descriptors.released_at[record.thread] = self.count
            case r.ThreadEnd(thread) if thread in self.engine.threads:
                self.threads.end(thread)
                self.descriptors.released_at.pop(thread, None)
                self.streams.thread_ended(thread)
            case r.Layout(number, edges):
                self.memory.layouts[number] = ranges.of(edges)
            case r.UntracedModule(_, _, how):
                self.report.note(record)
                self.pairs.unseen_module(self.count if how == "call" else -1)
            case _:
                self.report.note(record)
                self.pairs.flags.no_watchpoints = self.report.refused is not None

    def _run(self, operation: Operation, request: Request | None = None) -> list[TimedAccess]:
        effect = operation.effect
        if request:
            effect = Effect(effect.op, effect.accesses, request)
        self.count += 1
        uses = self.engine.apply(self.count, effect, self.pairs.thread)
        accesses = [(access, uses[index]) for access, index in operation.accesses]
        function = self.threads.host_functions.get(self.pairs.thread)
        if accesses and function and effect.order is None:
            self.pending.add_late([function.adopt(*each) for each in accesses], function.lane)
        elif accesses:
            self.pending.add(accesses, request)
        for access, use in accesses:
            if type(access) is KernelAccess:
                self.pairs.flags.launched(access, use)
        return accesses

    def _apply(self, effect: Effect) -> None:
        self.count += 1
        self.engine.apply(self.count, effect, self.pairs.thread)

    def _descriptor(self, record: r.Descriptor) -> None:
        self._apply(Effect(Op.HOST))
        self.descriptors.add(record, self.count)

    def _not_modelled(self, record: r.NotModelled) -> None:
        name = record.call
        self.report.not_modelled[name] += 1
        self.graphs_edited |= "Graph" in name.replace("Graphics", "") or "Capture" in name
        if record.may_order:
            self.pairs.not_modelled = self.count

    # Work in streams

    def _stream(self, record: r.Work) -> StreamState | None:
        """Returns the call's stream, or None if the call is being captured into a graph."""
        state = self.streams.stream(record, record.stream)
        if graph := state.capture:
            graph.nodes.append((record, graph.branches[state]))
            return None
        return state

    def _transfer(self, record: r.Memset | r.Copy | r.Rccl) -> None:
        if not (state := self._stream(record)):
            return
        # A blocking peer copy also synchronizes with both GPUs, which the record does not name.
        if isinstance(record, r.Copy) and record.peer and record.blocking:
            self.report.not_modelled[self.report.site(record.site).call] += 1
            self.pairs.not_modelled = self.count + 1
        self._run(self.operations.of_transfer(record, state))

    def _launch(self, record: r.Launch) -> None:
        if not (state := self._stream(record)):
            return
        shared = self._count_launch(record)
        graph = (
            self.streams.executables.setdefault(record.graph, GraphNodes())
            if record.graph
            else None
        )
        known = not graph or (bool(graph.nodes) and not self.graphs_edited)
        operations = self.operations.of_launch(record, state, graph, known, shared)
        if graph and (self.graphs_edited or not graph.fully_modelled):
            self.pairs.not_modelled = self.count + len(operations)
        if graph and not graph.fully_modelled:
            self.report.not_modelled[INCOMPLETE_GRAPHS] += 1
        for each in operations:
            self._run(each)

    def _count_launch(self, record: r.Launch | r.Directive) -> ranges.Ranges:
        """Returns the bytes that others may have written during its sample."""
        self.report.launches[record.site, record.kernel] += 1
        if not record.sample:
            return ()
        self.report.samples[record.site, record.kernel] += 1
        self.report.unwatched_bytes = max(self.report.unwatched_bytes, record.sample.unwatched)
        return self.requests.externally_writable()

    def _order(self, record: r.Order) -> None:
        how, streams = record.how, self.streams
        if how in ("sync_stream", "query_stream"):
            stream = streams.stream(record, record.stream).stream
            self._apply(effects.synchronize(stream, query=how == "query_stream"))
        elif how in ("sync_event", "query_event"):
            if (event := streams.event(record, record.event)) in self.engine.events:
                self._apply(effects.synchronize(event, query=how == "query_event"))
                if event.release in ("device", "none"):
                    self.pairs.unfenced = self.count
        elif how == "sync_device":
            self._apply(effects.synchronize(record.device))
        elif how == "destroy_stream":
            streams.destroy_stream(record.stream)
        elif how == "destroy_event":
            streams.destroy_event(record.event)
        elif not streams.captured(record, state := streams.stream(record, record.stream)):
            self._in_stream(record, state)

    def _in_stream(self, record: r.Order, state: StreamState) -> None:
        if record.how == "record":
            self._apply(effects.record(state.stream, self.streams.event(record, record.event)))
        elif record.how == "wait_event":
            if (event := self.streams.event(record, record.event)) in self.engine.events:
                self._apply(effects.wait_event(state.stream, event))
        else:  # a host function, which may signal the application by any means
            self.engine.release(record.thread, key := record.event or "never acquired")
            self._apply(effects.host_function(state.stream))
            self.pairs.host_functions[state.stream] = self.engine.release_stream(state.stream, key)
            launcher = self.engine.threads[record.thread]
            lane = self.engine.streams[state.stream].lane
            function = HostFunction(record.site, self.count, launcher, lane)
            self.threads.launched[record.event] = function

    # Directives

    def _directive(self, record: r.Directive) -> None:
        state, place = None, self._place(record)
        if record.form == "queue":
            state = self.queues.queue(record, record.stream)
        elif place:
            state = self.tasks.begin_target(record, place, self.pairs.thread)
        self.report.name_directive(record)
        shared = self._count_launch(record) if record.step == "compute" else ()
        for each in self.operations.of_directive(record, state, shared):
            self._run(each)
        if place and state:
            self.tasks.end_target(place, state.stream)
        for start in filter(self.memory.is_allocated, record.unmapped):
            self.memory.free(region := self.memory.find(start))
            self._forget(region)

    def _place(self, record: r.Directive) -> r.TaskPlace | None:
        """A depend clause that gfortran has dropped is taken to name all memory."""
        place, report = record.place, self.report
        if not place or place.dependences is not None:
            return place
        if report.site(record.site).key in report.no_depend:
            return place
        report.lost_depend.add(record.site)
        return replace(place, dependences=((0, "all"),))

    def _switch_to(self, thread: int) -> None:
        self.pairs.thread = thread

    # Memory

    def _allocate(self, record: r.Allocate) -> None:
        region, stale = self.memory.allocate(record)
        region.private = self.report.is_by_library(record.site)
        if region.kind == "pageable":
            self.pending.hand_over([self.memory.unallocated, *stale], region)
        for old in stale:
            self._forget(old)
        if record.symbol:
            self.operations.pointers.add_symbol(region)
        if record.stream is not None:
            self._allocate_or_free(record, region, "allocate")

    def _free(self, record: r.Free) -> None:
        if (region := self.memory.find(record.start)) is self.memory.unallocated:
            return
        self._allocate_or_free(record, region, "free")
        self.memory.free(region)
        self._forget(region)

    def _forget(self, region: Region) -> None:
        self.operations.pointers.freed(region)
        self.pending.drop(region)
        self.requests.freed(region)
        self.pairs.flags.freed(region)

    def _allocate_or_free(
        self, record: r.Allocate | r.Free, region: Region, mode: Literal["allocate", "free"]
    ) -> None:
        state = None if record.stream is None else self.streams.stream(record, record.stream)
        if state and state.capture:
            state.capture.fully_modelled = False
            return
        call = Call(record.site, mode, not state, state.label if state else None)
        # A free of host memory waits for the current GPU.
        device = record.device if region.kind in HOST_MEMORY else region.device
        effect = effects.lifetime(mode, device, state.stream if state else None)
        self._run(operation(effect, [ExactAccess(call, region, region.bounds, mode, region.kind)]))

    def _cpu(self, hit: r.CpuAccess) -> None:
        self.threads.begin(hit.thread)
        self.pairs.thread, region = self.threads.current(hit.thread), self.memory.find(hit.address)
        mode: Mode = "write" if hit.store else "read"
        byte = hit.address, hit.address + 1
        doubts: tuple[Doubt, ...] = ("string",) if hit.in_string_function and not hit.store else ()
        access = ExactAccess(Call(hit.site, "cpu"), region, byte, mode, region.kind, doubts)
        self._run(operation(Effect(Op.HOST), [access]))

    # MPI

    def _message(self, record: r.Message) -> None:
        if record.form == "done":
            self._run(self.operations.of_message(record))
        elif record.form == "persistent":
            self.requests.persistent[record.request] = record
        else:
            self._post(record)

    def _post(self, record: r.Message) -> None:
        operation = self.operations.of_message(record)
        self._run(operation, self.requests.post(record, operation))

    def _start(self, record: r.StartRequests) -> None:
        for handle in record.requests:
            if prepared := self.requests.persistent.get(handle):
                self._post(replace(prepared, site=record.site))

    def _requests(self, record: r.Requests) -> None:
        """A freed request counts as complete, since only a reply can show when it really is."""
        for handle in record.requests:
            if record.what == "free":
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
    no_depend: frozenset[str] = frozenset(),
) -> RankReport:
    """Without `contract`, the calls are judged by the rules of the application's own API."""
    starts = (it for it in read.records(path) if isinstance(it, r.Start))
    own = next((it.api for it in starts if it.api), "hip")  # irrelevant for MPI calls alone
    report = RankReport(path, no_depend)
    player(report, contract or own).play(read.records(path, progress))
    if cray.is_used(report):
        strict = RankReport(path, no_depend)
        Replay(strict, contract or own, cray.NO_DIRECTIVES).play(read.records(path))
        report.pairs += list(cray.notes(report, strict))
    return report

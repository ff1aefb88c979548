"""Happens-before. Each agent's clock holds the accesses that it is known to come after.

Agents are host threads, streams, events and MPI requests. A clock holds sets, not counters,
so that each entry can say how far a write is visible, and by which rule.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from coherence.oracle.contract import Rule
from coherence.oracle.waits import waits_by
from coherence.program import Buffer, Event, Listing, Stream, steps
from coherence.program.handles import Descriptor, Request


class Visibility(IntEnum):
    """How far a finished GPU write is visible."""

    DEVICE = 0  # to later work on its own GPU
    COHERENT = 1  # to all, if the memory is fine-grained
    SYSTEM = 2  # to all


@dataclass(frozen=True, eq=False)
class Use:
    """One access of one step."""

    index: int
    access: steps.Access
    device: int | None  # None: by the CPU, by MPI or by another rank


class Known(NamedTuple):
    reach: Visibility
    rule: Rule
    by: int  # the index of the step that made it so


Clock = dict[Use, Known]


def merge(into: Clock, other: Clock) -> None:
    for use, known in other.items():
        if use not in into or into[use].reach < known.reach:
            into[use] = known


class Timeline:
    """Walks a program once. `before[use]` is what that access comes after."""

    def __init__(self, listing: Listing, rules: dict[str, Rule]) -> None:
        self.rules = rules
        self.before: dict[Use, Clock] = {}
        self.awaited: dict[Use, int] = {}  # the first step at which the host knows it is done
        self.threads: dict[int, Clock] = {0: {}}
        self.streams: dict[Stream, Clock] = defaultdict(dict)
        self.events: dict[Event, Clock] = {}
        self.requests: dict[Request, Clock] = {}
        self.frees: dict[Buffer, Clock] = {}
        for self.index, step in enumerate(listing.steps):
            self.host = self._enter(step.thread)
            self._apply(step)

    def _enter(self, thread: int) -> Clock:
        main = self.threads[0]
        if thread:
            return self.threads.setdefault(thread, dict(main))
        for ended in [number for number in self.threads if number]:
            merge(main, self.threads.pop(ended))
        return main

    def _apply(self, step: steps.Step) -> None:
        match step:
            case steps.Memset() | steps.Memcpy():
                self._transfer(step)
            case steps.Kernel() | steps.Launch():
                self._on_stream(step.stream, step.accesses)
            case steps.Matmul():
                self._on_host(a for a in step.accesses if isinstance(a.place, Descriptor))
                rest = (a for a in step.accesses if not isinstance(a.place, Descriptor))
                self._on_stream(step.stream, rest)
            case steps.Record(stream, event):
                self.events[event] = self._released(self._enqueue(stream), event.device, event)
            case steps.WaitEvent(stream, event):
                clock = self._enqueue(stream, joins="null-wait-event" in self.rules)
                merge(clock, self._through(self.events[event], "wait-event"))
            case steps.Sync(Event() as event):
                self._learn(self.events[event], "event-sync")
            case steps.Poll(Event() as event):
                self._learn(self.events[event], "event-query")
            case steps.Sync(Stream() as stream):
                self._await(stream, Visibility.SYSTEM, "stream-sync", "null-sync")
            case steps.Poll(Stream() as stream):
                reach = Visibility.SYSTEM if "query-coarse" in self.rules else Visibility.COHERENT
                self._await(stream, reach, "stream-query", "null-query")
            case steps.SyncDevice(device):
                self._await_device(device, "device-sync")
            case steps.Message(request=Request() as request):
                self.requests[request] = self._done(step.accesses, self.host, None, "mpi-wait")
            case steps.Wait(request):
                # A flush completes every operation on its window, but each has its own window.
                self._learn(self.requests[request], "mpi-wait")
            case steps.Message() | steps.Exchange() | steps.Bcast():
                self._on_host(step.accesses, "mpi-blocking")
            case steps.IpcRead(_, event):
                reader = dict(self.host)
                merge(reader, self._through(self.events[event], "ipc-event") if event else {})
                merge(self.host, self._done(step.accesses, reader, None, "program-order"))
            case steps.Free():
                self._free(step)
            case steps.Reuse(buffer, Stream() as stream):
                # The pool may give another address, so it orders these bytes and nothing else.
                freed = self.frees[buffer.storage].items()
                own = {use: known for use, known in freed if use.access.place == buffer.storage}
                merge(self._enqueue(stream), self._through(own, "pool-reuse"))
                self._on_stream(stream, step.accesses)
            case (
                steps.HostRead()
                | steps.HostWrite()
                | steps.Reuse()
                | steps.SetBias()
                | steps.UnloadModule()
            ):
                self._on_host(step.accesses)
            case steps.Locking() | steps.LoadModule() | steps.BadCall() | steps.CheckError():
                pass  # a lock excludes but does not say who is first; see `conflicts`
            case _:
                raise NotImplementedError(f"the oracle has no rule for {type(step).__name__}")

    def _transfer(self, step: steps.Memset | steps.Memcpy) -> None:
        stream = step.queue
        own = self._on_stream(stream, step.accesses)
        if rule := waits_by(step, self.rules):
            # Only a blocking null-stream call is said to release what ran before it.
            reach = Visibility.COHERENT if step.stream else Visibility.SYSTEM
            self._learn(self._raised(own, stream.device, Visibility.SYSTEM), rule.name)
            self._learn(self._raised(self.streams[stream], stream.device, reach), rule.name)
        elif isinstance(step, steps.Memcpy) and step.src.buffer.memory == "pageable":
            reads = {use: known for use, known in own.items() if use.access.mode == "read"}
            if step.stream:
                self._learn(reads, "async-copy-source")
                return
            self._learn(reads, "copy-source")
            earlier = self._raised(self.before[next(iter(own))], stream.device, Visibility.SYSTEM)
            self._learn(earlier, "copy-after-stream")

    def _free(self, step: steps.Free) -> None:
        if step.stream:
            self._on_stream(step.stream, step.accesses)
            self.frees[step.buffer.storage] = dict(self.streams[step.stream])
            return
        if rule := waits_by(step, self.rules):
            self._await_device(step.buffer.device, rule.name)
        self._on_host(step.accesses)
        self.frees[step.buffer.storage] = dict(self.host)

    def _done(
        self, accesses: Iterable[steps.Access], after: Clock, device: int | None, rule: str
    ) -> Clock:
        """Notes what the accesses come after, and gives the clock of their being done."""
        reach = Visibility.SYSTEM if device is None else Visibility.DEVICE
        uses = [Use(self.index, access, device) for access in accesses]
        self.before |= {use: dict(after) for use in uses}
        return dict.fromkeys(uses, Known(reach, self.rules[rule], self.index))

    def _on_host(self, accesses: Iterable[steps.Access], rule: str = "program-order") -> None:
        merge(self.host, self._done(accesses, self.host, None, rule))

    def _on_stream(self, stream: Stream, accesses: Iterable[steps.Access]) -> Clock:
        clock = self._enqueue(stream)
        own = self._done(accesses, clock, stream.device, "stream-order")
        merge(clock, own)
        return own

    def _enqueue(self, stream: Stream, joins: bool = True) -> Clock:
        """The stream's clock, once new work at its tail has all that it must wait for."""
        clock = dict(self.host)  # first, so that a conflict names the host's wait if there is one
        merge(clock, self.streams[stream])
        for partner in self._partners(stream) if joins else ():
            merge(clock, self._through(self.streams[partner], "null-stream"))
        self.streams[stream] = clock
        return clock

    def _partners(self, stream: Stream) -> list[Stream]:
        return [other for other in self.streams if stream.waits_with(other)]

    def _await(self, stream: Stream, reach: Visibility, rule: str, null_rule: str) -> None:
        self._learn(self._raised(self.streams[stream], stream.device, reach), rule)
        for partner in self._partners(stream) if stream.kind == "null" else ():
            self._learn(self._raised(self.streams[partner], stream.device, reach), null_rule)

    def _await_device(self, device: int, rule: str) -> None:
        for stream, clock in self.streams.items():
            if stream.device == device:
                self._learn(self._raised(clock, device, Visibility.SYSTEM), rule)

    def _learn(self, clock: Clock, rule: str) -> None:
        learnt = self._through(clock, rule)
        merge(self.host, learnt)
        for use in learnt:
            self.awaited.setdefault(use, self.index)

    def _through(self, clock: Clock, rule: str) -> Clock:
        if rule not in self.rules:
            return {}
        return {use: Known(old.reach, self.rules[rule], self.index) for use, old in clock.items()}

    def _released(self, clock: Clock, device: int, event: Event) -> Clock:
        if event.release == "none":
            return dict(clock)
        system = f"release-{event.release}" in self.rules
        return self._raised(clock, device, Visibility.SYSTEM if system else Visibility.COHERENT)

    @staticmethod
    def _raised(clock: Clock, device: int, reach: Visibility) -> Clock:
        """A release flushes its own GPU's caches, and no other's."""
        return {
            use: known._replace(reach=max(known.reach, reach)) if use.device == device else known
            for use, known in clock.items()
        }

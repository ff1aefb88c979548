"""Events: a wait or a query follows the latest record before it."""

import ctypes
from dataclasses import dataclass, field

from coherence.gpu.binding import HIP_RELEASES, NOT_READY
from coherence.gpu.sim.capture import Capture
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.pages import Pages
from coherence.gpu.sim.schedule import Stream, Work
from coherence.gpu.sim.status import INVALID_VALUE, ISOLATED, UNCAPTURABLE, Failure

INTERPROCESS = 4


class SharedRecords:
    """An IPC event's records, numbered from 1. Those of two streams may finish in any order."""

    SLOTS = 1023
    BYTES = 4 * (1 + SLOTS)

    def __init__(self, pages: Pages) -> None:
        self.pages = pages
        self._issued = ctypes.c_uint32.from_address(pages.address)
        self._finished = (ctypes.c_uint32 * self.SLOTS).from_address(pages.address + 4)

    @property
    def latest(self) -> int:
        return self._issued.value

    def issue(self) -> int:
        self._issued.value += 1
        return self.latest

    def finish(self, number: int) -> None:
        self._finished[number % self.SLOTS] = max(number, self._finished[number % self.SLOTS])

    def finished(self, number: int) -> bool:
        return bool(self._finished[number % self.SLOTS] >= number)


@dataclass(eq=False)
class Event:
    device: int
    flags: int
    shared: SharedRecords | None = None
    foreign: bool = False
    works: list[Work] = field(default_factory=list)  # the latest record, or the nodes before it
    capture: Capture | None = None  # which took the latest record


class Events(State):
    def EventCreateWithFlags(self, flags: int) -> int:
        event = Event(self.device, flags)
        if flags & INTERPROCESS:
            event.shared = SharedRecords(Pages(SharedRecords.BYTES, shared=True))
        return self.keep(event)

    def EventDestroy(self, handle: int) -> None:
        self.drop(handle)

    def EventRecord(self, handle: int, stream_handle: int) -> None:
        event, stream = self.get(handle), self.stream(stream_handle)
        if event.device != stream.device:
            raise Failure(INVALID_VALUE)
        event.capture = self._capture_of(stream)
        if event.capture:
            event.works = event.capture.tails[stream]
        else:
            self._record(event, stream)

    def _record(self, event: Event, stream: Stream) -> None:
        number = event.shared.issue() if event.shared else 0

        def run() -> None:
            if self._releases(event):
                self.memory.flush(stream.device)
            if event.shared:
                event.shared.finish(number)

        event.works = [self.schedule.submit(Work("record", stream, run))]

    def _releases(self, event: Event) -> bool:
        return bool(event.flags & HIP_RELEASES["system"])

    def _recorded(self, handle: int) -> Event:
        event: Event = self.get(handle)
        if event.capture:
            raise Failure(UNCAPTURABLE)
        return event

    def EventSynchronize(self, handle: int) -> None:
        event = self._recorded(handle)
        self._await_event(event)
        self.pool.trim(event.device)

    def _await_event(self, event: Event) -> None:
        self.schedule.wait(event.works)

    def EventQuery(self, handle: int) -> None:
        if not self._reached(self._recorded(handle)):
            raise Failure(NOT_READY)

    def _reached(self, event: Event) -> bool:
        return self.schedule.query(event.works)

    def StreamWaitEvent(self, stream_handle: int, handle: int, flags: int) -> None:
        event, stream = self.get(handle), self.stream(stream_handle)
        capture = self._capture_of(stream)
        if not capture and not event.capture:
            self.schedule.submit(self._wait(event, stream))
        elif stream.kind == "null":
            raise Failure(UNCAPTURABLE)
        elif event.capture in self.captures and capture in (None, event.capture):
            event.capture.follow(stream, event.works)
        else:
            raise Failure(ISOLATED)

    def _wait(self, event: Event, stream: Stream) -> Work:
        if event.foreign and (shared := event.shared):
            number = shared.latest
            return Work("marker", stream, ready=lambda: shared.finished(number))
        return Work("marker", stream, after=event.works)

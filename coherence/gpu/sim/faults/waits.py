"""Faults in the host's waits for a stream or a GPU."""

from collections import defaultdict
from itertools import count
from weakref import WeakSet

from coherence.gpu.sim.node import Node
from coherence.gpu.sim.node.events import Event
from coherence.gpu.sim.schedule import Stream

SIXTH_GPU, MAX_WAITED_COMMANDS = 5, 8


class WaitFaults(Node):
    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        super().__init__(quirks, last_rank)
        self.home: int | None = None  # the rank's own GPU
        self.waits = 0
        self.places: dict[Stream, int] = {}  # in its GPU's table of live streams, from 1
        self.used: dict[str, WeakSet[Stream | Event]] = defaultdict(WeakSet)
        self.forgotten: WeakSet[Stream] = WeakSet()  # by a device synchronization

    def _any(self, faults: dict[str, bool]) -> bool:
        """Whether a chosen quirk's condition holds."""
        return any(faults.get(quirk) for quirk in self.quirks)

    def _first(self, use: str, thing: Stream | Event) -> bool:
        first = thing not in self.used[use]
        self.used[use].add(thing)
        return first

    # Devices

    def SetDevice(self, device: int) -> None:
        super().SetDevice(device)
        self.home = device if self.home is None else self.home

    def _never_waits_on(self, device: int) -> bool:
        second = self.home is not None and device == (self.home + 1) % self.GetDeviceCount()
        faults = {
            "sync-early-on-one-device": second,
            "sync-early-on-sixth-gpu": device == SIXTH_GPU,
        }
        return self._any(faults)

    def _await_device(self) -> None:
        works = self._on_device(self.device)
        # Work that another fault has postponed would otherwise run after its buffers are freed.
        self.schedule.run_needed(work for work in works if work.late)
        works = [work for work in works if work.stream not in self.forgotten]
        if "device-sync-skips-nonblocking" in self.quirks:
            works = [work for work in works if work.stream.kind not in ("nonblocking", "branch")]
        if not self._never_waits_on(self.device) and "device-sync-returns-early" not in self.quirks:
            self.schedule.wait(works)

    # Streams

    def StreamCreateWithFlags(self, flags: int) -> int:
        handle = super().StreamCreateWithFlags(flags)
        taken = {place for stream, place in self.places.items() if stream.device == self.device}
        self.places[self.get(handle)] = next(place for place in count(1) if place not in taken)
        return handle

    def StreamDestroy(self, handle: int) -> None:
        self.places.pop(self.get(handle), None)
        super().StreamDestroy(handle)

    def _await_stream(self, stream: Stream) -> None:
        works = self.schedule.within(stream)
        self.waits += bool(works)
        new = stream in self.places and self._first("sync", stream)
        early = {
            "stream-sync-returns-early": True,
            "null-sync-returns-early": stream.kind == "null",
            "per-thread-sync-returns-early": stream.kind == "per_thread",
            "fifth-stream-sync-returns-early": self.places.get(stream) == 5,
            "first-stream-sync-returns-early": new,
            "sync-early-on-one-rank": self.last_rank,
            "sync-early-in-one-size-range": any(4096 <= work.size <= 8192 for work in works),
            "sync-early-one-in-fifty": self.waits % 50 == 0,
        }
        if self._never_waits_on(stream.device) or self._any(early):
            return
        if "stream-sync-stops-at-eight" in self.quirks:
            for work in works[MAX_WAITED_COMMANDS:]:
                work.late = True
            self.schedule.wait(works[:MAX_WAITED_COMMANDS])
        else:
            super()._await_stream(stream)

    def _release_stream(self, stream: Stream) -> None:
        if not self.quirks & {"stream-sync-skips-flush", "tail-stays-invisible"}:
            super()._release_stream(stream)

    def _idle(self, stream: Stream) -> bool:
        lies = {"stream-query-lies": True, "ninth-stream-query-lies": self.places.get(stream) == 9}
        return super()._idle(stream) or self._any(lies)

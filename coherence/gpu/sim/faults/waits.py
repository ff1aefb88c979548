"""Faults in synchronizations, queries and waits for events."""

from coherence.gpu.sim.node import Node
from coherence.gpu.sim.node.events import Event
from coherence.gpu.sim.schedule import Stream, Work


class WaitFaults(Node):
    home: int | None = None  # the rank's own GPU
    waits = 0

    def SetDevice(self, device: int) -> None:
        super().SetDevice(device)
        self.home = device if self.home is None else self.home

    def _any(self, faults: dict[str, bool]) -> bool:
        """Whether a chosen quirk's condition holds."""
        return any(faults.get(quirk) for quirk in self.quirks)

    def _deaf(self, device: int) -> bool:
        second = self.home is not None and device == (self.home + 1) % self.GetDeviceCount()
        return second and "sync-early-on-one-device" in self.quirks

    def _await_stream(self, stream: Stream) -> None:
        works = self.schedule.within(stream)
        self.waits += bool(works)
        early = {
            "stream-sync-returns-early": True,
            "null-sync-returns-early": stream.kind == "null",
            "per-thread-sync-returns-early": stream.kind == "per_thread",
            "sync-early-on-one-rank": self.last_rank,
            "sync-early-in-one-size-range": any(4096 <= work.size <= 8192 for work in works),
            "sync-early-one-in-fifty": self.waits % 50 == 0,
        }
        if not self._deaf(stream.device) and not self._any(early):
            super()._await_stream(stream)

    def _release_stream(self, stream: Stream) -> None:
        if not self.quirks & {"stream-sync-skips-flush", "tail-stays-invisible"}:
            super()._release_stream(stream)

    def _idle(self, stream: Stream) -> bool:
        return super()._idle(stream) or "stream-query-lies" in self.quirks

    def _await_device(self) -> None:
        works = self._on_device(self.device)
        if "device-sync-skips-nonblocking" in self.quirks:
            works = [work for work in works if work.stream.kind != "nonblocking"]
        if not self._deaf(self.device) and "device-sync-returns-early" not in self.quirks:
            self.schedule.wait(works)

    def _releases(self, event: Event) -> bool:
        skipped = self.quirks & {"system-event-skips-flush", "tail-stays-invisible"}
        return not skipped and super()._releases(event)

    def _await_event(self, event: Event) -> None:
        if not self._deaf(event.device) and "event-sync-returns-early" not in self.quirks:
            super()._await_event(event)

    def _reached(self, event: Event) -> bool:
        return super()._reached(event) or "event-query-lies" in self.quirks

    def _wait(self, event: Event, stream: Stream) -> Work:
        ignored = {
            "stream-wait-ignored": True,
            "cross-device-wait-ignored": event.device != stream.device,
            "ipc-event-ignored": event.foreign,
        }
        return Work("marker", stream) if self._any(ignored) else super()._wait(event, stream)

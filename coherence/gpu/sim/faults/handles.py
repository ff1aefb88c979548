"""Faults in destroying a stream or an event whose work is pending."""

from coherence.gpu.sim.faults.events import EventFaults
from coherence.gpu.sim.node.events import Event
from coherence.gpu.sim.schedule import Stream, Work


class HandleFaults(EventFaults):
    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        super().__init__(quirks, last_rank)
        self.old_record: list[Work] = []  # of the event that was destroyed last
        self.heir: Event | None = None  # the event that took its place

    def StreamDestroy(self, handle: int) -> None:
        stream = self.get(handle)
        super().StreamDestroy(handle)
        if "destroy-drops-pending-work" in self.quirks:
            for work in self.schedule.within(stream):
                if work.size:
                    work.run = lambda: None
        if "null-ignores-destroyed" in self.quirks:
            stream.kind = "nonblocking"
        if "device-sync-skips-destroyed" in self.quirks:
            self.forgotten.add(stream)

    def EventDestroy(self, handle: int) -> None:
        self.old_record, self.heir = self.get(handle).works, None
        super().EventDestroy(handle)
        if "destroy-ends-waits" in self.quirks:
            self._end_old_waits()

    def EventCreateWithFlags(self, flags: int) -> int:
        handle = super().EventCreateWithFlags(flags)
        self.heir = self.heir or self.get(handle)
        return handle

    def _record(self, event: Event, stream: Stream) -> None:
        super()._record(event, stream)
        if "new-event-ends-old-waits" in self.quirks and event is self.heir:
            self._end_old_waits()

    def _end_old_waits(self) -> None:
        for record in self.old_record:
            for wait in self.schedule.pending:
                if wait.stream is not record.stream and record in wait.after:
                    wait.after = [work for work in wait.after if work is not record]
        self.schedule.run_ready()

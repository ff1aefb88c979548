"""Faults in recording events, and in waiting for them."""

from weakref import WeakKeyDictionary

from coherence.gpu.sim.faults.waits import WaitFaults
from coherence.gpu.sim.node.events import Event
from coherence.gpu.sim.schedule import Stream, Work

IPC_RECORDS, MOST_WAITERS, MOST_WAITS = 32, 8, 16


class EventFaults(WaitFaults):
    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        super().__init__(quirks, last_rank)
        self.first_records: WeakKeyDictionary[Event, list[Work]] = WeakKeyDictionary()
        self.queued_waits: WeakKeyDictionary[Event, list[Work]] = WeakKeyDictionary()
        self.waiters: WeakKeyDictionary[Event, set[Stream]] = WeakKeyDictionary()
        self.waits_in_a_row: WeakKeyDictionary[Stream, int] = WeakKeyDictionary()

    def _enqueue(self, work: Work) -> Work:
        self.waits_in_a_row.pop(work.stream, None)
        return super()._enqueue(work)

    def _record(self, event: Event, stream: Stream) -> None:
        if "second-record-ignored" in self.quirks and event in self.first_records:
            event.works = self.first_records[event]
            return
        earlier = event.works
        self.waiters.pop(event, None)
        super()._record(event, stream)
        if "second-record-ignored" in self.quirks:
            self.first_records[event] = event.works
        if "ninth-stream-event-fires-early" in self.quirks and self.places.get(stream) == 9:
            event.works[0].after = []
        if waits := self.queued_waits.pop(event, None):
            self._retarget(waits, earlier, *event.works)
        self.schedule.run_ready()

    def _retarget(self, waits: list[Work], earlier: list[Work], record: Work) -> None:
        """Either record ends the waits: the later one alone might be queued behind them."""

        def run() -> None:
            for wait in waits:
                wait.after = [work for work in wait.after if work not in earlier]

        self.schedule.submit(
            Work("marker", Stream("branch", record.stream.device), run, after=[record])
        )

    def _releases(self, event: Event) -> bool:
        skipped = self.quirks & {"system-event-skips-flush", "tail-stays-invisible"}
        return not skipped and super()._releases(event)

    def _await_event(self, event: Event) -> None:
        early = {
            "event-sync-returns-early": True,
            "first-event-sync-returns-early": self._first("sync", event),
        }
        if not self._never_waits_on(event.device) and not self._any(early):
            super()._await_event(event)

    def _reached(self, event: Event) -> bool:
        return super()._reached(event) or "event-query-lies" in self.quirks

    def _wait(self, event: Event, stream: Stream) -> Work:
        records = event.shared.latest if event.shared else 0
        self.waiters.setdefault(event, set()).add(stream)
        self.waits_in_a_row[stream] = self.waits_in_a_row.get(stream, 0) + 1
        ignored = {
            "ninth-waiter-ignored": len(self.waiters[event]) > MOST_WAITERS,
            "seventeenth-wait-ignored": self.waits_in_a_row[stream] > MOST_WAITS,
            "stream-wait-ignored": True,
            "cross-device-wait-ignored": event.device != stream.device,
            "first-event-wait-ignored": self._first("wait", event),
            "ipc-event-ignored": event.foreign,
            "ipc-wait-ignored-from-33rd-record": records > IPC_RECORDS,
        }
        work = Work("marker", stream) if self._any(ignored) else super()._wait(event, stream)
        if "wait-follows-later-record" in self.quirks:
            self.queued_waits.setdefault(event, []).append(work)
        return work

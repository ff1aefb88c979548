"""Finds where each test of a receive, a stream or an event succeeded in the original run.

recorder/cpp/polls.h makes it succeed at the same point, and numbers the handles in the same way."""

from collections.abc import Iterator

from coherence.audit.confirm.plan import Action, CallId, PlanRow
from coherence.audit.trace import records as r


class Polls:
    def __init__(self) -> None:
        self.rows: list[PlanRow] = []
        self._latest: dict[int, CallId] = {}  # by thread
        self._queried: dict[int, int] = {}  # by the handle of a stream or an event
        self._receives: dict[int, int] = {}
        self._persistent: set[int] = set()
        self._made = self._posted = 0

    def add(self, record: r.Record, call: CallId | None) -> None:
        if call:
            self._latest[call.thread] = call
        if isinstance(record, r.CallRecord) and record.thread < r.FIRST_RUNTIME_THREAD:
            succeeded, latest = list(self._succeeded(record)), self._latest.get(record.thread)
            if latest:
                self.rows += (PlanRow(latest, Action.SUCCEED, number) for number in succeeded)

    def _succeeded(self, record: r.CallRecord) -> Iterator[int]:
        match record:
            case r.NewStream(stream=handle) | r.NewEvent(event=handle):
                self._made += 1
                self._queried[handle] = 2 * self._made + 1
            case (
                r.Order(how="query_stream", stream=handle)
                | r.Order(how="query_event", event=handle)
            ) if handle in self._queried:
                yield self._queried[handle]
            case r.Message(form="persistent") if record.writes:
                self._persistent.add(record.request)
            case r.Message(form="pending") if record.writes and record.request:
                self._post(record.request)
            case r.StartRequests():
                for handle in filter(self._persistent.__contains__, record.requests):
                    self._post(handle)
            case r.Requests():
                if record.what == "free":
                    self._persistent.difference_update(record.requests)
                yield from filter(None, (self._receives.pop(it, 0) for it in record.requests))

    def _post(self, handle: int) -> None:
        self._posted += 1
        self._receives[handle] = 2 * self._posted

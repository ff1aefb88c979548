"""OpenACC's activity queues."""

from collections.abc import Callable

from coherence.audit.replay.accesses import CreatedStream
from coherence.audit.replay.streams import Streams, StreamState
from coherence.audit.trace.records import CallRecord, QueueStream, QueueWait
from coherence.oracle.clocks import Visibility, released
from coherence.program import Event, Stream
from coherence.program.effects import Effect, Op

AWAITED = Event(-1, release="system")  # carries one queue's clock to another


class Queues:
    def __init__(self, streams: Streams, apply: Callable[[Effect], None]) -> None:
        self.streams, self.apply = streams, apply
        self._queues: dict[tuple[int, int], StreamState] = {}  # by GPU, and by the trace's number

    def queue(self, record: CallRecord, number: int) -> StreamState:
        if (key := (record.device, number)) not in self._queues:
            self._add(*key, Stream("queue", *key))
        return self._queues[key]

    def wait(self, record: QueueWait) -> None:
        every = (number for device, number in self._queues if device == record.device)
        engine = self.streams.engine
        for number in list(every) if record.queue is None else [record.queue]:
            awaited = self.queue(record, number).stream
            if record.waiter is None:
                self.apply(Effect(Op.WAIT_QUEUE, target=awaited))
            elif agent := engine.streams.get(awaited):
                engine.events[AWAITED] = released(agent.clock, record.device, Visibility.SYSTEM)
                waiter = self.queue(record, record.waiter).stream
                self.apply(Effect(Op.QUEUE_AFTER, order=waiter, target=AWAITED))

    def join(self, record: QueueStream) -> None:
        """The application got the queue's stream, or has given it one of its own."""
        state = self.streams.adopt(record.stream, self.queue(record, record.queue))
        self._add(record.device, record.queue, state.stream)

    def _add(self, device: int, number: int, stream: Stream) -> None:
        known = self._queues.get((device, number))
        if not known or known.stream != stream:
            label = CreatedStream("queue", number - 1, device)
            self._queues[device, number] = StreamState(stream, label)

"""Steps that order other steps."""

from collections.abc import Iterator

from coherence.program import effects
from coherence.program.calls import Call, kit, runtime
from coherence.program.effects import Effect, Op
from coherence.program.handles import Event, Stream
from coherence.program.steps.base import Step, Written, written


class Record(Step, stored_as="Record"):
    stream: Stream
    event: Event
    verb = "record"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.record(self.stream, self.event),)

    def _call(self) -> Call:
        return runtime("EventRecord", self.event, self.stream, device=self.stream.device)

    @property
    def written(self) -> Written:
        event = self.event
        release = None if event.release == "default" else event.release
        flags = {"release": release, "ipc": event.ipc, "fresh": event.fresh}
        return written("record", self.stream, **flags, makes=event)


class WaitEvent(Step, stored_as="WaitEvent"):
    stream: Stream
    event: Event
    verb = "wait_event"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.wait_event(self.stream, self.event),)

    def _call(self) -> Call:
        return runtime("StreamWaitEvent", self.stream, self.event, 0, device=self.stream.device)


class Sync(Step, stored_as="Sync"):
    target: Stream | Event
    verb, in_threads = "sync", True

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.synchronize(self.target),)

    def _call(self) -> Call:
        function = "StreamSynchronize" if isinstance(self.target, Stream) else "EventSynchronize"
        return runtime(function, self.target, device=self.target.device)


class Poll(Step, stored_as="Poll"):
    target: Stream | Event
    verb, in_threads = "poll", True

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.synchronize(self.target, query=True),)

    def _call(self) -> Call:
        function = "StreamQuery" if isinstance(self.target, Stream) else "EventQuery"
        return runtime(function, self.target, device=self.target.device, polled=True)

    def plainer(self) -> Iterator[Step]:
        yield Sync(self.target)

    def describe(self, api: str) -> str:
        return f"{super().describe(api)} until it succeeds"


class SyncDevice(Step, stored_as="SyncDevice"):
    device: int = 0
    verb = "sync_device"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.synchronize(self.device),)

    def _call(self) -> Call:
        return runtime("DeviceSynchronize", device=self.device)

    @property
    def shown(self) -> tuple[object, ...]:
        return (f"GPU {self.device}",) if self.device else ()


class Locking(Step):
    lock: str
    in_threads = True

    def _call(self) -> Call:
        return kit(self.verb, self.lock)


class Lock(Locking, stored_as="Lock"):
    verb = "lock"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.LOCK, target=self.lock),)


class Unlock(Locking, stored_as="Unlock"):
    verb = "unlock"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.UNLOCK, target=self.lock),)

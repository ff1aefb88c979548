"""Steps that order other steps."""

from collections.abc import Iterator
from dataclasses import dataclass

from coherence.program import effects
from coherence.program.calls import Call, kit, runtime
from coherence.program.effects import Effect, Op
from coherence.program.handles import Event, Stream
from coherence.program.steps.base import Step, Written, written


@dataclass(frozen=True)
class Ordering(Step):
    def _flow(self) -> None:
        return None


@dataclass(frozen=True)
class Record(Ordering, stored_as="Record"):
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


@dataclass(frozen=True)
class WaitEvent(Ordering, stored_as="WaitEvent"):
    stream: Stream
    event: Event
    verb = "wait_event"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.wait_event(self.stream, self.event),)

    def _call(self) -> Call:
        return runtime("StreamWaitEvent", self.stream, self.event, 0, device=self.stream.device)


@dataclass(frozen=True)
class Sync(Ordering, stored_as="Sync"):
    target: Stream | Event
    verb, in_threads = "sync", True

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.synchronize(self.target),)

    def _call(self) -> Call:
        function = "StreamSynchronize" if isinstance(self.target, Stream) else "EventSynchronize"
        return runtime(function, self.target, device=self.target.device)


@dataclass(frozen=True)
class Poll(Ordering, stored_as="Poll"):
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


@dataclass(frozen=True)
class SyncDevice(Ordering, stored_as="SyncDevice"):
    device: int = 0
    verb = "sync_device"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.synchronize(self.device),)

    def _call(self) -> Call:
        return runtime("DeviceSynchronize", device=self.device)

    @property
    def shown(self) -> tuple[object, ...]:
        return (f"GPU {self.device}",) if self.device else ()

    @property
    def written(self) -> Written:
        return written("sync_device", device=self.device)


@dataclass(frozen=True)
class Locking(Ordering):
    lock: str
    in_threads = True

    def _call(self) -> Call:
        return kit(self.verb, self.lock)

    @property
    def shown(self) -> tuple[object, ...]:
        return (self.lock,)


@dataclass(frozen=True)
class Lock(Locking, stored_as="Lock"):
    verb = "lock"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.LOCK, target=self.lock),)


@dataclass(frozen=True)
class Unlock(Locking, stored_as="Unlock"):
    verb = "unlock"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.UNLOCK, target=self.lock),)

"""Steps that order other steps."""

from dataclasses import dataclass

from coherence.program.handles import (
    Event,
    Stream,
)
from coherence.program.steps.base import OnStream, Step


@dataclass(frozen=True)
class Record(OnStream):
    event: Event
    verb = "record"

    def name(self, api: str) -> str:
        return f"{api}EventRecord"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.event, self.stream


@dataclass(frozen=True)
class WaitEvent(OnStream):
    event: Event
    verb = "wait_event"

    def name(self, api: str) -> str:
        return f"{api}StreamWaitEvent"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.stream, self.event


@dataclass(frozen=True)
class Sync(Step):
    target: Stream | Event
    verb = "sync"

    def name(self, api: str) -> str:
        return f"{api}{type(self.target).__name__}Synchronize"

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.target,)


@dataclass(frozen=True)
class Poll(Step):
    target: Stream | Event
    verb = "poll"

    def name(self, api: str) -> str:
        return f"{api}{type(self.target).__name__}Query"

    def describe(self, api: str) -> str:
        return f"{super().describe(api)} until it succeeds"

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.target,)


@dataclass(frozen=True)
class SyncDevice(Step):
    device: int = 0
    verb = "sync_device"

    def name(self, api: str) -> str:
        return f"{api}DeviceSynchronize"

    @property
    def arguments(self) -> tuple[object, ...]:
        return (f"GPU {self.device}",) if self.device else ()


@dataclass(frozen=True)
class Locking(Step):
    lock: str

    def name(self, api: str) -> str:
        return self.verb

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.lock,)


@dataclass(frozen=True)
class Lock(Locking):
    verb = "lock"


@dataclass(frozen=True)
class Unlock(Locking):
    verb = "unlock"

"""A program's events and fresh streams: creating and destroying them."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from coherence.gpu import Queue, Runtime
from coherence.program import Event, Listing, Stream


class Handles:
    """One that does not exist at the moment has the handle None, to which calls can be bound."""

    def __init__(
        self, gpu: Runtime, listing: Listing, queues: dict[Stream, Queue], owner: ExitStack
    ) -> None:
        self.gpu, self.listing, self.queues = gpu, listing, queues
        self.events: dict[Event, Any] = {}
        self.on_create: Callable[[Stream | Event], None] = lambda handle: None
        fresh_streams = [stream for stream in listing.named(Stream) if stream.fresh]
        own: list[Stream | Event] = [*fresh_streams, *listing.named(Event)]
        self.fresh = [each for each in own if each.fresh]
        for each in own:
            self._set(each, None)
            owner.callback(self._destroy, each)
            if each not in listing.created:
                self._create(each)

    def create(self, handle: Stream | Event) -> None:
        """For the step that creates it."""
        self._create(handle)
        self.on_create(handle)

    def renew(self, stop: int) -> None:
        """After a trial that ended before the step `stop`."""
        for each in self.fresh:
            if self.listing.exists(each, stop):
                self._destroy(each)
            self._set(each, None)
        for each in self.fresh:
            if each not in self.listing.created:
                self._create(each)

    def _set(self, handle: Stream | Event, value: Any) -> None:
        if isinstance(handle, Event):
            self.events[handle] = value
        else:
            self.queues[handle] = Queue(value, handle.device)

    def _create(self, new: Stream | Event) -> None:
        if isinstance(new, Event):
            self.events[new] = self.gpu.event(new.release, new.ipc, new.device)
        else:
            self.queues[new] = self.gpu.queue(new.kind, new.device)

    def _destroy(self, old: Stream | Event) -> None:
        value = self.events[old] if isinstance(old, Event) else self.queues[old].handle
        if value is not None:
            self.gpu.call(f"{type(old).__name__}Destroy", value, device=old.device)

"""Streams, and the host's waits for them and for a whole GPU."""

from coherence.gpu.binding import NOT_READY
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.schedule import Stream
from coherence.gpu.sim.status import Failure


class Streams(State):
    def StreamCreateWithFlags(self, flags: int) -> int:
        made = sum(isinstance(thing, Stream) for thing in self.handles.values())
        return self.keep(Stream("nonblocking" if flags else "blocking", self.device, made % 2))

    def StreamDestroy(self, handle: int) -> None:
        if "waits-as-real-hip" in self.quirks:
            self.schedule.wait(self.schedule.within(self.get(handle)))
        self.drop(handle)

    def StreamSynchronize(self, handle: int) -> None:
        stream = self.uncaptured(handle)
        if stream.kind == "null" and "null-sync-waits-for-all" in self.quirks:
            self.DeviceSynchronize()
        else:
            self._await_stream(stream)
            self._release_stream(stream)
            self.pool.trim(stream.device)

    def _await_stream(self, stream: Stream) -> None:
        self.schedule.wait(self.schedule.within(stream))

    def _release_stream(self, stream: Stream) -> None:
        self.memory.flush(stream.device)

    def StreamQuery(self, handle: int) -> None:
        if not self._idle(self.uncaptured(handle)):
            raise Failure(NOT_READY)

    def _idle(self, stream: Stream) -> bool:
        return self.schedule.query(self.schedule.within(stream))

    def DeviceSynchronize(self) -> None:
        self._await_device()
        self.memory.flush(self.device)
        self.pool.trim(self.device)

    def _await_device(self) -> None:
        self.schedule.wait(self._on_device(self.device))

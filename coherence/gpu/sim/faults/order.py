"""Faults in the order of a stream's work, and between streams."""

from coherence.gpu.sim.schedule import Schedule, Stream, Work


class FaultySchedule(Schedule):
    def _in_front_of(self, work: Work) -> list[Work]:
        own = self.within(work.stream)
        if own and f"{work.kind}-overtakes-{own[-1].kind}" in self.quirks:
            return []
        if work.kind == "record" and "event-fires-early" in self.quirks:
            return []
        return super()._in_front_of(work)

    def _follows(self, stream: Stream, other: Stream) -> bool:
        kinds = {stream.kind, other.kind}
        if kinds == {"null", "per_thread"} and "per-thread-ignores-null" in self.quirks:
            return False
        broken = "null-ignores-blocking" if stream.kind == "null" else "blocking-ignores-null"
        if "null" in kinds and "nonblocking" not in kinds and broken in self.quirks:
            return False
        return super()._follows(stream, other)

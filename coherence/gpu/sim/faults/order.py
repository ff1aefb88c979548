"""Faults in the order of a stream's work, and between streams."""

from coherence.gpu.sim.schedule import Schedule, Stream, Work

# The quirks, by the kind of work that they affect.
WAITS_FOR_NOTHING = {
    "record": "event-fires-early",
    "staged copy": "staged-copy-runs-early",
    "graph": "graph-ignores-earlier-work",
    "host": "host-function-runs-early",
    "rccl": "rccl-ignores-earlier-work",
}
NOT_WAITED_FOR = {"host": "host-function-holds-nothing", "rccl": "rccl-holds-nothing"}


class FaultySchedule(Schedule):
    def _is_not_waited_for(self, work: Work) -> bool:
        return NOT_WAITED_FOR.get(work.kind) in self.quirks

    def submit(self, work: Work) -> Work:
        work.late |= self._is_not_waited_for(work)  # or it would still come first
        return super().submit(work)

    def _in_front_of(self, work: Work) -> list[Work]:
        own = self.within(work.stream)
        if own and f"{work.kind}-overtakes-{own[-1].kind}" in self.quirks:
            return []
        if work.kind == "small upload":
            return own
        earlier = super()._in_front_of(work)
        if WAITS_FOR_NOTHING.get(work.kind) in self.quirks:
            return [other for other in earlier if other.kind == work.kind == "rccl"]
        return [
            each for each in earlier if each.kind == work.kind or not self._is_not_waited_for(each)
        ]

    def _follows(self, stream: Stream, other: Stream) -> bool:
        kinds = {stream.kind, other.kind}
        if kinds == {"null", "per_thread"} and "per-thread-ignores-null" in self.quirks:
            return False
        broken = "null-ignores-blocking" if stream.kind == "null" else "blocking-ignores-null"
        if "null" in kinds and "nonblocking" not in kinds and broken in self.quirks:
            return False
        return super()._follows(stream, other)

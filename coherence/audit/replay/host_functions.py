"""A host function runs on a thread of the runtime's, but its calls have a place in its stream."""

from dataclasses import dataclass, replace

from coherence.audit.replay.touches import Exact, Touch
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import Lane


@dataclass(frozen=True, slots=True)
class HostFunction:
    site: int
    call: int  # of its launch
    launcher: Agent
    lane: Lane  # of its stream

    def adopt(self, touch: Touch, use: Use) -> tuple[Touch, Use]:
        """The host may have run far ahead, so the access counts as made by the launch."""
        assert isinstance(touch, Exact)
        use.call, use.host, use.epochs[self.lane] = self.call, self.launcher, self.call
        return replace(touch, doer=touch.doer._replace(host_function=self.site)), use

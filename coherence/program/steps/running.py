"""A kernel that meets the CPU while it runs: its start, its flag, and its release."""

from coherence.program.calls import Call, kit
from coherence.program.effects import Effect, Op, touch
from coherence.program.flows import Copy, End, Fill
from coherence.program.handles import Span, Stream
from coherence.program.steps.base import Step, Written, written


class Running(Step):
    """The two ends of a `with p.running_kernel()` block, which have the same fields."""

    stream: Stream
    write: Span | None
    read: Span | None
    fence: bool = True
    waits: bool = True  # for the CPU's flag, before it reads
    cached: bool = False
    verb = "running_kernel"

    @property
    def _fence(self) -> str:
        return "__threadfence_system()" if self.fence else "no fence"


class StartKernel(Running, stored_as="StartKernel"):
    def _effects(self) -> tuple[Effect, ...]:
        if not self.write:
            return (Effect(Op.KERNEL, order=self.stream),)
        access = touch(self.write, "write")
        return (Effect(Op.PUBLISH, (access,), self.stream, self.stream.device, fence=self.fence),)

    def _flow(self) -> Fill | None:
        return Fill(self.write) if self.write else None

    def _call(self) -> Call:
        device = self.stream.device
        if self.write:
            return kit("publish", self.stream, self.write, self.fence, device=device)
        how = self.fence, self.waits, self.cached
        return kit("consume", self.stream, self.read, *how, device=device)

    def describe(self, api: str) -> str:
        if self.write:
            return f"kernel({self.stream}) writes {self.write}, {self._fence}, and sets a flag"
        first = f"reads {self.read}, and " if self.cached or not self.waits else ""
        return f"kernel({self.stream}) starts, {first}spins"

    @property
    def written(self) -> Written:
        """Without `flag`, which for a kernel that writes shows in the next step."""
        sides = {"write": self.write, "read": self.read, "cached": self.cached}
        return written(self.verb, self.stream, **sides).turning_off(fence=self.fence)


class PollFlag(Step, stored_as="PollFlag"):
    stream: Stream
    verb = "poll_flag"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.POLL_FLAG, target=self.stream),)

    def _call(self) -> Call:
        return kit("poll_flag", self.stream)

    def describe(self, api: str) -> str:
        return "the CPU polls the kernel's flag"


class ReleaseKernel(Running, stored_as="ReleaseKernel"):
    def _effects(self) -> tuple[Effect, ...]:
        if not self.read:
            return (Effect(Op.HOST),)
        access, fence = touch(self.read, "read"), self.fence and self.waits
        return (Effect(Op.CONSUME, (access,), self.stream, self.stream.device, fence=fence),)

    def _flow(self) -> Copy | None:
        return Copy(End("pinned", self.read.size), self.read) if self.read else None

    def _call(self) -> Call:
        return kit("release_kernel")

    def describe(self, api: str) -> str:
        if not self.read:
            return "the CPU lets the kernel end"
        if not self.waits:
            return f"the CPU sets a flag, but the kernel has read {self.read} without waiting"
        return f"the CPU sets a flag; the kernel sees it, {self._fence}, and reads {self.read}"

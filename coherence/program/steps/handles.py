"""Steps that create and destroy a stream or an event. Neither orders anything."""

from coherence.program.calls import Call, kit, runtime
from coherence.program.effects import Effect, Op
from coherence.program.handles import Event, Stream
from coherence.program.steps.base import Step, Written, written


class Create(Step, stored_as="Create"):
    target: Stream | Event
    verb = "create"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.CREATE, target=self.target),)

    def _call(self) -> Call:
        return kit("create", self.target)

    def name(self, api: str) -> str:
        return f"{api}{type(self.target).__name__}CreateWithFlags"

    @property
    def written(self) -> Written:
        new = self.target
        if isinstance(new, Stream):
            return written("create_stream", new.kind, device=new.device, makes=new)
        release = None if new.release == "default" else new.release
        return written("create_event", device=new.device, release=release, makes=new)


class Destroy(Step, stored_as="Destroy"):
    target: Stream | Event
    verb = "destroy"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.DESTROY, target=self.target),)

    def _call(self) -> Call:
        old = self.target
        return runtime(f"{type(old).__name__}Destroy", old, device=old.device)

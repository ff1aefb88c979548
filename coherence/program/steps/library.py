"""Steps on library state: descriptors, modules and the last error."""

from dataclasses import replace

from coherence.program import effects
from coherence.program.calls import Call, kit
from coherence.program.effects import Effect, LastError, ModuleLoad, Op, touch
from coherence.program.flows import End, Fill, Flow, Point, Tile
from coherence.program.handles import WORD, Descriptor, Handle, Module, Span, Stream
from coherence.program.steps.base import Movable, Step, Written


class LibraryStep(Step):
    @property
    def written(self) -> Written:
        raise ValueError(f"random programs have no step like {self.describe('hip')}")


class SetBias(LibraryStep, stored_as="SetBias"):
    descriptor: Descriptor
    bias: Span
    verb, in_threads = "set_bias", True

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, (touch(self.descriptor, "write"),)),)

    def _flow(self) -> Point:
        return Point(self.descriptor, self.bias)

    def _call(self) -> Call:
        return kit("set_bias", self.descriptor, self.bias)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.descriptor, f"bias={self.bias}"


class Matmul(LibraryStep, Movable, stored_as="Matmul"):
    """out = A B + bias, where the terms of A B cancel exactly: the output shows whose bias."""

    stream: Stream
    descriptor: Descriptor
    handle: Handle
    bias: Span
    out: Span
    verb, in_threads = "matmul", True

    def _effects(self) -> tuple[Effect, ...]:
        queued = touch(self.handle, "write"), touch(self.bias, "read"), touch(self.out, "write")
        at_once = Effect(Op.HOST, (touch(self.descriptor, "read"),))
        return at_once, effects.kernel(self.stream, *queued)

    def _flow(self) -> Tile:
        return Tile(self.out, self.bias, self.descriptor)

    def _call(self) -> Call:
        arguments = self.stream, self.descriptor, self.handle, self.bias, self.out
        return kit("matmul", *arguments, device=self.stream.device)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.handle, self.descriptor, f"out={self.out}", self.stream


class LoadModule(LibraryStep, stored_as="LoadModule"):
    module: Module
    cache: str = "none"
    verb = "load_module"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, target=ModuleLoad(self.module, self.cache)),)

    def with_care(self, careful: bool) -> Step:
        safe = "none" if self.cache == "none" else "content"
        return replace(self, cache=safe if careful else "address")

    def _call(self) -> Call:
        return kit("load_module", self.module, self.cache)

    @property
    def shown(self) -> tuple[object, ...]:
        caches = {
            "address": "cached by the image's address",
            "content": "cached by content",
            "evicting": "cached by address, evicted on unload",
        }
        image = f"kernel name {self.module.name}, body {self.module.body}"
        return self.module, image, caches.get(self.cache)


class UnloadModule(LibraryStep, stored_as="UnloadModule"):
    module: Module
    verb = "unload_module"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, (touch(self.module, "free"),)),)

    def _call(self) -> Call:
        return kit("release_image", self.module)


class ModuleKernel(LibraryStep, Movable, stored_as="Launch"):
    stream: Stream
    module: Module
    write: Span
    verb = "launch"

    def _effects(self) -> tuple[Effect, ...]:
        accesses = touch(self.module, "read"), touch(self.write, "write")
        return (effects.kernel(self.stream, *accesses),)

    def _flow(self) -> Fill:
        return Fill(self.write, "module")

    def _call(self) -> Call:
        return kit("launch", self.stream, self.module, self.write, device=self.stream.device)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.module, self.stream, f"write={self.write}"


class BadCall(LibraryStep, stored_as="BadCall"):
    clear: bool = False
    verb = "bad_call"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, target=LastError.CLEAR if self.clear else LastError.SET),)

    def with_care(self, careful: bool) -> Step:
        return replace(self, clear=careful)

    def _call(self) -> Call:
        return kit("bad_call", self.clear)

    def describe(self, api: str) -> str:
        handled = f"{api}GetLastError() clears it" if self.clear else "is not cleared"
        return f"{self.name(api)}(no such GPU) fails, and {handled}"


class CheckError(LibraryStep, stored_as="CheckError"):
    verb = "check_error"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, target=LastError.READ),)

    def _flow(self) -> Flow:
        """The word is stored only if the runtime reports no error."""
        return Fill(End("pageable", WORD))

    def _call(self) -> Call:
        return kit("check_error", self.end)

    def describe(self, api: str) -> str:
        return f"{super().describe(api)} is taken for the status of the call before"

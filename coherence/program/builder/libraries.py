"""Descriptors, modules and the last error."""

from coherence.program import steps
from coherence.program.builder.draft import Draft
from coherence.program.handles import CACHES, WORD, Descriptor, Handle, Module, Span, Stream
from coherence.program.mistakes import one_of, require


class LibrarySteps(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._biases: dict[Descriptor, Span] = {}
        self._handles: dict[Stream, Handle] = {}

    def descriptor(self) -> Descriptor:
        """A hipBLASLt or cuBLASLt product descriptor."""
        return self._keep(Descriptor(self._counts[Descriptor]))

    def handle(self, device: int = 0) -> Handle:
        """A BLASLt handle with its workspace."""
        return self._keep(Handle(self._counts[Handle], self._device(device)))

    def set_bias(self, descriptor: Descriptor, bias: Span) -> None:
        """Sets the descriptor's bias pointer. The bias is in pinned memory, and never written."""
        known = self._biases.get(self._own(descriptor, Descriptor), self._own(bias, Span))
        require(bias.size == known.size, f"every bias of {descriptor} needs {known.size} bytes")
        require(bias.buffer.memory == "pinned", "keep a bias in pinned memory: any GPU may read it")
        self._biases[descriptor] = bias
        self._add(steps.SetBias(descriptor, bias))

    def matmul(
        self, descriptor: Descriptor, out: Span, stream: Stream, handle: Handle | None = None
    ) -> None:
        """Leaves the bias in each column of `out`. `handle` defaults to the stream's."""
        require(self._own(descriptor, Descriptor) in self._biases, "call p.set_bias() first")
        bias = self._own(self._biases[descriptor], Span)
        columns, rest = divmod(self._own(out, Span).size, bias.size)
        require(
            not rest and not out.overlaps(bias) and max(columns, bias.size // WORD) <= 1024,
            f"`out` must be apart from the bias, and 1 to 1024 times its {bias.size} bytes "
            "(which may be 4096 at most)",
        )
        if self._own(stream, Stream) not in self._handles and handle is None:
            self._handles[stream] = self.handle(stream.device)
        handle = self._optional(handle, Handle) or self._handles[stream]
        require(handle.device == stream.device, f"{handle} and {stream} are on different GPUs")
        self._add(steps.Matmul(stream, descriptor, handle, bias, out))

    def load_module(self, name: int = 0, body: int = 0, cache: str = "none") -> Module:
        """Loads one of four images (two kernel names, two bodies), each from the same address.

        `name` and `body` are each 0 or 1. `cache` is "none", "address", "content" or "evicting".
        """
        image = one_of(name, (0, 1), "kernel name"), one_of(body, (0, 1), "kernel body")
        module = self._keep(Module(self._counts[Module], *image))
        self._add(steps.LoadModule(module, one_of(cache, CACHES, "cache")))
        return module

    def launch(self, module: Module, stream: Stream, write: Span) -> None:
        """Looks up the module's kernel by name, and fills `write` with it."""
        require(self._own(stream, Stream).device == 0, "modules are loaded on the rank's own GPU")
        self._add(steps.ModuleKernel(stream, self._own(module, Module), self._own(write, Span)))

    def unload_module(self, module: Module) -> None:
        """Releases the image. The module goes too, unless a cache keeps it."""
        self._add(steps.UnloadModule(self._own(module, Module)))
        self._gone.add(module)

    def bad_call(self, clear: bool = False) -> None:
        """A call that fails harmlessly; `clear` fetches its error at once."""
        self._add(steps.BadCall(bool(clear)))

    def check_error(self) -> None:
        """hipGetLastError, expecting success."""
        self._add(steps.CheckError())

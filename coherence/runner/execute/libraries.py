"""Steps on library state: BLASLt descriptors, and an application's cache of modules."""

import ctypes
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

from coherence.gpu import Call, GpuError, Queue
from coherence.gpu.blas import Product
from coherence.oracle import Origin
from coherence.program import Span
from coherence.program.handles import WORD, Descriptor, Handle, Module
from coherence.runner.execute.buffers import Buffers


class Products:
    def __init__(self, data: Buffers, owner: ExitStack) -> None:
        self.data, self.owner, self.blas = data, owner, data.context.blas
        self.descriptor = cache(lambda _: self.blas.descriptor(owner))
        self.handle = cache(lambda handle: self.blas.handle(owner, handle.device))

    def set_bias(self, descriptor: Descriptor, bias: Span) -> Call:
        return self.blas.set_bias(self.descriptor(descriptor), self.data.mapped(bias))

    def matmul(
        self,
        index: int,
        queue: Queue,
        descriptor: Descriptor,
        handle: Handle,
        bias: Span,
        out: Span,
    ) -> Call:
        self.set_bias(descriptor, bias)()  # the heuristic may look
        shape = bias.size // WORD, out.size // bias.size
        product = Product(self.data.mapped(out), *shape, factor=1 + index % 32)
        made = self.handle(handle), self.descriptor(descriptor)
        return self.blas.matmul(self.owner, *made, queue, product)


class Modules:
    """Loads each image from one host buffer, as if each were freed to make room for the next."""

    def __init__(self, data: Buffers) -> None:
        self.data, self.gpu, self.images = data, data.gpu, data.context.images
        self.staging = ctypes.create_string_buffer(max(map(len, self.images.values())) + 1)
        self.loaded: list[Any] = []
        self.cache: dict[object, Any] = {}
        self.named: dict[Module, tuple[Any, str]] = {}
        self.note = ""  # a failed look-up leaves wrong data; this says why

    def load(self, module: Module, how: str) -> None:
        image, address = self.images[module.image], ctypes.addressof(self.staging)
        self.staging.raw = image.ljust(len(self.staging), b"\0")
        key = {"none": module, "content": image}.get(how, address)
        if key not in self.cache:
            self.cache[key] = self.gpu.call("ModuleLoadData", address)
            self.loaded.append(self.cache[key])
        self.named[module] = self.cache[key], how

    def unload(self, module: Module) -> None:
        handle, how = self.named.pop(module)
        if how == "evicting":
            self.cache.pop(ctypes.addressof(self.staging), None)
        in_use = any(handle is other for other, _ in self.named.values())
        if how in ("none", "evicting") and not in_use:
            self.loaded = [each for each in self.loaded if each is not handle]
            self.gpu.call("ModuleUnload", handle)

    def launch(self, index: int, queue: Queue, module: Module, span: Span) -> Any:
        name = f"image_{module.name}".encode()
        try:
            function = self.gpu.call("ModuleGetFunction", self.named[module][0], name)
        except GpuError as error:
            self.note = str(error)
            return None
        tag = partial(Origin, number=index)
        words = [self.data.tag(tag("step" if body == module.body else "stale")) for body in (0, 1)]
        where = self.data.blocks[span.buffer].mapped, span.start, span.stop
        return self.gpu.launch(function, queue, span.size, *where, *words)()

    def reset(self) -> None:
        while self.loaded:
            self.gpu.call("ModuleUnload", self.loaded.pop())
        self.cache.clear()
        self.named.clear()

"""A step's call as one line of C++, in HIP's names."""

from typing import Any

from coherence.export import names
from coherence.export.names import pointer, stream
from coherence.program import Buffer, Event, Listing, Span, Stream, calls, flows
from coherence.program.calls import Word
from coherence.program.effects import Op
from coherence.program.handles import WORD, Module, Request

WORLD = "MPI_COMM_WORLD"
WORDS = {
    Word.NEXT: "peer",
    Word.PREVIOUS: "peer",
    Word.ROOT: "root",
    Word.COMM: WORLD,
    Word.STATUS: "MPI_STATUS_IGNORE",
}


class Lines:
    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.windows = {step.posts: index + 1 for index, step in listing.doing({Op.ONE_SIDED})}
        # Numbered, because a lock's name may be a C++ keyword.
        self.locks = list(dict.fromkeys(s.effect.target for _, s in listing.doing({Op.LOCK})))
        loads = (step.call.arguments for _, step in listing.calling("load_module"))
        self._caches = {arguments[0]: arguments[1] for arguments in loads}

    def line(self, index: int) -> str:
        call = self.listing.steps[index].call
        if call.library == "kit":
            return names.on(call.device, self._kit(index, call))
        arguments = ", ".join(self._argument(index + 1, each) for each in call.arguments)
        check = "POLL" if call.polled else "OK"
        return names.on(call.device, f"{check}({call.name('hip')}({arguments}));")

    def _argument(self, n: int, argument: object) -> str:
        match argument:
            case int() | Event():
                return str(argument)
            case Span():
                return pointer(argument)
            case Stream():
                return stream(argument)
            case Request() as request:
                return f"&{request}"
            case Word.BYTE:
                return f"tag(step{n}) & 255"
            case Word.TAG:
                return str(n)
            case Word():
                return WORDS[argument]
            case calls.Gpu(device):
                return f"gpu({device})"
            case calls.Direction(dst, src):
                return _direction(dst, src)
            case calls.Bytes(span):
                return f"{pointer(span)}, {span.size}, MPI_BYTE"
            case calls.Blocks(span):
                return f"{pointer(span)}, {flows.block_size(span, 2)}, MPI_BYTE"
            case calls.Summed(send, recv):
                words = send.size // WORD
                return f"{pointer(send)}, {pointer(recv)}, {words}, MPI_UINT32_T, MPI_SUM"
            case calls.Partner():
                return "peer"
            case calls.Remote(size):
                return f"0, {size}, MPI_BYTE"
            case calls.Window(request):
                return f"window{self.windows[request]}"
            case calls.Posted(request):
                return f"&{request}"
        raise NotImplementedError(f"no C++ for the argument {argument!r}")

    def _kit(self, index: int, call: calls.Call) -> str:
        n, tag = index + 1, f"tag(step{index + 1})"
        words: list[Any] = [call.function]
        for each in call.arguments:
            words.append(self.listing.span(index, each) if isinstance(each, flows.End) else each)
        match words:
            case "fill", Stream() as queue, Span() as dst:
                return names.fill(dst, tag, queue)
            case "copy", Stream() as queue, Span() as dst, Span() as src:
                sides = (pointer(side, on_gpu=True) for side in (dst, src))
                return names.launch("copy", src.size, queue, *sides, src.size)
            case "host_write", Span() as dst:
                return names.fill(dst, tag, None)
            case "host_read", Span() as dst, Span() as src:
                return f"memcpy({pointer(dst)}, {pointer(src)}, {src.size});"
            case "free", Buffer() as buffer, queue:
                return names.free(buffer, queue)
            case "allocate", Buffer() as buffer, queue:
                return names.allocate(buffer, queue)
            case "lock" | "unlock", name:
                return f"mutex{self.locks.index(name)}.{call.function}();"
            case "next_rank_reads_by_ipc", Span() as dst, Span() as src, event:
                theirs, after = f"peers_{pointer(src)}", f"peers_{event}" if event else "nullptr"
                shape = "{}, {}".format(*names.grid(src.size))
                return f"read_by_ipc({pointer(dst)}, {theirs}, {src.size}, {after}, {shape});"
            case "set_bias", descriptor, Span() as bias:
                return f"set_bias({descriptor}, {pointer(bias)});"
            case "matmul", Stream() as queue, descriptor, handle, _, Span() as out:
                where = f"{pointer(out, on_gpu=True)}, {stream(queue)}"
                return f"matmul({handle}, {descriptor}, product{n}, {where});"
            case "load_module", Module() as module, cache:
                loader = {"none": "load", "content": "load_by_content"}.get(
                    cache, "load_by_address"
                )
                return f"{module} = {loader}(image({module.name}, {module.body}));"
            case "release_image", Module() as module:
                return _unload(module, self._caches[module])
            case "launch", Stream() as queue, Module() as module, Span() as dst:
                return _launch(n, queue, module, dst)
            case "bad_call", clear:
                fails = "(void)hipSetDevice(NO_SUCH_GPU);"
                return f"{fails} (void)hipGetLastError();" if clear else fails
            case "check_error", Span() as dst:
                return f"if (is_fine(hipGetLastError())) {names.fill(dst, tag, None)}"
        raise NotImplementedError(f"no C++ for the function {call.function}")


def _unload(module: Module, cache: object) -> str:
    if cache == "none":
        return f"unload({module});"
    if cache == "evicting":
        return f"by_address.clear(), unload({module});"
    return f"users[{module}]--;  /* the cache keeps it */"


def _launch(n: int, queue: Stream, module: Module, dst: Span) -> str:
    tags = ", ".join(f"tag({'step' if body == module.body else 'stale'}{n})" for body in (0, 1))
    where = f"{names.buffer(dst.buffer, on_gpu=True)}, {dst.start}, {dst.stop}"
    shape = "{}, {}".format(*names.grid(dst.size))
    kernel = f'{module}, "image_{module.name}"'
    return f"launch_from({kernel}, {shape}, {stream(queue)}, {where}, {tags});"


def _direction(dst: Span, src: Span) -> str:
    if "managed" in (dst.buffer.memory, src.buffer.memory):
        return "hipMemcpyDefault"
    sides = ("Host" if side.buffer.on_host else "Device" for side in (src, dst))
    return "hipMemcpy{}To{}".format(*sides)

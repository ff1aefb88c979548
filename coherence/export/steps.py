"""Writes each step's call as one line of C++, with HIP's names."""

from collections.abc import Collection
from typing import Any

from coherence.export import emit, names
from coherence.export.names import pointer, stream
from coherence.program import Buffer, Event, Listing, Span, Stream, calls, flows
from coherence.program.calls import Word
from coherence.program.effects import Op
from coherence.program.handles import WORD, Module, Request

WORLD = "MPI_COMM_WORLD"
# `add` is launched as if for this size, because the expected sum needs every one of its blocks.
ADD_LAUNCH_SIZE = WORD * 256 * flows.ADDERS
FIXED_ARGUMENTS = {
    Word.NEXT: "peer",
    Word.PREVIOUS: "peer",
    Word.ROOT: "root",
    Word.ANY_SOURCE: "MPI_ANY_SOURCE",
    Word.ANY_TAG: "MPI_ANY_TAG",
    Word.STATUS: "MPI_STATUS_IGNORE",
}


class StepCode:
    def __init__(self, listing: Listing, slow: Collection[int] = (), api: str = "hip") -> None:
        """`slow` has the steps whose host function sleeps in a delayed trial."""
        self.listing, self.slow, self.api = listing, slow, api
        one_sided = listing.doing({Op.ONE_SIDED})
        self.windows = {step.posts: index + 1 for index, step in one_sided if step.posts}
        # Numbered, because a lock's name may be a C++ keyword.
        self.locks = list(dict.fromkeys(s.effect.target for _, s in listing.doing({Op.LOCK})))
        loads = (step.call.arguments for _, step in listing.calling("load_module"))
        self._caches = {arguments[0]: arguments[1] for arguments in loads}

    def line(self, index: int) -> str:
        step, n = self.listing.steps[index], index + 1
        request = step.posts or next(iter(step.awaits), None)
        if not request or not request.epoch:
            return self.call(index, step.call)
        if step.awaits:
            return self.close_epoch(request)
        if request.at_target:
            return f"{self.open_epoch(request)} if (!end_is_late{n}) post_end{n}();"
        return f"{self.open_epoch(request)} {self.call(index, step.call)}"

    def open_epoch(self, request: Request) -> str:
        window = f"0, window{self.windows[request]}"
        if request.flush == "fence":
            return f"OK(MPI_Win_fence({window}));"
        return f"OK(MPI_Win_post(peer_group, {window})); OK(MPI_Win_start(peer_group, {window}));"

    def close_epoch(self, request: Request) -> str:
        window = f"window{self.windows[request]}"
        if request.flush == "fence":
            return f"OK(MPI_Win_fence(0, {window}));"
        return f"OK(MPI_Win_complete({window})); OK(MPI_Win_wait({window}));"

    def finish_one_sided(self, request: Request) -> str:
        """Completes a put or a get. It leaves an empty epoch for the program's own wait."""
        if request.epoch:
            return f"{self.close_epoch(request)} {self.open_epoch(request)}"
        return f"OK(MPI_Win_flush(peer, window{self.windows[request]}));"

    def communicator(self, index: int) -> str:
        number = self.listing.any_tag.get(index)
        return WORLD if number is None else f"any_tag_comm{number}"

    def call(self, index: int, call: calls.Call) -> str:
        if call.library == "kit":
            return emit.on_device(call.device, self._kit_function(index, call))
        listed = ", ".join(self._argument(index, each) for each in call.arguments)
        if call.function == "Waitall":
            return f"wait_all({{{listed}}});"
        if call.function == "Test":
            return f"for (int done = 0; !done;) OK(MPI_Test({listed}, &done, MPI_STATUS_IGNORE));"
        check = "POLL" if call.polled else "OK"
        return emit.on_device(call.device, f"{check}({call.name('hip')}({listed}));")

    def _argument(self, index: int, argument: object) -> str:
        n = self.listing.original(index) + 1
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
                return str(self.listing.tag(index) + 1)
            case Word.COMM:
                return self.communicator(index)
            case Word():
                return FIXED_ARGUMENTS[argument]
            case calls.Gpu(device):
                return f"gpu({device})"
            case calls.Direction(dst, src):
                return _memcpy_kind(dst, src)
            case calls.Bytes(span):
                shape = f"1, {names.vector(span)}" if span.block else f"{span.size}, MPI_BYTE"
                return f"{pointer(span)}, {shape}"
            case calls.Blocks(flow, sending):
                return _alltoall_arguments(n, flow, sending)
            case calls.Summed(send, recv):
                buffers = _reduction_buffers(
                    send, recv, flows.has_root(self.listing.steps[index].flow)
                )
                return f"{buffers}, {send.size // WORD}, MPI_UINT32_T, MPI_SUM"
            case calls.Partner():
                return "peer"
            case calls.Remote(size):
                return f"0, {size}, MPI_BYTE"
            case calls.Window(request):
                return f"window{self.windows[request]}"
            case calls.Posted(request) | calls.Prepared(request):
                return f"&{request}"
        raise NotImplementedError(f"no C++ for the argument {argument!r}")

    def _kit_function(self, index: int, call: calls.Call) -> str:
        n, tag = index + 1, f"tag(step{index + 1})"
        pattern = f"{tag}, SLOPE"
        words: list[Any] = [call.function]
        for each in call.arguments:
            words.append(self.listing.span(index, each) if isinstance(each, flows.End) else each)
        match words:
            case "fill", Stream() as queue, Span() as dst:
                return emit.fill(dst, pattern, queue)
            case "copy", Stream() as queue, Span() as dst, Span() as src:
                sides = (pointer(side, on_gpu=True) for side in (dst, src))
                return emit.launch("copy", src.size, queue, *sides, src.size)
            case "host_write", Span() as dst:
                return emit.fill(dst, pattern, None)
            case "host_read", Span() as dst, Span() as src:
                return f"memcpy({pointer(dst)}, {pointer(src)}, {src.size});"
            case "each", *parts:
                return " ".join(self.call(index, part) for part in parts)
            case "add", Stream() as queue, Span() as dst, kind:
                sums = f"(unsigned*)({pointer(dst, on_gpu=True)})", dst.size // WORD
                return emit.launch("add", ADD_LAUNCH_SIZE, queue, *sums, tag, kind)
            case "host_function", Stream() as queue, work:
                sleep = f"sleep_if_slow({n}); " if index in self.slow else ""
                function = f"[](void*) {{ {sleep}{self._kit_function(index, work)} }}"
                return f"OK(hipLaunchHostFunc({stream(queue)}, {function}, nullptr));"
            case "launch_graph", _, Stream() as queue:
                executable = names.executable(self.listing.original(index))
                return f"OK(hipGraphLaunch({executable}, {stream(queue)}));"
            case "publish", Stream() as queue, Span() as dst, fence:
                data = names.buffer(dst.buffer, on_gpu=True), dst.start, dst.stop, pattern
                waiting = _named_booleans(fence=fence), self._flags(index), "hold_ticks()"
                return emit.launch("publish", dst.size, queue, *data, *waiting)
            case "consume", Stream() as queue, Span() as src, fence, waits, cached:
                result = self.listing.ends[self.listing.kernels[index][-1]]
                copied = names.buffer(result), pointer(src, on_gpu=True), src.size
                options, flags = (
                    _named_booleans(fence=fence, waits=waits, cached=cached),
                    self._flags(index),
                )
                start = emit.launch(
                    "consume", src.size, queue, *copied, options, flags, "hold_ticks()"
                )
                return f"{start} poll_flag({flags});"
            case "poll_flag" | "release_kernel", *_:
                return f"{call.function}({self._flags(index)});"
            case "rccl_allreduce", Span() as send, Span() as recv, Stream() as queue:
                buffers = ", ".join(pointer(side, on_gpu=True) for side in (send, recv))
                summed = f"{buffers}, {send.size // WORD}, ncclUint32, ncclSum"
                return f"OK(ncclAllReduce({summed}, nccl, {stream(queue)}));"
            case "rccl_sendrecv", Span() as send, Span() as recv, Stream() as queue, _:
                return _rccl_sendrecv(send, recv, queue)
            case "free", Buffer() as buffer, queue:
                return emit.free(buffer, queue)
            case "allocate", Buffer() as buffer, queue:
                return emit.allocate(buffer, queue)
            case "create", Stream() | Event() as new:
                return emit.create(new, self.api)
            case "lock" | "unlock", name:
                return f"mutex{self.locks.index(name)}.{call.function}();"
            case "next_rank_reads_by_ipc", Span() as dst, Span() as src, event:
                theirs, after = f"peers_{pointer(src)}", f"peers_{event}" if event else "nullptr"
                shape = emit.grid(src.size)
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
                return _module_launch(n, queue, module, dst)
            case "bad_call", clear:
                fails = "(void)hipSetDevice(NO_SUCH_GPU);"
                return f"{fails} (void)hipGetLastError();" if clear else fails
            case "check_error", Span() as dst:
                return f"if (is_no_error(hipGetLastError())) {emit.fill(dst, pattern, None)}"
        raise NotImplementedError(f"no C++ for the function {call.function}")

    def _flags(self, index: int) -> str:
        """The flags of the running kernel that this step belongs to."""
        return f"flags_of({list(self.listing.kernels).index(self.listing.group(index).start)})"


def _named_booleans(**given: bool) -> str:
    return ", ".join(f"/* {name} */ {int(on)}" for name, on in given.items())


def _alltoall_arguments(n: int, flow: flows.Transpose, sending: bool) -> str:
    span, side = (flow.src, "send") if sending else (flow.dst, "recv")
    if flow.layout == "alltoallv":
        return f"{pointer(span)}, {side}_counts{n}[me], {side}_offsets{n}[me], MPI_BYTE"
    return f"{pointer(span)}, {flow.move(0, 0, 2).size}, MPI_BYTE"


def _reduction_buffers(send: Span, recv: Span, rooted: bool) -> str:
    if send != recv:
        return f"{pointer(send)}, {pointer(recv)}"
    if not rooted:
        return f"MPI_IN_PLACE, {pointer(recv)}"
    return f"me == root ? MPI_IN_PLACE : {pointer(send)}, me == root ? {pointer(recv)} : nullptr"


def _rccl_sendrecv(send: Span, recv: Span, queue: Stream) -> str:
    rest = f"{send.size}, ncclUint8, peer, nccl, {stream(queue)}"
    both = (
        f"OK(nccl{verb}({pointer(span, on_gpu=True)}, {rest}));"
        for verb, span in (("Send", send), ("Recv", recv))
    )
    return f"OK(ncclGroupStart()); {' '.join(both)} OK(ncclGroupEnd());"


def _unload(module: Module, cache: object) -> str:
    if cache == "none":
        return f"unload({module});"
    if cache == "evicting":
        return f"by_address.clear(); unload({module});"
    return f"reference_counts[{module}]--;  /* the cache keeps the module loaded */"


def _module_launch(n: int, queue: Stream, module: Module, dst: Span) -> str:
    tags = ", ".join(f"tag({'step' if body == module.body else 'stale'}{n})" for body in (0, 1))
    where = f"{names.buffer(dst.buffer, on_gpu=True)}, {dst.start}, {dst.stop}"
    shape = emit.grid(dst.size)
    kernel = f'{module}, "image_{module.name}"'
    return f"launch_from({kernel}, {shape}, {stream(queue)}, {where}, {tags});"


def _memcpy_kind(dst: Span, src: Span) -> str:
    if "managed" in (dst.buffer.memory, src.buffer.memory):
        return "hipMemcpyDefault"
    sides = ("Host" if side.buffer.on_host else "Device" for side in (src, dst))
    return "hipMemcpy{}To{}".format(*sides)

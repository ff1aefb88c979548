"""Each kind of step as one line of C++, in HIP's names."""

from coherence.export import names
from coherence.export.names import pointer, stream
from coherence.program import Listing, Span, Stream, steps
from coherence.program.handles import WORD

WORLD = "MPI_COMM_WORLD"


def line(listing: Listing, index: int) -> str:
    step = listing.steps[index]
    return names.on(_device(step), _call(listing, index))


def _device(step: steps.Step) -> int:
    match step:
        case steps.Lifetime():
            return 0  # allocating and freeing choose their own
        case steps.SyncDevice(device):
            return device
        case steps.Sync(target) | steps.Poll(target):
            return target.device
    return step.queue.device if step.queue else 0


def _call(listing: Listing, index: int) -> str:
    step, n = listing.steps[index], index + 1
    name, tag = step.name("hip"), f"tag(step{n})"
    end = listing.ends[index].whole if step.end else None

    def ok(*arguments: object) -> str:
        return f"OK({name}({', '.join(str(each) for each in arguments if each is not None)}));"

    match step:
        case steps.Memset(dst, queue):
            return ok(pointer(dst), f"{tag} & 255", dst.size, queue and stream(queue))
        case steps.Memcpy(dst, src, queue, peer=True):
            sides = (f"{pointer(side)}, gpu({side.buffer.device})" for side in (dst, src))
            return ok(*sides, dst.size, queue and stream(queue))
        case steps.Memcpy(dst, src, queue):
            kind = _direction(dst, src)
            return ok(pointer(dst), pointer(src), dst.size, kind, queue and stream(queue))
        case steps.Kernel(queue, Span() as dst, None):
            return names.fill(dst, tag, queue)
        case steps.Kernel(queue, write, Span() as src) if target := write or end:
            sides = (pointer(side, on_gpu=True) for side in (target, src))
            return names.launch("copy", src.size, queue, *sides, src.size)
        case steps.HostWrite(dst):
            return names.fill(dst, tag, None)
        case steps.HostRead(src):
            return f"memcpy(end{n}, {pointer(src)}, {src.size});"
        case steps.Free(buffer, queue):
            return names.free(buffer, queue)
        case steps.Reuse(buffer, queue):
            return names.allocate(buffer, queue)

        case steps.Record(queue, event):
            return ok(event, stream(queue))
        case steps.WaitEvent(queue, event):
            return ok(stream(queue), event, 0)
        case steps.Sync(waited):
            return ok(stream(waited) if isinstance(waited, Stream) else waited)
        case steps.Poll(waited):
            return f"POLL({name}({stream(waited) if isinstance(waited, Stream) else waited}));"
        case steps.SyncDevice():
            return ok()
        case steps.Lock(lock) | steps.Unlock(lock):
            return f"mutex{locks(listing).index(lock)}.{step.verb}();"

        case steps.Send(span, _, request) | steps.Recv(span, _, request):
            status = "MPI_STATUS_IGNORE" if isinstance(step, steps.Recv) else None
            return ok(_bytes(span), "peer", n, WORLD, f"&{request}" if request else status)
        case steps.Put(span) | steps.Get(span):
            return ok(_bytes(span), "peer", 0, span.size, "MPI_BYTE", f"window{n}")
        case steps.Wait(request) if request.flush:
            posted = next(i for i, s in listing.numbered(steps.Message) if s.request == request)
            return ok("peer", f"window{posted + 1}")
        case steps.Wait(request):
            return ok(f"&{request}", "MPI_STATUS_IGNORE")
        case steps.Sendrecv(src, dst):
            return ok(_bytes(src), "peer", n, _bytes(dst), "peer", n, WORLD, "MPI_STATUS_IGNORE")
        case steps.Reduce(src, dst) | steps.Allreduce(src, dst):
            root = "root" if isinstance(step, steps.Reduce) else None
            words = f"{src.size // WORD}, MPI_UINT32_T"
            return ok(pointer(src), pointer(dst), words, "MPI_SUM", root, WORLD)
        case steps.Alltoall(src, dst):
            return ok(*(f"{pointer(s)}, {step.block(2)}, MPI_BYTE" for s in (src, dst)), WORLD)
        case steps.Bcast(span):
            return ok(_bytes(span), "root", WORLD)
        case steps.IpcRead(src, event):
            blocks, threads = names.grid(src.size)
            theirs, after = f"peers_{pointer(src)}", f"peers_{event}" if event else "nullptr"
            return f"read_by_ipc(end{n}, {theirs}, {src.size}, {after}, {blocks}, {threads});"

        case steps.SetBias(descriptor, bias):
            return f"set_bias({descriptor}, {pointer(bias)});"
        case steps.Matmul(queue, descriptor, handle, _, out):
            where = f"{pointer(out, on_gpu=True)}, {stream(queue)}"
            return f"matmul({handle}, {descriptor}, product{n}, {where});"
        case steps.LoadModule(module, cache):
            loader = {"none": "load", "content": "load_by_content"}.get(cache, "load_by_address")
            return f"{module} = {loader}(image({module.name}, {module.body}));"
        case steps.UnloadModule(module):
            cache = next(
                s.cache for _, s in listing.numbered(steps.LoadModule) if s.module == module
            )
            unload = {
                "none": f"unload({module});",
                "evicting": f"by_address.clear(), unload({module});",
            }
            return unload.get(cache, f"users[{module}]--;  /* the cache keeps it */")
        case steps.Launch(queue, module, dst):
            tags = [f"tag(stale{n})"] * 2
            tags[module.body] = tag
            where = f"{names.buffer(dst.buffer, on_gpu=True)}, {dst.start}, {dst.stop}"
            shape = "{}, {}".format(*names.grid(dst.size))
            kernel = f'{module}, "image_{module.name}"'
            return f"launch_from({kernel}, {shape}, {stream(queue)}, {where}, {', '.join(tags)});"
        case steps.BadCall(clear):
            return "(void)hipSetDevice(NO_SUCH_GPU);" + " (void)hipGetLastError();" * clear
        case steps.CheckError() if end:
            return f"if (is_fine(hipGetLastError())) {names.fill(end, tag, None)}"
    raise NotImplementedError(f"no C++ line for {type(step).__name__}")


def locks(listing: Listing) -> list[str]:
    """Numbered, because a lock's name may be a C++ keyword."""
    return list(dict.fromkeys(step.lock for _, step in listing.numbered(steps.Lock)))


def _bytes(span: Span) -> str:
    return f"{pointer(span)}, {span.size}, MPI_BYTE"


def _direction(dst: Span, src: Span) -> str:
    if "managed" in (dst.buffer.memory, src.buffer.memory):
        return "hipMemcpyDefault"
    sides = ("Host" if side.buffer.on_host else "Device" for side in (src, dst))
    return "hipMemcpy{}To{}".format(*sides)

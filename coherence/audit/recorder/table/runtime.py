"""The calls of the HIP and CUDA runtimes."""

from collections.abc import Iterator

from coherence.audit.recorder.table.rows import Name, Row, gpu

ON_STREAM, ON_DEFAULT = "_ptsz", "_ptds"  # CUDA's suffixes for the per-thread default stream
# A launch's grid, by the parameter that gives it.
GRIDS = {
    "Dim3 grid": "grid",
    "extent0": "{extent0, extent1, extent2}",
    "config": "config ? config->grid : Dim3()",
}


def _work(name: str, parameters: str, arguments: str, per_thread: str = "") -> Row:
    """`arguments` are the last ones of record_memset or record_copy, in cpp/transfers.h."""
    kind = "memset" if "Memset" in name else "copy"
    form = "ASYNC" if name.endswith("Async") else "BLOCKING"
    stream = "stream" if "Stream stream" in parameters else "NULL_STREAM"
    after = f"record_{kind}(call, {form}, {stream}, {arguments});"
    return Row(gpu(name, per_thread), parameters, f"before_work(call, {stream});", after)


def _transfer(name: str, parameters: str, arguments: str) -> Iterator[Row]:
    """The blocking form and the Async form of a memset or a copy."""
    yield _work(name, parameters, arguments, ON_DEFAULT)
    yield _work(f"{name}Async", f"{parameters}, Stream stream", arguments, ON_STREAM)


def _launch(names: tuple[Name, ...], parameters: str, start: str) -> Row:
    grid = next((value for declared, value in GRIDS.items() if declared in parameters), "{}")
    before, always = f"LaunchScope launch(call, {grid}); launch.{start};", "launch.end(!status);"
    if "Event start" in parameters:
        before = f"record_if_given(call, start, stream); {before}"
        always += " if (!status) record_if_given(call, stop, stream);"
    return Row(names, parameters, before, always=always)


def _allocate(names: str, more: str, kind: str) -> Row:
    after = f"record_allocation(call, *out, size, {kind});"
    return Row(gpu(names), f"Word* out, size_t size{more}", after=after)


def _order(names: tuple[Name, ...], parameters: str, how: str, before: str = "") -> Row:
    stream = "stream" if "Stream stream" in parameters else "0"
    event = ", event" if "Event event" in parameters else ""
    return Row(names, parameters, before, f'record_order(call, "{how}", {stream}{event});')


def _instantiate(names: str, parameters: str, executable: str = "*out") -> Row:
    after = f'call.record("graph", "instantiate", {executable}, graph);'
    return Row(gpu(names), parameters, after=after)


PITCHED = "Word* out, size_t* pitch, size_t width, size_t height"
ROWS_OF = 'record_allocation(call, *out, *pitch * height, "device");'
IN_POOL = 'record_allocation(call, *out, size, "pool", stream);'
MEMORY = (
    _allocate("Malloc", "", '"device"'),
    _allocate("MallocHost hipMemAllocHost", "", '"pinned"'),
    _allocate("HostAlloc hipHostMalloc", ", unsigned flags", "pinned_kind(call, flags)"),
    _allocate("MallocManaged", ", unsigned flags", '"managed"'),
    _allocate("hipExtMallocWithFlags", ", unsigned flags", "device_kind(flags)"),
    Row(gpu("MallocPitch"), PITCHED, after=ROWS_OF),
    Row(gpu("hipMemAllocPitch"), f"{PITCHED}, unsigned element", after=ROWS_OF),
    Row(
        gpu("Malloc3D"),
        "PitchedPointer* out, Extent size",
        after='record_allocation(call, out->start, out->pitch * size.y * size.z, "device");',
    ),
    Row(gpu("MallocAsync", ON_STREAM), "Word* out, size_t size, Stream stream", after=IN_POOL),
    Row(
        gpu("MallocFromPoolAsync", ON_STREAM),
        "Word* out, size_t size, Word pool, Stream stream",
        after=IN_POOL,
    ),
    Row(
        gpu("HostRegister"),
        "Word start, size_t size, unsigned flags",
        after='record_allocation(call, start, size, "registered");',
    ),
    Row(
        gpu("HostGetDevicePointer"),
        "Word* out, Word start, unsigned flags",
        after="add_alias(*out, start);",
    ),
    Row(gpu("GetSymbolAddress"), "Word* out, Word symbol", after="symbol_address(call, symbol);"),
    Row(gpu("IpcGetMemHandle"), "Word out, Word start", after="record_ipc_export(call, start);"),
    Row(gpu("Free FreeHost hipHostFree HostUnregister"), "Word start", "record_free(call, start);"),
    Row(
        gpu("FreeAsync", ON_STREAM),
        "Word start, Stream stream",
        "record_free(call, start, stream);",
    ),
    Row(gpu("DeviceReset"), "", "record_reset(call);"),
    Row(gpu("SetDevice"), "int device", after="call.thread->device = device;"),
)

BOTH = "Block{dst, size}, Block{src, size}"
IN_SYMBOL = "in_symbol(call, symbol, offset, size)"
LINEAR = "Word dst, Word src, size_t size"
AREA = "size_t width, size_t height, int direction"
PEERS = "Word dst, int dst_device, Word src, int src_device, size_t size"
BETWEEN_PEERS = f"{BOTH}, DEVICE_TO_DEVICE, true"
TRANSFERS = (
    *_transfer("Memset", "Word dst, int value, size_t size", "{dst, size}"),
    *_transfer("hipMemsetD8", "Word dst, uint8_t value, size_t n", "{dst, n}"),
    *_transfer("hipMemsetD16", "Word dst, uint16_t value, size_t n", "{dst, 2 * n}"),
    *_transfer("hipMemsetD32", "Word dst, int value, size_t n", "{dst, 4 * n}"),
    *_transfer(
        "Memset2D",
        "Word dst, size_t pitch, int value, size_t width, size_t height",
        "{dst, width, height, pitch}",
    ),
    *_transfer("Memset3D", "PitchedPointer dst, int value, Extent size", "box(dst, size)"),
    *_transfer("Memcpy", f"{LINEAR}, int direction", f"{BOTH}, direction"),
    *_transfer("hipMemcpyHtoD", LINEAR, f"{BOTH}, HOST_TO_DEVICE"),
    *_transfer("hipMemcpyDtoH", LINEAR, f"{BOTH}, DEVICE_TO_HOST"),
    *_transfer("hipMemcpyDtoD", LINEAR, f"{BOTH}, DEVICE_TO_DEVICE"),
    *_transfer(
        "Memcpy2D",
        f"Word dst, size_t dst_pitch, Word src, size_t src_pitch, {AREA}",
        "Block{dst, width, height, dst_pitch}, Block{src, width, height, src_pitch}, direction",
    ),
    *_transfer("Memcpy3D", "Copy3D* copy", "*copy"),
    *_transfer(
        "MemcpyToSymbol",
        "Word symbol, Word src, size_t size, size_t offset, int direction",
        f"{IN_SYMBOL}, Block{{src, size}}, direction",
    ),
    *_transfer(
        "MemcpyFromSymbol",
        "Word dst, Word symbol, size_t size, size_t offset, int direction",
        f"Block{{dst, size}}, {IN_SYMBOL}, direction",
    ),
    *_transfer(
        "MemcpyToArray",
        "Word array, size_t x, size_t y, Word src, size_t size, int direction",
        "{}, Block{src, size}, direction",
    ),
    *_transfer(
        "MemcpyFromArray",
        "Word dst, Word array, size_t x, size_t y, size_t size, int direction",
        "Block{dst, size}, {}, direction",
    ),
    *_transfer(
        "Memcpy2DToArray",
        f"Word array, size_t x, size_t y, Word src, size_t pitch, {AREA}",
        "{}, Block{src, width, height, pitch}, direction",
    ),
    *_transfer(
        "Memcpy2DFromArray",
        f"Word dst, size_t pitch, Word array, size_t x, size_t y, {AREA}",
        "Block{dst, width, height, pitch}, {}, direction",
    ),
    _work("hipMemcpyWithStream", f"{LINEAR}, int direction, Stream stream", f"{BOTH}, direction"),
    _work("MemcpyPeer", PEERS, BETWEEN_PEERS),
    _work("MemcpyPeerAsync", f"{PEERS}, Stream stream", BETWEEN_PEERS),
)

KERNEL = "Word kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared, Stream stream"
OF_MODULE = "Word kernel, " + ", ".join(f"unsigned extent{axis}" for axis in range(6))
BY_ADDRESS = "kernel(kernel, arguments, stream)"
BY_HANDLE = "module_kernel(kernel, arguments, extra, stream)"
WITH_EVENTS = (
    f"{OF_MODULE}, size_t shared, Stream stream, void** arguments, void** extra, "
    "Event start, Event stop"
)
MANGLED = "ModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"
EXT = Name(f"_Z24hipExt{MANGLED}j", "hipExtModuleLaunchKernel", "HIP")
HCC = Name(f"_Z24hipHcc{MANGLED}", "hipHccModuleLaunchKernel", "HIP")
LAUNCHES = (
    _launch(
        gpu("LaunchKernel cudaLaunchCooperativeKernel __cudaLaunchKernel", ON_STREAM),
        KERNEL,
        BY_ADDRESS,
    ),
    _launch(
        gpu("hipLaunchCooperativeKernel", ON_STREAM),
        KERNEL.replace("size_t shared", "unsigned shared"),
        BY_ADDRESS,
    ),
    _launch(gpu("hipExtLaunchKernel"), f"{KERNEL}, Event start, Event stop, int flags", BY_ADDRESS),
    _launch(
        gpu("LaunchKernelExC", ON_STREAM),
        "LaunchConfig* config, Word kernel, void** arguments",
        "kernel(kernel, arguments, config ? config->stream : NULL_STREAM)",
    ),
    _launch(
        gpu("hipModuleLaunchKernel"),
        f"{OF_MODULE}, unsigned shared, Stream stream, void** arguments, void** extra",
        BY_HANDLE,
    ),
    _launch(
        gpu("hipModuleLaunchCooperativeKernel"),
        f"{OF_MODULE}, unsigned shared, Stream stream, void** arguments",
        "module_kernel(kernel, arguments, nullptr, stream)",
    ),
    _launch((*gpu("hipExtModuleLaunchKernel"), EXT), f"{WITH_EVENTS}, unsigned flags", BY_HANDLE),
    _launch((*gpu("hipHccModuleLaunchKernel"), HCC), WITH_EVENTS, BY_HANDLE),
    _launch(
        gpu("hipDrvLaunchKernelEx"),
        "ModuleLaunchConfig* config, Word kernel, void** arguments, void** extra",
        "module_kernel(kernel, arguments, extra, config ? config->stream : NULL_STREAM)",
    ),
    _launch(gpu("GraphLaunch", ON_STREAM), "Word graph, Stream stream", "graph(graph, stream)"),
)

ADD_MODULE = "the<Kernels>().add_module(*out, image);"
KERNELS = (
    Row(
        gpu("__hipRegisterFatBinary"),
        "char* wrapper",
        always="the<Kernels>().add_fat_binary(result, wrapper);",
        family="REGISTRATION",
    ),
    Row(
        gpu("__hipRegisterFunction"),
        "Word binary, Word kernel, char* symbol, char* name, unsigned limit, "
        "Word thread, Word block, Word block_size, Word grid_size, Word warp_size",
        always="the<Kernels>().add_function(kernel, binary, name);",
        family="REGISTRATION",
    ),
    Row(gpu("hipModuleLoadData"), "Word* out, char* image", after=ADD_MODULE),
    Row(
        gpu("hipModuleLoadDataEx"),
        "Word* out, char* image, unsigned count, Word options, Word values",
        after=ADD_MODULE,
    ),
    Row(gpu("hipModuleUnload"), "Word module", "the<Kernels>().add_module(module, nullptr);"),
    Row(
        gpu("hipModuleGetFunction"),
        "Word* out, Word module, char* name",
        after="the<Kernels>().add_function(*out, module, name);",
    ),
    Row(
        gpu("__cudaGetKernel"),
        "Word* out, Word kernel",
        after="the<Kernels>().add_cuda_handle(*out, kernel);",
    ),
)

NO_FLAGS = "record_stream(call, *out, 0);"
WITH_FLAGS = "record_stream(call, *out, flags);"
STREAM_NOT_READY = (
    'if (refuses_query(call, call.stream(stream), "StreamSynchronize")) return NOT_READY;'
)
EVENT_NOT_READY = 'if (refuses_query(call, event, "EventSynchronize")) return NOT_READY;'
DEVICE_WAITS = "DeviceSynchronize hipCtxSynchronize cudaThreadSynchronize cuCtxSynchronize"
ORDERING = (
    Row(gpu("StreamCreate"), "Stream* out", after=NO_FLAGS),
    Row(gpu("StreamCreateWithFlags"), "Stream* out, unsigned flags", after=WITH_FLAGS),
    Row(
        gpu("StreamCreateWithPriority"),
        "Stream* out, unsigned flags, int priority",
        after=WITH_FLAGS,
    ),
    Row(gpu("hipExtStreamCreateWithCUMask"), "Stream* out, unsigned n, Word mask", after=NO_FLAGS),
    Row(gpu("StreamDestroy"), "Stream stream", 'record_order(call, "destroy_stream", stream);'),
    Row(gpu("EventCreate"), "Event* out", after="record_event(call, *out, 0);"),
    Row(
        gpu("EventCreateWithFlags"),
        "Event* out, unsigned flags",
        after="record_event(call, *out, flags);",
    ),
    Row(gpu("EventDestroy"), "Event event", 'record_order(call, "destroy_event", 0, event);'),
    _order(gpu("EventRecord", ON_STREAM), "Event event, Stream stream", "record"),
    Row(
        gpu("EventRecordWithFlags", ON_STREAM),
        "Event event, Stream stream, unsigned flags",
        after='record_order(call, flags ? "external" : "record", stream, event);',
    ),
    Row(
        gpu("StreamWaitEvent", ON_STREAM),
        "Stream stream, Event event, unsigned flags",
        after='record_order(call, flags ? "external" : "wait_event", stream, event);',
    ),
    _order(gpu("StreamSynchronize", ON_STREAM), "Stream stream", "sync_stream"),
    _order(gpu("StreamQuery", ON_STREAM), "Stream stream", "query_stream", STREAM_NOT_READY),
    _order(gpu("EventSynchronize"), "Event event", "sync_event"),
    _order(gpu("EventQuery"), "Event event", "query_event", EVENT_NOT_READY),
    _order(gpu(DEVICE_WAITS), "", "sync_device"),
    # It succeeds only once both events are done.
    Row(
        gpu("EventElapsedTime cudaEventElapsedTime_v2"),
        "Word out, Event start, Event stop",
        after='record_order(call, "query_event", 0, start); '
        'record_order(call, "query_event", 0, stop);',
    ),
    Row(
        gpu("LaunchHostFunc", ON_STREAM),
        "Stream stream, Word code, Word data",
        "HostFunction(call, stream, code, data, false);",
    ),
    Row(
        gpu("StreamAddCallback", ON_STREAM),
        "Stream stream, Word code, Word data, unsigned flags",
        "HostFunction(call, stream, code, data, true);",
    ),
)

BEGUN = "capture_begun(call, stream, !status);"
GRAPHS = (
    Row(
        gpu("StreamBeginCapture", ON_STREAM),
        "Stream stream, int mode",
        "capture_begins();",
        always=BEGUN,
    ),
    Row(
        gpu("StreamBeginCaptureToGraph", ON_STREAM),
        "Stream stream, Word graph, Word nodes, Word edges, size_t count, int mode",
        "capture_begins();",
        "not_modelled(call);",
        BEGUN,
    ),
    Row(
        gpu("StreamEndCapture", ON_STREAM),
        "Stream stream, Word* out",
        always="capture_ended(call, stream, out, status);",
    ),
    # Since CUDA 12, cudaGraphInstantiate has three parameters; five serve both.
    _instantiate("GraphInstantiate", "Word* out, Word graph, Word failed, Word log, size_t size"),
    _instantiate(
        "GraphInstantiateWithFlags GraphInstantiateWithParams cudaGraphInstantiateWithParams_ptsz",
        "Word* out, Word graph, Word options",
    ),
    _instantiate("GraphExecUpdate", "Word exec, Word graph, Word failed, Word outcome", "exec"),
    Row(gpu("GraphDestroy"), "Word graph", after='call.record("graph", "destroy", 0, graph);'),
    Row(gpu("GraphExecDestroy"), "Word exec", after='call.record("graph", "destroy", exec, 0);'),
)

ROWS = (*MEMORY, *TRANSFERS, *LAUNCHES, *KERNELS, *ORDERING, *GRAPHS)

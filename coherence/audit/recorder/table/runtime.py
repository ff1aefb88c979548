"""The calls of the HIP and CUDA runtimes."""

from collections.abc import Iterator

from coherence.audit.recorder.table.rows import Name, Row, gpu

ON_STREAM, ON_DEFAULT = "_ptsz", "_ptds"


def _transfer(name: str, parameters: str, record: str) -> Iterator[Row]:
    """The blocking form and the Async form. `record` lacks its last two arguments."""
    yield Row(
        gpu(name, ON_DEFAULT),
        parameters,
        before="before_work(call, NULL_STREAM);",
        after=f"{record}, BLOCKING, NULL_STREAM);",
    )
    yield Row(
        gpu(f"{name}Async", ON_STREAM),
        f"{parameters}, Stream stream",
        before="before_work(call, stream);",
        after=f"{record}, ASYNC, stream);",
    )


def _launch(names: tuple[Name, ...], parameters: str, start: str, events: bool = False) -> Row:
    grid = "config ? config->grid : Dim3()" if "config" in parameters else "{}"
    if "Dim3 grid" in parameters or "extent0" in parameters:
        grid = "grid" if "Dim3 grid" in parameters else "{extent0, extent1, extent2}"
    before, always = f"LaunchScope launch(call, {grid}); launch.{start};", "launch.end(!status);"
    if events:
        before = f"record_if_given(call, start, stream); {before}"
        always += " if (!status) record_if_given(call, stop, stream);"
    return Row(names, parameters, before, always=always)


def _allocate(names: str, more: str, kind: str) -> Row:
    after = f"record_allocation(call, *out, size, {kind});"
    return Row(gpu(names), f"Word* out, size_t size{more}", after=after)


def _order(names: str, parameters: str, how: str, arguments: str, suffix: str = ON_STREAM) -> Row:
    return Row(gpu(names, suffix), parameters, after=f'record_order(call, "{how}", {arguments});')


def _graph(names: str, parameters: str, what: str, executable: str, graph: str) -> Row:
    after = f'call.record("graph", "{what}", {executable}, {graph});'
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

BOTH = "copied(call, Block{dst, size}, Block{src, size}"
TO_GPU = "copied(call, {}, Block{src, %s}, direction"
FROM_GPU = "copied(call, Block{dst, %s}, {}, direction"
IN_SYMBOL = "in_symbol(call, symbol, offset, size)"
AREA = "size_t width, size_t height, int direction"
PEERS = "Word dst, int dst_device, Word src, int src_device, size_t size"
TRANSFERS = (
    *_transfer("Memset", "Word dst, int value, size_t size", "filled(call, {dst, size}"),
    *_transfer("hipMemsetD8", "Word dst, uint8_t value, size_t n", "filled(call, {dst, n}"),
    *_transfer("hipMemsetD16", "Word dst, uint16_t value, size_t n", "filled(call, {dst, 2 * n}"),
    *_transfer("hipMemsetD32", "Word dst, int value, size_t n", "filled(call, {dst, 4 * n}"),
    *_transfer(
        "Memset2D",
        "Word dst, size_t pitch, int value, size_t width, size_t height",
        "filled(call, {dst, width, height, pitch}",
    ),
    *_transfer(
        "Memset3D", "PitchedPointer dst, int value, Extent size", "filled(call, box(dst, size)"
    ),
    *_transfer("Memcpy", "Word dst, Word src, size_t size, int direction", f"{BOTH}, direction"),
    *_transfer("hipMemcpyHtoD", "Word dst, Word src, size_t size", f"{BOTH}, HOST_TO_DEVICE"),
    *_transfer("hipMemcpyDtoH", "Word dst, Word src, size_t size", f"{BOTH}, DEVICE_TO_HOST"),
    *_transfer("hipMemcpyDtoD", "Word dst, Word src, size_t size", f"{BOTH}, DEVICE_TO_DEVICE"),
    *_transfer(
        "Memcpy2D",
        f"Word dst, size_t dst_pitch, Word src, size_t src_pitch, {AREA}",
        "copied(call, Block{dst, width, height, dst_pitch}, Block{src, width, height, src_pitch}, "
        "direction",
    ),
    *_transfer("Memcpy3D", "Copy3D* copy", "copied(call, *copy"),
    *_transfer(
        "MemcpyToSymbol",
        "Word symbol, Word src, size_t size, size_t offset, int direction",
        f"copied(call, {IN_SYMBOL}, Block{{src, size}}, direction",
    ),
    *_transfer(
        "MemcpyFromSymbol",
        "Word dst, Word symbol, size_t size, size_t offset, int direction",
        f"copied(call, Block{{dst, size}}, {IN_SYMBOL}, direction",
    ),
    *_transfer(
        "MemcpyToArray",
        "Word array, size_t x, size_t y, Word src, size_t size, int direction",
        TO_GPU % "size",
    ),
    *_transfer(
        "MemcpyFromArray",
        "Word dst, Word array, size_t x, size_t y, size_t size, int direction",
        FROM_GPU % "size",
    ),
    *_transfer(
        "Memcpy2DToArray",
        f"Word array, size_t x, size_t y, Word src, size_t pitch, {AREA}",
        TO_GPU % "width, height, pitch",
    ),
    *_transfer(
        "Memcpy2DFromArray",
        f"Word dst, size_t pitch, Word array, size_t x, size_t y, {AREA}",
        FROM_GPU % "width, height, pitch",
    ),
    Row(
        gpu("hipMemcpyWithStream"),
        "Word dst, Word src, size_t size, int direction, Stream stream",
        "before_work(call, stream);",
        f"{BOTH}, direction, BLOCKING, stream);",
    ),
    Row(
        gpu("MemcpyPeer"),
        PEERS,
        "before_work(call, NULL_STREAM);",
        f"{BOTH}, DEVICE_TO_DEVICE, BLOCKING, NULL_STREAM, true);",
    ),
    Row(
        gpu("MemcpyPeerAsync"),
        f"{PEERS}, Stream stream",
        "before_work(call, stream);",
        f"{BOTH}, DEVICE_TO_DEVICE, ASYNC, stream, true);",
    ),
)

KERNEL = "Word kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared, Stream stream"
OF_MODULE = "Word kernel, " + ", ".join(f"unsigned extent{axis}" for axis in range(6))
BY_ADDRESS = "kernel(kernel, arguments, stream)"
BY_HANDLE = "module_kernel(kernel, arguments, extra, stream)"
WITH_EVENTS = (
    f"{OF_MODULE}, size_t shared, Stream stream, void** arguments, void** extra, "
    "Event start, Event stop"
)
MANGLED = (
    "_Z24hip%sModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"
)
EXT = Name(MANGLED % "Ext" + "j", "hipExtModuleLaunchKernel", "HIP")
HCC = Name(MANGLED % "Hcc", "hipHccModuleLaunchKernel", "HIP")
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
    _launch(
        gpu("hipExtLaunchKernel"),
        f"{KERNEL}, Event start, Event stop, int flags",
        BY_ADDRESS,
        events=True,
    ),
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
    _launch(
        (*gpu("hipExtModuleLaunchKernel"), EXT),
        f"{WITH_EVENTS}, unsigned flags",
        BY_HANDLE,
        events=True,
    ),
    _launch((*gpu("hipHccModuleLaunchKernel"), HCC), WITH_EVENTS, BY_HANDLE, events=True),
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

MADE = "record_stream(call, *out, %s);"
REFUSAL = 'if (refuses_query(call, %s, "%s")) return NOT_READY;'
ORDERING = (
    Row(gpu("StreamCreate"), "Stream* out", after=MADE % 0),
    Row(gpu("StreamCreateWithFlags"), "Stream* out, unsigned flags", after=MADE % "flags"),
    Row(
        gpu("StreamCreateWithPriority"),
        "Stream* out, unsigned flags, int priority",
        after=MADE % "flags",
    ),
    Row(gpu("hipExtStreamCreateWithCUMask"), "Stream* out, unsigned n, Word mask", after=MADE % 0),
    Row(gpu("StreamDestroy"), "Stream stream", 'record_order(call, "destroy_stream", stream);'),
    Row(gpu("EventCreate"), "Event* out", after="record_event(call, *out, 0);"),
    Row(
        gpu("EventCreateWithFlags"),
        "Event* out, unsigned flags",
        after="record_event(call, *out, flags);",
    ),
    Row(gpu("EventDestroy"), "Event event", 'record_order(call, "destroy_event", 0, event);'),
    _order("EventRecord", "Event event, Stream stream", "record", "stream, event"),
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
    _order("StreamSynchronize", "Stream stream", "sync_stream", "stream"),
    _order("StreamQuery", "Stream stream", "query_stream", "stream")._replace(
        before=REFUSAL % ("call.stream(stream)", "StreamSynchronize")
    ),
    _order("EventSynchronize", "Event event", "sync_event", "0, event", suffix=""),
    _order("EventQuery", "Event event", "query_event", "0, event", suffix="")._replace(
        before=REFUSAL % ("event", "EventSynchronize")
    ),
    _order(
        "DeviceSynchronize hipCtxSynchronize cudaThreadSynchronize cuCtxSynchronize",
        "",
        "sync_device",
        "0",
        suffix="",
    ),
    # It succeeds only once both events are done.
    Row(
        gpu("EventElapsedTime cudaEventElapsedTime_v2"),
        "Word out, Event start, Event stop",
        after='record_order(call, "query_event", 0, start); record_order(call, "query_event", 0, stop);',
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
    _graph(
        "GraphInstantiate",
        "Word* out, Word graph, Word failed, Word log, size_t log_size",
        "instantiate",
        "*out",
        "graph",
    ),
    _graph(
        "GraphInstantiateWithFlags GraphInstantiateWithParams cudaGraphInstantiateWithParams_ptsz",
        "Word* out, Word graph, Word options",
        "instantiate",
        "*out",
        "graph",
    ),
    _graph(
        "GraphExecUpdate",
        "Word executable, Word graph, Word failed, Word outcome",
        "instantiate",
        "executable",
        "graph",
    ),
    _graph("GraphDestroy", "Word graph", "destroy", "0", "graph"),
    _graph("GraphExecDestroy", "Word executable", "destroy", "executable", "0"),
)

ROWS = (*MEMORY, *TRANSFERS, *LAUNCHES, *KERNELS, *ORDERING, *GRAPHS)

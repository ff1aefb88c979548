"""The calls of the HIP and CUDA runtimes, and those of CUDA's driver that share their rows."""

from collections.abc import Iterator

from coherence.audit.recorder.table.rows import Name, Row, gpu

ON_STREAM, ON_DEFAULT = "_ptsz", "_ptds"  # CUDA's suffixes for the per-thread default stream
# A launch's grid, by the parameter that gives it.
GRIDS = {
    "Dim3 grid": "grid",
    "extent0": "{extent0, extent1, extent2}",
    "config": "config ? config->grid : Dim3()",
}


def work(names: str, parameters: str, arguments: str, per_thread: str = "") -> Row:
    """`arguments` are the last ones of record_memset or record_copy, in cpp/transfers.h."""
    kind = "memset" if "Memset" in names else "copy"
    form = "ASYNC" if "Async" in names else "BLOCKING"
    stream = "stream" if "Stream stream" in parameters else "NULL_STREAM"
    after = f"record_{kind}(call, {form}, {stream}, {arguments});"
    return Row(gpu(names, per_thread), parameters, f"before_work(call, {stream});", after)


def transfer(names: str, parameters: str, arguments: str) -> Iterator[Row]:
    """The blocking form and the Async form of a memset or a copy."""
    yield work(names, parameters, arguments, ON_DEFAULT)
    queued = " ".join(map(_async_form, names.split()))
    yield work(queued, f"{parameters}, Stream stream", arguments, ON_STREAM)


def _async_form(name: str) -> str:
    """The driver's asynchronous memsets have only one version."""
    stem, version, _ = name.partition("_v2")
    return f"{stem}Async{version if 'Memcpy' in name else ''}"


def _memset_2d(bits: int, value: str) -> Iterator[Row]:
    """AMD's docs count the width in elements, and its tests in bytes, so HIP has only one row."""
    return transfer(
        f"cuMemsetD2D{bits}_v2" + (" hipMemsetD2D8" if bits == 8 else ""),
        f"Word dst, size_t pitch, {value} value, size_t width, size_t height",
        f"{{dst, {bits // 8} * width, height, pitch}}",
    )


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


def _query(names: tuple[Name, ...], kind: str, handle: str, wait: str) -> Row:
    """A library polls to reuse its workspace. Its answer is chance, and the user never sees it."""
    name = kind.lower()
    before = (
        f"if (call.by_cuda_library()) {{ return real({name}); }} "
        f"if (refuses_query(call, {handle}, &Gpu::{wait})) return NOT_READY;"
    )
    return _order(names, f"{kind} {name}", f"query_{name}", before)


def instantiate(names: str, parameters: str, executable: str = "*out") -> Row:
    after = f'call.record("graph", "instantiate", {executable}, graph);'
    return Row(gpu(names), parameters, after=after)


PITCHED = "Word* out, size_t* pitch, size_t width, size_t height"
ROWS_OF = 'record_allocation(call, *out, *pitch * height, "device");'
IN_POOL = 'record_allocation(call, *out, size, "pool", stream);'
FREES = "Free FreeHost hipHostFree HostUnregister cuMemFree_v2 cuMemFreeHost cuMemHostUnregister"
MEMORY = (
    _allocate("Malloc cuMemAlloc_v2", "", '"device"'),
    _allocate("MallocHost hipMemAllocHost cuMemAllocHost_v2", "", '"pinned"'),
    _allocate(
        "HostAlloc hipHostMalloc cuMemHostAlloc", ", unsigned flags", "pinned_kind(call, flags)"
    ),
    _allocate("MallocManaged cuMemAllocManaged", ", unsigned flags", '"managed"'),
    _allocate("hipExtMallocWithFlags", ", unsigned flags", "device_kind(flags)"),
    Row(gpu("MallocPitch"), PITCHED, after=ROWS_OF),
    Row(gpu("hipMemAllocPitch cuMemAllocPitch_v2"), f"{PITCHED}, unsigned element", after=ROWS_OF),
    Row(
        gpu("Malloc3D"),
        "PitchedPointer* out, Extent size",
        after='record_allocation(call, out->start, out->pitch * size.y * size.z, "device");',
    ),
    Row(
        gpu("MallocAsync cuMemAllocAsync", ON_STREAM),
        "Word* out, size_t size, Stream stream",
        after=IN_POOL,
    ),
    Row(
        gpu("MallocFromPoolAsync cuMemAllocFromPoolAsync", ON_STREAM),
        "Word* out, size_t size, Word pool, Stream stream",
        after=IN_POOL,
    ),
    Row(
        gpu("HostRegister cuMemHostRegister cuMemHostRegister_v2"),
        "Word start, size_t size, unsigned flags",
        after='record_allocation(call, start, size, "registered");',
    ),
    Row(
        gpu("HostGetDevicePointer cuMemHostGetDevicePointer_v2"),
        "Word* out, Word start, unsigned flags",
        after="add_alias(*out, start);",
    ),
    Row(gpu("GetSymbolAddress"), "Word* out, Word symbol", after="symbol_address(call, symbol);"),
    Row(
        gpu("IpcGetMemHandle cuIpcGetMemHandle"),
        "Word out, Word start",
        after="record_ipc_export(call, start);",
    ),
    Row(gpu(FREES), "Word start", "record_free(call, start);"),
    Row(
        gpu("FreeAsync cuMemFreeAsync", ON_STREAM),
        "Word start, Stream stream",
        "record_free(call, start, stream);",
    ),
    Row(
        gpu("hipMemMap cuMemMap"),
        "Word start, size_t size, size_t offset, Word memory, Word flags",
        after="record_mapping(call, start, size);",
    ),
    Row(
        gpu("hipMemUnmap cuMemUnmap"), "Word start, size_t size", "record_unmap(call, start, size);"
    ),
    Row(
        gpu("hipMemSetAccess cuMemSetAccess"),
        "Word start, size_t size, MemoryAccess* given, size_t count",
        after="record_access({start, size}, given, count);",
    ),
    Row(gpu("DeviceReset"), "", "record_reset(call, call.thread->device);"),
    Row(gpu("SetDevice"), "int device", after="call.thread->device = device;"),
)

BOTH = "Block{dst, size}, Block{src, size}"
IN_SYMBOL = "in_symbol(call, symbol, offset, size)"
LINEAR = "Word dst, Word src, size_t size"
AREA = "size_t width, size_t height, int direction"
PEERS = "Word dst, int dst_device, Word src, int src_device, size_t size"
BETWEEN_PEERS = f"{BOTH}, DEVICE_TO_DEVICE, true"
TRANSFERS = (
    *transfer("Memset", "Word dst, int value, size_t size", "{dst, size}"),
    *transfer("hipMemsetD8 cuMemsetD8_v2", "Word dst, uint8_t value, size_t n", "{dst, n}"),
    *transfer("hipMemsetD16 cuMemsetD16_v2", "Word dst, uint16_t value, size_t n", "{dst, 2 * n}"),
    *transfer("hipMemsetD32 cuMemsetD32_v2", "Word dst, int value, size_t n", "{dst, 4 * n}"),
    *_memset_2d(8, "uint8_t"),
    *_memset_2d(16, "uint16_t"),
    *_memset_2d(32, "int"),
    *transfer(
        "Memset2D",
        "Word dst, size_t pitch, int value, size_t width, size_t height",
        "{dst, width, height, pitch}",
    ),
    *transfer("Memset3D", "PitchedPointer dst, int value, Extent size", "box(dst, size)"),
    *transfer("Memcpy", f"{LINEAR}, int direction", f"{BOTH}, direction"),
    *transfer("hipMemcpyHtoD cuMemcpyHtoD_v2", LINEAR, f"{BOTH}, HOST_TO_DEVICE"),
    *transfer("hipMemcpyDtoH cuMemcpyDtoH_v2", LINEAR, f"{BOTH}, DEVICE_TO_HOST"),
    *transfer("hipMemcpyDtoD cuMemcpyDtoD_v2", LINEAR, f"{BOTH}, DEVICE_TO_DEVICE"),
    *transfer(
        "Memcpy2D",
        f"Word dst, size_t dst_pitch, Word src, size_t src_pitch, {AREA}",
        "Block{dst, width, height, dst_pitch}, Block{src, width, height, src_pitch}, direction",
    ),
    *transfer("Memcpy3D", "Copy3D* copy", "*copy"),
    *transfer(
        "MemcpyToSymbol",
        "Word symbol, Word src, size_t size, size_t offset, int direction",
        f"{IN_SYMBOL}, Block{{src, size}}, direction",
    ),
    *transfer(
        "MemcpyFromSymbol",
        "Word dst, Word symbol, size_t size, size_t offset, int direction",
        f"Block{{dst, size}}, {IN_SYMBOL}, direction",
    ),
    *transfer(
        "MemcpyToArray",
        "Word array, size_t x, size_t y, Word src, size_t size, int direction",
        "{}, Block{src, size}, direction",
    ),
    *transfer(
        "MemcpyFromArray",
        "Word dst, Word array, size_t x, size_t y, size_t size, int direction",
        "Block{dst, size}, {}, direction",
    ),
    *transfer(
        "Memcpy2DToArray",
        f"Word array, size_t x, size_t y, Word src, size_t pitch, {AREA}",
        "{}, Block{src, width, height, pitch}, direction",
    ),
    *transfer(
        "Memcpy2DFromArray",
        f"Word dst, size_t pitch, Word array, size_t x, size_t y, {AREA}",
        "Block{dst, width, height, pitch}, {}, direction",
    ),
    work("hipMemcpyWithStream", f"{LINEAR}, int direction, Stream stream", f"{BOTH}, direction"),
    work("MemcpyPeer", PEERS, BETWEEN_PEERS),
    work("MemcpyPeerAsync", f"{PEERS}, Stream stream", BETWEEN_PEERS),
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
        gpu("hipModuleLaunchKernel") + gpu("cuLaunchKernel", ON_STREAM),
        f"{OF_MODULE}, unsigned shared, Stream stream, void** arguments, void** extra",
        BY_HANDLE,
    ),
    _launch(
        gpu("hipModuleLaunchCooperativeKernel") + gpu("cuLaunchCooperativeKernel", ON_STREAM),
        f"{OF_MODULE}, unsigned shared, Stream stream, void** arguments",
        "module_kernel(kernel, arguments, nullptr, stream)",
    ),
    _launch((*gpu("hipExtModuleLaunchKernel"), EXT), f"{WITH_EVENTS}, unsigned flags", BY_HANDLE),
    _launch((*gpu("hipHccModuleLaunchKernel"), HCC), WITH_EVENTS, BY_HANDLE),
    _launch(
        gpu("hipDrvLaunchKernelEx") + gpu("cuLaunchKernelEx", ON_STREAM),
        "ModuleLaunchConfig* config, Word kernel, void** arguments, void** extra",
        "module_kernel(kernel, arguments, extra, config ? config->stream : NULL_STREAM)",
    ),
    _launch(
        gpu("GraphLaunch cuGraphLaunch", ON_STREAM),
        "Word graph, Stream stream",
        "graph(graph, stream)",
    ),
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
DEVICE_WAITS = "DeviceSynchronize hipCtxSynchronize cudaThreadSynchronize cuCtxSynchronize"
ORDERING = (
    Row(gpu("StreamCreate"), "Stream* out", after=NO_FLAGS),
    Row(
        gpu("StreamCreateWithFlags cuStreamCreate"), "Stream* out, unsigned flags", after=WITH_FLAGS
    ),
    Row(
        gpu("StreamCreateWithPriority cuStreamCreateWithPriority"),
        "Stream* out, unsigned flags, int priority",
        after=WITH_FLAGS,
    ),
    Row(gpu("hipExtStreamCreateWithCUMask"), "Stream* out, unsigned n, Word mask", after=NO_FLAGS),
    Row(
        gpu("StreamDestroy cuStreamDestroy cuStreamDestroy_v2"),
        "Stream stream",
        'record_order(call, "destroy_stream", stream);',
    ),
    Row(gpu("EventCreate"), "Event* out", after="record_event(call, *out, 0);"),
    Row(
        gpu("EventCreateWithFlags cuEventCreate"),
        "Event* out, unsigned flags",
        after="record_event(call, *out, flags);",
    ),
    Row(
        gpu("EventDestroy cuEventDestroy cuEventDestroy_v2"),
        "Event event",
        'record_order(call, "destroy_event", 0, event);',
    ),
    _order(gpu("EventRecord cuEventRecord", ON_STREAM), "Event event, Stream stream", "record"),
    Row(
        gpu("EventRecordWithFlags cuEventRecordWithFlags", ON_STREAM),
        "Event event, Stream stream, unsigned flags",
        after='record_order(call, flags ? "external" : "record", stream, event);',
    ),
    Row(
        gpu("StreamWaitEvent cuStreamWaitEvent", ON_STREAM),
        "Stream stream, Event event, unsigned flags",
        after='record_order(call, flags ? "external" : "wait_event", stream, event);',
    ),
    _order(gpu("StreamSynchronize cuStreamSynchronize", ON_STREAM), "Stream stream", "sync_stream"),
    _query(gpu("StreamQuery cuStreamQuery", ON_STREAM), "Stream", "call.stream(stream)", "finish"),
    _order(gpu("EventSynchronize cuEventSynchronize"), "Event event", "sync_event"),
    _query(gpu("EventQuery cuEventQuery"), "Event", "event", "finish_event"),
    _order(gpu(DEVICE_WAITS), "", "sync_device"),
    # It succeeds only once both events are done.
    Row(
        gpu("EventElapsedTime cudaEventElapsedTime_v2 cuEventElapsedTime cuEventElapsedTime_v2"),
        "Word out, Event start, Event stop",
        after='record_order(call, "query_event", 0, start); '
        'record_order(call, "query_event", 0, stop);',
    ),
    Row(
        gpu("LaunchHostFunc cuLaunchHostFunc", ON_STREAM),
        "Stream stream, Word code, Word data",
        "HostFunction(call, stream, code, data, false);",
    ),
    Row(
        gpu("StreamAddCallback cuStreamAddCallback", ON_STREAM),
        "Stream stream, Word code, Word data, unsigned flags",
        "HostFunction(call, stream, code, data, true);",
    ),
)

BEGUN = "capture_begun(call, stream, !status);"
GRAPHS = (
    Row(
        gpu("StreamBeginCapture cuStreamBeginCapture_v2", ON_STREAM),
        "Stream stream, int mode",
        "capture_begins();",
        always=BEGUN,
    ),
    Row(
        gpu("StreamBeginCaptureToGraph cuStreamBeginCaptureToGraph", ON_STREAM),
        "Stream stream, Word graph, Word nodes, Word edges, size_t count, int mode",
        "capture_begins();",
        "not_modelled(call);",
        BEGUN,
    ),
    Row(
        gpu("StreamEndCapture cuStreamEndCapture", ON_STREAM),
        "Stream stream, Word* out",
        always="capture_ended(call, stream, out, status);",
    ),
    # Since CUDA 12, cudaGraphInstantiate has three parameters; five serve both.
    instantiate(
        "GraphInstantiate cuGraphInstantiate cuGraphInstantiate_v2",
        "Word* out, Word graph, Word failed, Word log, size_t size",
    ),
    instantiate(
        "GraphInstantiateWithFlags GraphInstantiateWithParams cudaGraphInstantiateWithParams_ptsz "
        "cuGraphInstantiateWithFlags cuGraphInstantiateWithParams "
        "cuGraphInstantiateWithParams_ptsz",
        "Word* out, Word graph, Word options",
    ),
    instantiate(
        "GraphExecUpdate cuGraphExecUpdate",
        "Word exec, Word graph, Word failed, Word outcome",
        "exec",
    ),
    Row(
        gpu("GraphDestroy cuGraphDestroy"),
        "Word graph",
        after='call.record("graph", "destroy", 0, graph);',
    ),
    Row(
        gpu("GraphExecDestroy cuGraphExecDestroy"),
        "Word exec",
        after='call.record("graph", "destroy", exec, 0);',
    ),
)

ROWS = (*MEMORY, *TRANSFERS, *LAUNCHES, *KERNELS, *ORDERING, *GRAPHS)

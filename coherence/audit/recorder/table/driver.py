"""The calls of CUDA's driver whose parameters are their own. The others are in `runtime.py`."""

from coherence.audit.recorder.table.rows import Row, gpu
from coherence.audit.recorder.table.runtime import (
    BETWEEN_PEERS,
    BOTH,
    LINEAR,
    ON_DEFAULT,
    ON_STREAM,
    WITH_FLAGS,
    instantiate,
    transfer,
    work,
)

# The names that may launch, copy or wait. Without a row, a call of such a function is a gap.
WORK = (
    "Launch|Memcpy|Memset|Synchronize|Wait|Query|Record|WriteValue|BatchMemOp|Async(_|$)"
    "|BeginCapture|GraphAdd[^E]|SetParams"
)
SECOND_CONTEXT = "several contexts on one GPU"  # it is counted like a call that is not modelled


def _entry_point(names: str, parameters: str, per_thread: str = "") -> Row:
    """The caller keeps the address, so it gets the wrapper even inside another wrapped call."""
    after = "wrap_entry_point(call, name, out);"
    parameters = f"char* name, void** out, {parameters}"
    return Row(gpu(names, per_thread), parameters, after=after, family="REGISTRATION")


ROWS = (
    _entry_point("cuGetProcAddress", "int version, Word flags"),
    _entry_point("cuGetProcAddress_v2", "int version, Word flags, Word outcome"),
    _entry_point("cudaGetDriverEntryPoint", "Word flags, Word outcome", ON_STREAM),
    _entry_point(
        "cudaGetDriverEntryPointByVersion", "unsigned version, Word flags, Word outcome", ON_STREAM
    ),
    *transfer("cuMemcpy", LINEAR, f"{BOTH}, BY_ADDRESS"),
    *transfer(
        "cuMemcpyPeer",
        "Word dst, Word dst_context, Word src, Word src_context, size_t size",
        BETWEEN_PEERS,
    ),
    *transfer("cuMemcpy2D_v2", "DriverCopy2D* copy", "*copy"),
    work("cuMemcpy2DUnaligned_v2", "DriverCopy2D* copy", "*copy", ON_DEFAULT),
    *transfer("cuMemcpy3D_v2", "DriverCopy3D* copy", "*copy"),
    *transfer(
        "cuMemcpyHtoA_v2",
        "Word array, size_t offset, Word src, size_t size",
        "{}, Block{src, size}, HOST_TO_DEVICE",
    ),
    *transfer(
        "cuMemcpyAtoH_v2",
        "Word dst, Word array, size_t offset, size_t size",
        "Block{dst, size}, {}, DEVICE_TO_HOST",
    ),
    Row(
        gpu("cuGreenCtxStreamCreate"),
        "Stream* out, Word context, unsigned flags, int priority",
        after=WITH_FLAGS,
    ),
    instantiate("cuGraphExecUpdate_v2", "Word exec, Word graph, Word outcome", "exec"),
    Row(gpu("cuCtxSynchronize_v2"), "Word context", after="record_context_wait(call, context);"),
    Row(
        gpu("cuCtxDestroy cuCtxDestroy_v2"),
        "Word context",
        "before_context_is_destroyed(call, context);",
    ),
    Row(
        gpu("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2"),
        "int device",
        "record_reset(call, device);",
    ),
    Row(
        gpu("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2"),
        "int device",
        after="after_primary_release(device);",
    ),
    # Every kernel is taken to reach every variable, but none of the user's reaches a library's.
    Row(
        gpu("cuModuleGetGlobal_v2 cuLibraryGetGlobal"),
        "Word* out, size_t* size, Word module, char* name",
        "size_t unwanted; if (out && !size) size = &unwanted;",
        "if (out && !call.by_cuda_library()) record_variable(call, *out, *size);",
    ),
    Row(gpu("cuModuleUnload cuLibraryUnload"), "Word module", after="after_module_unload();"),
)

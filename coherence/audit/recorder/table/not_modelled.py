"""Calls that move data or order work in a way that the analysis does not follow.

They are counted. A pair with such a GPU call between its two calls is at most a possible race."""

from coherence.audit.recorder.table.rows import ANY, Name, Row, gpu, library, mpi

ON_A_STREAM = """
    StreamAttachMemAsync MemPrefetchAsync MemPrefetchAsync_v2 MemcpyBatchAsync Memcpy3DBatchAsync
    Memcpy3DPeerAsync SignalExternalSemaphoresAsync WaitExternalSemaphoresAsync
    cudaMemPrefetchBatchAsync cudaMemDiscardBatchAsync cudaMemDiscardAndPrefetchBatchAsync
    cuStreamSynchronize cuStreamQuery cuStreamWaitEvent cuEventRecord cuLaunchKernel
    cuLaunchKernelEx cuGraphLaunch cuMemcpyAsync cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2
    cuMemcpyDtoDAsync_v2 cuMemsetD8Async cuMemsetD32Async cuStreamWaitValue32_v2
    cuStreamWaitValue64_v2 cuStreamWriteValue32_v2 cuStreamWriteValue64_v2 cuStreamBatchMemOp_v2
"""
BLOCKING = """
    Memcpy3DPeer Memcpy2DArrayToArray cudaMemcpyArrayToArray cuMemcpy cuMemcpyHtoD_v2
    cuMemcpyDtoH_v2 cuMemcpyDtoD_v2 cuMemsetD8_v2 cuMemsetD32_v2
"""
OTHER = """
    hipStreamWaitValue32 hipStreamWaitValue64 hipStreamWriteValue32 hipStreamWriteValue64
    hipStreamBatchMemOp hipLaunchByPtr hipExtLaunchMultiKernelMultiDevice
    LaunchCooperativeKernelMultiDevice hipModuleLaunchCooperativeKernelMultiDevice
    hipMemcpyAtoA hipMemcpyAtoD hipMemcpyAtoH hipMemcpyAtoHAsync hipMemcpyDtoA hipMemcpyHtoA
    hipMemcpyHtoAAsync hipMemcpyParam2D hipMemcpyParam2DAsync hipDrvMemcpy2DUnaligned
    hipDrvMemcpy3D hipDrvMemcpy3DAsync hipMemMapArrayAsync hipMemMap hipMemUnmap
    hipMemsetD2D8 hipMemsetD2D8Async hipMemsetD2D16 hipMemsetD2D16Async hipMemsetD2D32
    hipMemsetD2D32Async FreeArray FreeMipmappedArray hipArrayDestroy hipMipmappedArrayDestroy
    GraphicsMapResources GraphicsUnmapResources IpcOpenEventHandle hipCtxSetCurrent
    hipCtxPushCurrent hipCtxPopCurrent hipDevicePrimaryCtxReset cuEventSynchronize cuEventQuery
    cuMemMap cuMemUnmap IpcOpenMemHandle MemPoolImportPointer hipCtxCreate hipCtxDestroy
"""
# After one of these, a graph may differ from its capture, or wait for work outside it.
GRAPH_EDITS = """
    GraphAddNode GraphAddKernelNode GraphAddMemcpyNode GraphAddMemcpyNode1D GraphAddMemsetNode
    GraphAddMemcpyNodeFromSymbol GraphAddMemcpyNodeToSymbol GraphAddHostNode GraphAddChildGraphNode
    GraphAddEventRecordNode GraphAddEventWaitNode GraphAddMemAllocNode GraphAddMemFreeNode
    GraphAddDependencies GraphRemoveDependencies GraphDestroyNode GraphNodeSetEnabled
    GraphNodeSetParams GraphKernelNodeSetParams GraphMemcpyNodeSetParams GraphMemcpyNodeSetParams1D
    GraphMemcpyNodeSetParamsFromSymbol GraphMemcpyNodeSetParamsToSymbol GraphMemsetNodeSetParams
    GraphHostNodeSetParams GraphEventRecordNodeSetEvent GraphEventWaitNodeSetEvent
    GraphExecNodeSetParams GraphExecKernelNodeSetParams GraphExecMemcpyNodeSetParams
    GraphExecMemcpyNodeSetParams1D GraphExecMemcpyNodeSetParamsFromSymbol
    GraphExecMemcpyNodeSetParamsToSymbol GraphExecMemsetNodeSetParams GraphExecHostNodeSetParams
    GraphExecChildGraphNodeSetParams GraphExecEventRecordNodeSetEvent
    GraphExecEventWaitNodeSetEvent StreamUpdateCaptureDependencies
    cudaStreamUpdateCaptureDependencies_ptsz hipDrvGraphAddMemFreeNode hipDrvGraphAddMemcpyNode
    hipDrvGraphAddMemsetNode hipDrvGraphExecMemcpyNodeSetParams hipDrvGraphExecMemsetNodeSetParams
    hipDrvGraphMemcpyNodeSetParams GraphAddExternalSemaphoresSignalNode
    GraphAddExternalSemaphoresWaitNode cudaGraphAddNode_v2 cudaGraphAddDependencies_v2
    cudaGraphRemoveDependencies_v2 cudaStreamUpdateCaptureDependencies_v2
    cudaStreamUpdateCaptureDependencies_v2_ptsz
"""
MPI = "Psend_init Precv_init"
GGL = "_ZN8hip_impl22hipLaunchKernelGGLImplEmRK4dim3S2_jP12ihipStream_tPPv"
COUNTED = "call.may_write(); not_modelled(call);"
GPU_CALLS = (
    *gpu(ON_A_STREAM, "_ptsz"),
    *gpu(BLOCKING, "_ptds"),
    *gpu(OTHER),
    *gpu(GRAPH_EDITS),
    Name(GGL, "hipLaunchKernelGGL", "HIP"),
)
# A module that calls one of these can use the GPU without going through the recorder.
UNTRACED_ENTRY_POINTS = (
    *gpu("hipGetProcAddress GetDriverEntryPoint cudaGetDriverEntryPointByVersion", "_ptsz"),
    *gpu("cuGetProcAddress cuGetProcAddress_v2"),
    Name("hsa_init", "hsa_init", "HIP"),
)
ROWS = (
    Row(GPU_CALLS, ANY, after=COUNTED),
    Row(library("ncclAllToAllv"), ANY, after=COUNTED, family="LIBRARY"),
    Row(mpi(MPI), ANY, COUNTED, family="MPI"),
    Row(UNTRACED_ENTRY_POINTS, ANY, "record_untraced(call);"),
    Row(gpu("cuInit"), ANY),  # untraced only for a module that finds it by dlsym
)

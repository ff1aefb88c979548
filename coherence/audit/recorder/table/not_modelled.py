"""Calls that move data or order work in a way that the analysis does not follow.

They are counted. A pair with such a GPU call between its two calls is at most a possible race."""

from coherence.audit.recorder.table.rows import ANY, Name, Row, gpu, library, mpi

ON_A_STREAM = """
    StreamAttachMemAsync MemPrefetchAsync MemPrefetchAsync_v2 MemcpyBatchAsync Memcpy3DBatchAsync
    Memcpy3DPeerAsync SignalExternalSemaphoresAsync WaitExternalSemaphoresAsync
    cudaMemPrefetchBatchAsync cudaMemDiscardBatchAsync cudaMemDiscardAndPrefetchBatchAsync
    cuStreamAttachMemAsync cuMemPrefetchAsync cuMemPrefetchAsync_v2 cuMemPrefetchBatchAsync
    cuMemDiscardBatchAsync cuMemDiscardAndPrefetchBatchAsync cuMemcpyBatchAsync
    cuMemcpyBatchAsync_v2 cuMemcpy3DBatchAsync cuMemcpy3DBatchAsync_v2 cuMemcpy3DPeerAsync
    cuMemBatchDecompressAsync cuMemMapArrayAsync cuSignalExternalSemaphoresAsync
    cuWaitExternalSemaphoresAsync cuStreamWaitValue32 cuStreamWaitValue64 cuStreamWriteValue32
    cuStreamWriteValue64 cuStreamBatchMemOp cuStreamWaitValue32_v2 cuStreamWaitValue64_v2
    cuStreamWriteValue32_v2 cuStreamWriteValue64_v2 cuStreamBatchMemOp_v2 cuGraphicsMapResources
    cuGraphicsUnmapResources cuStreamUpdateCaptureDependencies cuStreamUpdateCaptureDependencies_v2
"""
BLOCKING = """
    Memcpy3DPeer Memcpy2DArrayToArray cudaMemcpyArrayToArray cuMemcpy3DPeer cuMemcpyAtoA_v2
    cuMemcpyAtoD_v2 cuMemcpyDtoA_v2
"""
OTHER = """
    hipStreamWaitValue32 hipStreamWaitValue64 hipStreamWriteValue32 hipStreamWriteValue64
    hipStreamBatchMemOp hipLaunchByPtr hipExtLaunchMultiKernelMultiDevice
    LaunchCooperativeKernelMultiDevice hipModuleLaunchCooperativeKernelMultiDevice
    hipMemcpyAtoA hipMemcpyAtoD hipMemcpyAtoH hipMemcpyAtoHAsync hipMemcpyDtoA hipMemcpyHtoA
    hipMemcpyHtoAAsync hipMemcpyParam2D hipMemcpyParam2DAsync hipDrvMemcpy2DUnaligned
    hipDrvMemcpy3D hipDrvMemcpy3DAsync hipMemMapArrayAsync hipMemsetD2D16 hipMemsetD2D16Async
    hipMemsetD2D32 hipMemsetD2D32Async
    FreeArray FreeMipmappedArray hipArrayDestroy hipMipmappedArrayDestroy GraphicsMapResources
    GraphicsUnmapResources IpcOpenEventHandle hipCtxSetCurrent hipCtxPushCurrent hipCtxPopCurrent
    hipDevicePrimaryCtxReset IpcOpenMemHandle MemPoolImportPointer hipCtxCreate hipCtxDestroy
    cuLaunch cuLaunchGrid cuLaunchGridAsync cuLaunchCooperativeKernelMultiDevice cuArrayDestroy
    cuMipmappedArrayDestroy cuIpcOpenEventHandle cuIpcOpenMemHandle cuIpcOpenMemHandle_v2
    cuMemPoolImportPointer cuCtxRecordEvent cuCtxWaitEvent cuGreenCtxRecordEvent cuGreenCtxWaitEvent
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
    cuGraphAddNode cuGraphAddNode_v2 cuGraphAddKernelNode cuGraphAddKernelNode_v2
    cuGraphAddMemcpyNode cuGraphAddMemsetNode cuGraphAddHostNode cuGraphAddChildGraphNode
    cuGraphAddEventRecordNode cuGraphAddEventWaitNode cuGraphAddMemAllocNode cuGraphAddMemFreeNode
    cuGraphAddBatchMemOpNode cuGraphAddExternalSemaphoresSignalNode
    cuGraphAddExternalSemaphoresWaitNode cuGraphAddDependencies cuGraphAddDependencies_v2
    cuGraphRemoveDependencies cuGraphRemoveDependencies_v2 cuGraphDestroyNode cuGraphNodeSetEnabled
    cuGraphNodeSetParams cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v2
    cuGraphMemcpyNodeSetParams cuGraphMemsetNodeSetParams cuGraphHostNodeSetParams
    cuGraphBatchMemOpNodeSetParams cuGraphEventRecordNodeSetEvent cuGraphEventWaitNodeSetEvent
    cuGraphExternalSemaphoresSignalNodeSetParams cuGraphExternalSemaphoresWaitNodeSetParams
    cuGraphExecNodeSetParams cuGraphExecKernelNodeSetParams cuGraphExecKernelNodeSetParams_v2
    cuGraphExecMemcpyNodeSetParams cuGraphExecMemsetNodeSetParams cuGraphExecHostNodeSetParams
    cuGraphExecChildGraphNodeSetParams cuGraphExecBatchMemOpNodeSetParams
    cuGraphExecEventRecordNodeSetEvent cuGraphExecEventWaitNodeSetEvent
    cuGraphExecExternalSemaphoresSignalNodeSetParams cuGraphExecExternalSemaphoresWaitNodeSetParams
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
    *gpu("hipGetProcAddress hipGetDriverEntryPoint", "_ptsz"),
    Name("hsa_init", "hsa_init", "HIP"),
    *library("clCreateCommandQueue clCreateCommandQueueWithProperties"),
    *library("zeCommandListCreate zeCommandListCreateImmediate"),
)
ROWS = (
    Row(GPU_CALLS, ANY, after=COUNTED),
    Row(library("ncclAllToAllv"), ANY, after=COUNTED, family="LIBRARY"),
    Row(mpi(MPI), ANY, COUNTED, family="MPI"),
    Row(UNTRACED_ENTRY_POINTS, ANY, "record_untraced(caller, function.shown);"),
)

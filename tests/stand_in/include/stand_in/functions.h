// The runtime's exported functions. A test holds these declarations against AMD's own.
#pragma once
#include "types.h"

namespace stand_in::api {
extern "C" {

Error STAND_IN(GetDeviceCount)(int* count);
Error STAND_IN(GetDevice)(int* device);
Error STAND_IN(SetDevice)(int device);
Error STAND_IN(DeviceSynchronize)();
Error STAND_IN(DeviceCanAccessPeer)(int* can, int device, int peer);
Error STAND_IN(DeviceEnablePeerAccess)(int peer, unsigned flags);
Error STAND_IN(DeviceGetAttribute)(int* value, DeviceAttribute attribute, int device);
Error STAND_IN(DeviceGetPCIBusId)(char* id, int size, int device);
Error STAND_IN(RuntimeGetVersion)(int* version);
Error STAND_IN(GetLastError)();
Error STAND_IN(PeekAtLastError)();
const char* STAND_IN(GetErrorString)(Error error);
const char* STAND_IN(GetErrorName)(Error error);

Error STAND_IN(Malloc)(void** out, size_t size);
Error STAND_IN(MallocManaged)(void** out, size_t size, unsigned flags = 1);
Error STAND_IN(MallocAsync)(void** out, size_t size, Stream stream);
Error STAND_IN(MallocPitch)(void** out, size_t* pitch, size_t width, size_t height);
Error STAND_IN(MallocHost)(void** out, size_t size);
Error STAND_IN(HostAlloc)(void** out, size_t size, unsigned flags);
Error STAND_IN(HostRegister)(void* start, size_t size, unsigned flags);
Error STAND_IN(HostUnregister)(void* start);
Error STAND_IN(HostGetDevicePointer)(void** out, void* host, unsigned flags);
Error STAND_IN(Free)(void* start);
Error STAND_IN(FreeAsync)(void* start, Stream stream);
Error STAND_IN(FreeHost)(void* start);
Error STAND_IN(PointerGetAttributes)(PointerAttributes* out, const void* address);
Error STAND_IN(DeviceGetDefaultMemPool)(Pool* out, int device);
Error STAND_IN(MemPoolSetAttribute)(Pool pool, STAND_IN(MemPoolAttr) attribute, void* value);

Error STAND_IN(GetSymbolAddress)(void** out, const void* symbol);
Error STAND_IN(GetSymbolSize)(size_t* size, const void* symbol);
Error STAND_IN(MemcpyToSymbol)(const void* symbol, const void* src, size_t size, size_t offset = 0,
                               Direction = STAND_IN(MemcpyHostToDevice));
Error STAND_IN(MemcpyToSymbolAsync)(const void* symbol, const void* src, size_t size, size_t offset,
                                    Direction, Stream stream = nullptr);
Error STAND_IN(MemcpyFromSymbol)(void* dst, const void* symbol, size_t size, size_t offset = 0,
                                 Direction = STAND_IN(MemcpyDeviceToHost));
Error STAND_IN(MemcpyFromSymbolAsync)(void* dst, const void* symbol, size_t size, size_t offset,
                                      Direction, Stream stream = nullptr);

Error STAND_IN(IpcGetMemHandle)(STAND_IN(IpcMemHandle_t)* out, void* start);
Error STAND_IN(IpcOpenMemHandle)(void** out, STAND_IN(IpcMemHandle_t) handle, unsigned flags);
Error STAND_IN(IpcCloseMemHandle)(void* start);
Error STAND_IN(IpcGetEventHandle)(STAND_IN(IpcEventHandle_t)* out, Event event);
Error STAND_IN(IpcOpenEventHandle)(Event* out, STAND_IN(IpcEventHandle_t) handle);

Error STAND_IN(Memset)(void* dst, int value, size_t size);
Error STAND_IN(MemsetAsync)(void* dst, int value, size_t size, Stream stream = nullptr);
Error STAND_IN(Memset2D)(void* dst, size_t pitch, int value, size_t width, size_t height);
Error STAND_IN(Memset2DAsync)(void* dst, size_t pitch, int value, size_t width, size_t height,
                              Stream stream = nullptr);
Error STAND_IN(Memcpy)(void* dst, const void* src, size_t size, Direction);
Error STAND_IN(MemcpyAsync)(void* dst, const void* src, size_t size, Direction,
                            Stream stream = nullptr);
Error STAND_IN(Memcpy2D)(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                         size_t width, size_t height, Direction);
Error STAND_IN(Memcpy2DAsync)(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                              size_t width, size_t height, Direction, Stream stream = nullptr);
Error STAND_IN(MemcpyPeer)(void* dst, int dst_device, const void* src, int src_device,
                           size_t size);
Error STAND_IN(MemcpyPeerAsync)(void* dst, int dst_device, const void* src, int src_device,
                                size_t size, Stream stream = nullptr);

Error STAND_IN(StreamCreate)(Stream* out);
Error STAND_IN(StreamCreateWithFlags)(Stream* out, unsigned flags);
Error STAND_IN(StreamCreateWithPriority)(Stream* out, unsigned flags, int priority);
Error STAND_IN(StreamGetFlags)(Stream stream, unsigned* flags);
Error STAND_IN(StreamDestroy)(Stream stream);
Error STAND_IN(StreamSynchronize)(Stream stream);
Error STAND_IN(StreamQuery)(Stream stream);
Error STAND_IN(StreamAddCallback)(Stream stream, STAND_IN(StreamCallback_t) callback, void* data,
                                  unsigned flags);
Error STAND_IN(LaunchHostFunc)(Stream stream, STAND_IN(HostFn_t) function, void* data);

Error STAND_IN(EventCreate)(Event* out);
Error STAND_IN(EventCreateWithFlags)(Event* out, unsigned flags);
Error STAND_IN(EventDestroy)(Event event);
Error STAND_IN(EventRecord)(Event event, Stream stream = nullptr);
Error STAND_IN(EventSynchronize)(Event event);
Error STAND_IN(EventQuery)(Event event);
Error STAND_IN(StreamWaitEvent)(Stream stream, Event event, unsigned flags = 0);

Error STAND_IN(StreamBeginCapture)(Stream stream, CaptureMode mode);
Error STAND_IN(StreamEndCapture)(Stream stream, Graph* out);
Error STAND_IN(StreamIsCapturing)(Stream stream, CaptureStatus* status);
Error STAND_IN(ThreadExchangeStreamCaptureMode)(CaptureMode* mode);
Error STAND_IN(GraphInstantiateWithFlags)(GraphExec* out, Graph graph, unsigned long long flags);
Error STAND_IN(GraphLaunch)(GraphExec graph, Stream stream);
Error STAND_IN(GraphDestroy)(Graph graph);
Error STAND_IN(GraphExecDestroy)(GraphExec graph);

Error STAND_IN(LaunchKernel)(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared = 0, Stream stream = nullptr);

#ifdef STAND_IN_CUDA
Error cudaGraphInstantiate(GraphExec* out, Graph graph, unsigned long long flags = 0);
Error cudaFuncGetName(const char** name, const void* function);
Error cudaFuncGetParamInfo(const void* function, size_t index, size_t* offset, size_t* size);
#else
Error hipHostMalloc(void** out, size_t size, unsigned flags = 0);
Error hipHostFree(void* start);
Error hipExtMallocWithFlags(void** out, size_t size, unsigned flags);
Error hipMemsetD32(void* dst, int value, size_t count);
Error hipMemsetD32Async(void* dst, int value, size_t count, Stream stream = nullptr);
Error hipMemcpyWithStream(void* dst, const void* src, size_t size, Direction, Stream stream);
Error hipStreamWriteValue32(Stream stream, void* dst, uint32_t value, unsigned flags);
Error hipGraphInstantiate(GraphExec* out, Graph graph, hipGraphNode_t* failed, char* log,
                          size_t log_size);
Error hipModuleLaunchKernel(hipFunction_t kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                            unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                            Stream stream, void** arguments, void** extra);
const char* hipKernelNameRef(hipFunction_t kernel);
const char* hipKernelNameRefByPtr(const void* function, Stream stream);
#endif

}  // extern "C"
}  // namespace stand_in::api

using namespace stand_in::api;

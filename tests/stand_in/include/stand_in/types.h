// The types and constants of HIP or, with STAND_IN_CUDA, of CUDA. STAND_IN(Free) is hipFree or
// cudaFree.
#pragma once
#include <cstddef>
#include <cstdint>

#ifdef STAND_IN_CUDA
#define STAND_IN(name) cuda##name
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = struct CUgraphExec_st*;
using cudaMemPool_t = struct CUmemPoolHandle_st*;
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
enum cudaDeviceAttr { cudaDevAttrMaxThreadsPerBlock = 1, cudaDevAttrPageableMemoryAccess = 88 };
#else
#define STAND_IN(name) hip##name
using hipStream_t = struct ihipStream_t*;
using hipEvent_t = struct ihipEvent_t*;
using hipGraph_t = struct ihipGraph*;
using hipGraphExec_t = struct hipGraphExec*;
using hipGraphNode_t = struct hipGraphNode*;
using hipFunction_t = struct ihipModuleSymbol_t*;
using hipMemPool_t = struct ihipMemPoolHandle_t*;
#define HIP_VERSION_MAJOR 7
#define HIP_SYMBOL(name) name
#define hipStreamLegacy ((hipStream_t)1)
#define hipStreamPerThread ((hipStream_t)2)
#define HIP_LAUNCH_PARAM_BUFFER_POINTER ((void*)1)
#define HIP_LAUNCH_PARAM_BUFFER_SIZE ((void*)2)
#define HIP_LAUNCH_PARAM_END ((void*)3)
enum hipDeviceAttribute_t {
  hipDeviceAttributeMaxThreadsPerBlock = 56,
  hipDeviceAttributePageableMemoryAccess = 65,
  hipDeviceAttributeIsLargeBar = 10011,
};
enum : unsigned {
  hipEventDisableSystemFence = 0x20000000,
  hipEventReleaseToDevice = 0x40000000,
  hipEventReleaseToSystem = 0x80000000,
  hipHostMallocDefault = 0,
  hipHostMallocPortable = 1,
  hipHostMallocMapped = 2,
  hipHostMallocCoherent = 0x40000000,
  hipHostMallocNonCoherent = 0x80000000,
  hipDeviceMallocDefault = 0,
  hipDeviceMallocFinegrained = 1,
  hipDeviceMallocUncached = 3,
};
#endif

enum STAND_IN(Error_t) {
  STAND_IN(Success) = 0,
  STAND_IN(ErrorInvalidValue) = 1,
  STAND_IN(ErrorMemoryAllocation) = 2,
  STAND_IN(ErrorInvalidConfiguration) = 9,
  STAND_IN(ErrorInvalidPitchValue) = 12,
  STAND_IN(ErrorInvalidSymbol) = 13,
  STAND_IN(ErrorInvalidDeviceFunction) = 98,
  STAND_IN(ErrorNoDevice) = 100,
  STAND_IN(ErrorInvalidDevice) = 101,
  STAND_IN(ErrorInvalidResourceHandle) = 400,
  STAND_IN(ErrorIllegalState) = 401,
#ifndef STAND_IN_CUDA
  hipErrorNotFound = 500,
#endif
  STAND_IN(ErrorNotReady) = 600,
  STAND_IN(ErrorPeerAccessAlreadyEnabled) = 704,
  STAND_IN(ErrorHostMemoryAlreadyRegistered) = 712,
  STAND_IN(ErrorHostMemoryNotRegistered) = 713,
  STAND_IN(ErrorStreamCaptureUnsupported) = 900,
  STAND_IN(ErrorStreamCaptureInvalidated) = 901,
  STAND_IN(ErrorStreamCaptureUnmatched) = 903,
  STAND_IN(ErrorStreamCaptureUnjoined) = 904,
  STAND_IN(ErrorStreamCaptureImplicit) = 906,
  STAND_IN(ErrorCapturedEvent) = 907,
};

enum STAND_IN(MemcpyKind) {
  STAND_IN(MemcpyHostToHost) = 0,
  STAND_IN(MemcpyHostToDevice) = 1,
  STAND_IN(MemcpyDeviceToHost) = 2,
  STAND_IN(MemcpyDeviceToDevice) = 3,
  STAND_IN(MemcpyDefault) = 4,
};

enum STAND_IN(StreamCaptureMode) {
  STAND_IN(StreamCaptureModeGlobal) = 0,
  STAND_IN(StreamCaptureModeThreadLocal) = 1,
  STAND_IN(StreamCaptureModeRelaxed) = 2,
};

enum STAND_IN(StreamCaptureStatus) {
  STAND_IN(StreamCaptureStatusNone) = 0,
  STAND_IN(StreamCaptureStatusActive) = 1,
  STAND_IN(StreamCaptureStatusInvalidated) = 2,
};

enum : unsigned {
  STAND_IN(StreamDefault) = 0,
  STAND_IN(StreamNonBlocking) = 1,
  STAND_IN(EventDefault) = 0,
  STAND_IN(EventBlockingSync) = 1,
  STAND_IN(EventDisableTiming) = 2,
  STAND_IN(EventInterprocess) = 4,
  STAND_IN(HostAllocDefault) = 0,
  STAND_IN(HostAllocPortable) = 1,
  STAND_IN(HostAllocMapped) = 2,
  STAND_IN(HostRegisterDefault) = 0,
  STAND_IN(HostRegisterPortable) = 1,
  STAND_IN(HostRegisterMapped) = 2,
  STAND_IN(MemAttachGlobal) = 1,
  STAND_IN(IpcMemLazyEnablePeerAccess) = 1,
};

enum STAND_IN(MemPoolAttr) { STAND_IN(MemPoolAttrReleaseThreshold) = 4 };

enum STAND_IN(MemoryType) {
  STAND_IN(MemoryTypeUnregistered) = 0,
  STAND_IN(MemoryTypeHost) = 1,
  STAND_IN(MemoryTypeDevice) = 2,
  STAND_IN(MemoryTypeManaged) = 3,
};

#ifdef STAND_IN_CUDA
struct cudaPointerAttributes {
  cudaMemoryType type;
  int device;
  void *devicePointer, *hostPointer;
  long reserved[8];
};
#else
struct hipPointerAttribute_t {
  hipMemoryType type;
  int device;
  void *devicePointer, *hostPointer;
  int isManaged;
  unsigned allocationFlags;
};
#endif

struct STAND_IN(IpcMemHandle_t) {
  char reserved[64];
};
struct STAND_IN(IpcEventHandle_t) {
  char reserved[64];
};

using STAND_IN(StreamCallback_t) = void (*)(STAND_IN(Stream_t), STAND_IN(Error_t), void*);
using STAND_IN(HostFn_t) = void (*)(void*);

struct dim3 {
  uint32_t x, y, z;
  constexpr dim3(uint32_t x = 1, uint32_t y = 1, uint32_t z = 1) : x(x), y(y), z(z) {}
};

// Short names, for the declarations.
namespace stand_in {
using Error = STAND_IN(Error_t);
using Stream = STAND_IN(Stream_t);
using Event = STAND_IN(Event_t);
using Graph = STAND_IN(Graph_t);
using GraphExec = STAND_IN(GraphExec_t);
using Direction = STAND_IN(MemcpyKind);
using CaptureMode = STAND_IN(StreamCaptureMode);
using CaptureStatus = STAND_IN(StreamCaptureStatus);
using Pool = STAND_IN(MemPool_t);
#ifdef STAND_IN_CUDA
using DeviceAttribute = cudaDeviceAttr;
using PointerAttributes = cudaPointerAttributes;
#else
using DeviceAttribute = hipDeviceAttribute_t;
using PointerAttributes = hipPointerAttribute_t;
#endif
}  // namespace stand_in

// A libamdhip64 with the simulator behind it. AMD's header declares each function as extern "C",
// so a definition with another signature does not compile.
#include <hip/hip_runtime_api.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "forward.h"

extern "C" {
int PyGILState_Check();
int PyGILState_Ensure();
void PyGILState_Release(int);
int PyRun_SimpleStringFlags(const char*, void*);
}

static std::atomic<decltype(&coherence_stand_in)> simulator;
// The call that this thread is in, if it may wait for the GPU and its caller holds the GIL.
static thread_local const char* waits_with_gil;

static bool may_wait(const std::string& name) {
  for (const char* part : {"Synchronize", "Memcpy", "Memset", "Free", "Destroy"})
    if (name.find(part) != name.npos) return true;
  return false;
}

int coherence_stand_in(const char* name, const int64_t* inputs, int count, void* output) {
  if (!simulator) {
    char code[100];
    snprintf(code, sizeof code, "__import__('simulator_side').attach(%p)", (void*)&simulator);
    int state = PyGILState_Ensure();
    if (PyRun_SimpleStringFlags(code, nullptr)) abort();
    PyGILState_Release(state);
  }
  waits_with_gil = PyGILState_Check() && may_wait(name) ? name : nullptr;
  return simulator.load()(name, inputs, count, output);
}

// CALL passes the named parameters on. FETCH also stores the simulator's answer in `out`.
#define CALL(name, parameters, ...) \
  hipError_t hip##name parameters { return (hipError_t)forward(nullptr, #name, ##__VA_ARGS__); }
#define FETCH(name, parameters, ...) \
  hipError_t hip##name parameters { return (hipError_t)fetch(out, #name, ##__VA_ARGS__); }

extern "C" {

CALL(GetLastError, ())
FETCH(GetDeviceCount, (int* out))
CALL(SetDevice, (int device), device)
CALL(DeviceSynchronize, ())
FETCH(DeviceCanAccessPeer, (int* out, int device, int peer), device, peer)
CALL(DeviceEnablePeerAccess, (int peer, unsigned flags), peer, flags)
CALL(DeviceDisablePeerAccess, (int peer), peer)

FETCH(Malloc, (void** out, size_t size), size)
FETCH(MallocManaged, (void** out, size_t size, unsigned flags), size, flags)
FETCH(ExtMallocWithFlags, (void** out, size_t size, unsigned flags), size, flags)
FETCH(HostMalloc, (void** out, size_t size, unsigned flags), size, flags)
FETCH(MallocAsync, (void** out, size_t size, hipStream_t stream), size, stream)
CALL(HostRegister, (void* at, size_t size, unsigned flags), at, size, flags)
FETCH(HostGetDevicePointer, (void** out, void* at, unsigned flags), at, flags)
CALL(HostUnregister, (void* at), at)
CALL(Free, (void* at), at)
CALL(HostFree, (void* at), at)
CALL(FreeAsync, (void* at, hipStream_t stream), at, stream)

CALL(Memset, (void* at, int value, size_t size), at, value, size)
CALL(MemsetAsync, (void* at, int value, size_t size, hipStream_t stream), at, value, size, stream)
CALL(Memcpy, (void* dst, const void* src, size_t size, hipMemcpyKind kind), dst, src, size, kind)
CALL(MemcpyAsync, (void* dst, const void* src, size_t size, hipMemcpyKind kind, hipStream_t stream),
     dst, src, size, kind, stream)
CALL(MemcpyPeer, (void* dst, int to, const void* src, int of, size_t size), dst, to, src, of, size)
CALL(MemcpyPeerAsync, (void* dst, int to, const void* src, int of, size_t size, hipStream_t stream),
     dst, to, src, of, size, stream)
CALL(Memset2D, (void* at, size_t pitch, int value, size_t width, size_t height),
     at, pitch, value, width, height)
CALL(Memset2DAsync, (void* at, size_t pitch, int value, size_t width, size_t height,
                     hipStream_t stream),
     at, pitch, value, width, height, stream)
CALL(Memcpy2D, (void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                size_t height, hipMemcpyKind kind),
     dst, dpitch, src, spitch, width, height, kind)
CALL(Memcpy2DAsync, (void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                     size_t height, hipMemcpyKind kind, hipStream_t stream),
     dst, dpitch, src, spitch, width, height, kind, stream)

FETCH(StreamCreateWithFlags, (hipStream_t* out, unsigned flags), flags)
CALL(StreamDestroy, (hipStream_t stream), stream)
CALL(StreamSynchronize, (hipStream_t stream), stream)
CALL(StreamQuery, (hipStream_t stream), stream)
CALL(StreamWaitEvent, (hipStream_t stream, hipEvent_t event, unsigned flags), stream, event, flags)
FETCH(EventCreateWithFlags, (hipEvent_t* out, unsigned flags), flags)
CALL(EventDestroy, (hipEvent_t event), event)
CALL(EventRecord, (hipEvent_t event, hipStream_t stream), event, stream)
CALL(EventSynchronize, (hipEvent_t event), event)
CALL(EventQuery, (hipEvent_t event), event)

CALL(StreamBeginCapture, (hipStream_t stream, hipStreamCaptureMode mode), stream, mode)
FETCH(StreamEndCapture, (hipStream_t stream, hipGraph_t* out), stream)
FETCH(GraphInstantiateWithFlags, (hipGraphExec_t* out, hipGraph_t graph, unsigned long long flags),
      graph, flags)
CALL(GraphLaunch, (hipGraphExec_t graph, hipStream_t stream), graph, stream)
CALL(GraphExecDestroy, (hipGraphExec_t graph), graph)
CALL(GraphDestroy, (hipGraph_t graph), graph)

FETCH(IpcGetMemHandle, (hipIpcMemHandle_t* out, void* at), at)
CALL(IpcCloseMemHandle, (void* at), at)
FETCH(IpcGetEventHandle, (hipIpcEventHandle_t* out, hipEvent_t event), event)
FETCH(IpcOpenEventHandle, (hipEvent_t* out, hipIpcEventHandle_t handle), &handle)

FETCH(ModuleLoadData, (hipModule_t* out, const void* image), image)
FETCH(ModuleGetFunction, (hipFunction_t* out, hipModule_t module, const char* name), module, name)
CALL(ModuleUnload, (hipModule_t module), module)

// The rest have arguments that the simulator does not look at, and so are checked here.

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z,
                                 unsigned threads, unsigned rows, unsigned layers, unsigned shared,
                                 hipStream_t stream, void** parameters, void** extra) {
  if (!x || !threads || threads > 1024 || y * z * rows * layers != 1 || shared || extra)
    return hipErrorInvalidValue;
  return (hipError_t)forward(nullptr, "ModuleLaunchKernel", function, x, stream, parameters, extra);
}

#if HIP_VERSION >= 50300000  // the real library has none before
// As in the real runtime, a host function has a thread of its own. There a caller that waits for it
// with the GIL would hang. Here the GIL changes hands on the way, so that ends the process instead.
hipError_t hipLaunchHostFunc(hipStream_t stream, hipHostFn_t function, void* data) {
  using Bound = std::pair<hipHostFn_t, void*>;
  hipHostFn_t apart = [](void* bound) {
    if (waits_with_gil) {
      fprintf(stderr, "deadlock: hip%s waits with the GIL for a host function\n", waits_with_gil);
      _Exit(70);
    }
    std::thread(((Bound*)bound)->first, ((Bound*)bound)->second).join();
  };
  // Never freed: a graph may run it again.
  return (hipError_t)forward(nullptr, "LaunchHostFunc", stream, apart, new Bound(function, data));
}
#endif

hipError_t hipIpcOpenMemHandle(void** out, hipIpcMemHandle_t handle, unsigned flags) {
  if (flags != hipIpcMemLazyEnablePeerAccess) return hipErrorInvalidValue;
  return (hipError_t)fetch(out, "IpcOpenMemHandle", &handle);
}

// A true number, so that the tests see whether it gets into results that are simulated.
hipError_t hipRuntimeGetVersion(int* out) { return *out = HIP_VERSION, hipSuccess; }

static hipError_t text(char* out, int size, const char* name, int device) {
  char room[256] = {};
  int status = forward(room, name, device);
  strncpy(out, room, size);
  return (hipError_t)status;
}

hipError_t hipDeviceGetName(char* out, int size, hipDevice_t device) {
  return text(out, size, "DeviceGetName", device);
}

hipError_t hipDeviceGetPCIBusId(char* out, int size, int device) {
  return text(out, size, "DeviceGetPCIBusId", device);
}

// From HIP 6 on, the header renames the function and its struct.
hipError_t hipGetDeviceProperties(hipDeviceProp_t* out, int) {
  *out = {};
  strcpy(out->name, "gfx803:not the architecture");
  strcpy(out->gcnArchName, "gfx90a:sramecc+:xnack-");
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* out, hipDeviceAttribute_t which, int device) {
  // ROCm 5's header has this attribute, but its runtime refuses it.
  if (which == hipDeviceAttributeIsLargeBar && HIP_VERSION_MAJOR >= 6)
    return (hipError_t)fetch(out, "Has", "IsLargeBar", device);
  if (which != hipDeviceAttributePageableMemoryAccess) return hipErrorInvalidValue;
  return (hipError_t)fetch(out, "Has", "PageableMemoryAccess", device);
}

hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t* out, int device) {
  return *out = (hipMemPool_t)(device + 1L), hipSuccess;
}

hipError_t hipMemPoolSetAttribute(hipMemPool_t pool, hipMemPoolAttr which, void* value) {
  if (which != hipMemPoolAttrReleaseThreshold) return hipErrorInvalidValue;
  return (hipError_t)forward(nullptr, "KeepPool", (long)pool - 1, *(uint64_t*)value);
}
}

// libcuda: CUDA's driver over the same machine. The runtime's functions are inside, not exported.
#include "stand_in/driver.h"

#include <sys/mman.h>

#include <string>

#include "runtime.cpp"

using namespace stand_in;

namespace {

constexpr int INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500;

struct Context {
  int device;
};

thread_local Context* current = nullptr;
Kernel* loaded_function = nullptr;  // its address is the handle of every module's function

Stream own_if_null(void* stream) { return stream ? Stream(stream) : cudaStreamPerThread; }

int name_of(const Kernel* kernel, const char** name) {
  return kernel ? cudaFuncGetName(name, kernel->function) : INVALID_HANDLE;
}

int parameter_of(const Kernel* kernel, size_t index, size_t* offset, size_t* size) {
  return kernel ? cudaFuncGetParamInfo(kernel->function, index, offset, size) : INVALID_HANDLE;
}

Kernel* as_function(void* handle) { return handle == &loaded_function ? loaded_function : nullptr; }
Kernel* as_kernel(void* handle) { return handle == &loaded_function ? nullptr : (Kernel*)handle; }

}  // namespace

// Unlike the runtime, the driver never makes a context current by itself.
#define IN_CONTEXT(call) (current ? int(call) : INVALID_CONTEXT)

int cuGetProcAddress_v2(const char* name, void** out, int version, uint64_t flags, int*) {
  static void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  static auto find = (decltype(&dlsym))dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34");
  const std::map<std::string, int> second_versions = {{"cuCtxSynchronize", 13000},
                                                      {"cuMemsetD8", 3020},
                                                      {"cuMemAlloc", 3020},
                                                      {"cuMemcpy2DAsync", 3020}};
  std::string symbol = name;
  if (second_versions.count(name) && version >= second_versions.at(name)) symbol += "_v2";
  bool per_thread = flags & CU_PER_THREAD_DEFAULT_STREAM;
  *out = per_thread ? find(library, (symbol + "_ptsz").c_str()) : nullptr;
  if (!*out) *out = find(library, symbol.c_str());
  return *out ? 0 : NOT_FOUND;
}

int cuCtxCreate_v2(void** out, unsigned, int device) {
  return cuCtxSetCurrent(*out = new Context{device});
}

int cuCtxDestroy_v2(void* context) { return context == current ? cuCtxSetCurrent(nullptr) : 0; }
int cuCtxGetCurrent(void** out) { return *out = current, 0; }
int cuCtxGetDevice(int* device) { return cuCtxGetDevice_v2(device, nullptr); }
int cuCtxSynchronize() { return IN_CONTEXT(cudaDeviceSynchronize()); }

int cuCtxSetCurrent(void* context) {
  current = (Context*)context;
  return current ? cudaSetDevice(current->device) : OK;
}

int cuCtxGetDevice_v2(int* device, void* context) {
  Context* it = context ? (Context*)context : current;
  return it ? *device = it->device, 0 : INVALID_CONTEXT;
}

int cuCtxSynchronize_v2(void* context) {
  int device;
  if (int error = cuCtxGetDevice_v2(&device, context)) return error;
  Lock lock;
  return wait(lock, device_work(device)), 0;
}

int cuMemAlloc_v2(char** out, size_t size) { return IN_CONTEXT(cudaMalloc((void**)out, size)); }
int cuMemHostUnregister(void* start) { return IN_CONTEXT(cudaHostUnregister(start)); }

int cuMemHostRegister_v2(void* start, size_t size, unsigned flags) {
  return IN_CONTEXT(cudaHostRegister(start, size, flags));
}

// The caller's own memory stands for the reserved addresses.
int cuMemMap(char* start, size_t size, size_t, uint64_t, uint64_t) {
  Lock lock;
  return allocations[uintptr_t(start)] = {size, Memory::device, current_device}, 0;
}

int cuMemSetAccess(char* start, size_t size, const void*, size_t) {
  return mprotect(start, size, PROT_READ | PROT_WRITE);
}

int cuMemUnmap(char* start, size_t size) {
  Lock lock;
  allocations.erase(allocations.find(uintptr_t(start)),
                    allocations.lower_bound(uintptr_t(start + size)));
  return 0;
}

int cuPointerGetAttributes(unsigned count, const int* wanted, void** answers, char* address) {
  constexpr int MEMORY_TYPE = 2;
  PointerAttributes it;
  cudaPointerGetAttributes(&it, address);
  for (unsigned n = 0; n < count; n++) *(int*)answers[n] = wanted[n] == MEMORY_TYPE ? it.type : 0;
  return 0;
}

int cuMemsetD8(unsigned, uint8_t, unsigned) { return 0; }

int cuMemsetD8_v2(char* dst, uint8_t value, size_t size) {
  return IN_CONTEXT(cudaMemset(dst, value, size));
}

int cuMemsetD8Async(char* dst, uint8_t value, size_t size, void* stream) {
  return IN_CONTEXT(cudaMemsetAsync(dst, value, size, Stream(stream)));
}

int cuMemsetD8Async_ptsz(char* dst, uint8_t value, size_t size, void* stream) {
  return cuMemsetD8Async(dst, value, size, own_if_null(stream));
}

int cuMemcpyAsync(char* dst, char* src, size_t size, void* stream) {
  return IN_CONTEXT(cudaMemcpyAsync(dst, src, size, cudaMemcpyDefault, Stream(stream)));
}

int cuMemcpy2DAsync_v2(const CuCopy2D* it, void* stream) {
  auto start = [](auto& side) {
    char* base = side.type == cudaMemoryTypeHost ? side.host : side.device;
    return base + side.y * side.pitch + side.x;
  };
  return IN_CONTEXT(cudaMemcpy2DAsync(start(it->dst), it->dst.pitch, start(it->src), it->src.pitch,
                                      it->width, it->height, cudaMemcpyDefault, Stream(stream)));
}

int cuStreamCreate(void** out, unsigned flags) { return cuStreamCreateWithPriority(out, flags, 0); }
int cuStreamSynchronize(void* stream) { return IN_CONTEXT(cudaStreamSynchronize(Stream(stream))); }
int cuStreamSynchronize_ptsz(void* stream) { return cuStreamSynchronize(own_if_null(stream)); }
int cuStreamQuery(void* stream) { return IN_CONTEXT(cudaStreamQuery(Stream(stream))); }

int cuStreamCreateWithPriority(void** out, unsigned flags, int priority) {
  return IN_CONTEXT(cudaStreamCreateWithPriority((Stream*)out, flags, priority));
}

int cuStreamIsCapturing(void* stream, int* status) {
  return IN_CONTEXT(cudaStreamIsCapturing(Stream(stream), (CaptureStatus*)status));
}

int cuStreamAddCallback(void* stream, void (*code)(void*, int, void*), void* data, unsigned flags) {
  return IN_CONTEXT(cudaStreamAddCallback(Stream(stream), cudaStreamCallback_t(code), data, flags));
}

int cuModuleUnload(void*) { return loaded_function = nullptr, 0; }

int cuModuleGetFunction(void** out, void* module, const char*) {
  loaded_function = (Kernel*)module;
  return *out = &loaded_function, 0;
}

int cuModuleGetGlobal_v2(char** out, size_t* size, void*, const char*) {
  if (size) *size = sizeof(void*);
  return cuMemAlloc_v2(out, sizeof(void*));
}

int cuFuncGetName(const char** name, void* handle) { return name_of(as_function(handle), name); }
int cuKernelGetName(const char** name, void* kernel) { return name_of(as_kernel(kernel), name); }

int cuFuncGetParamInfo(void* function, size_t index, size_t* offset, size_t* size) {
  return parameter_of(as_function(function), index, offset, size);
}

int cuKernelGetParamInfo(void* kernel, size_t index, size_t* offset, size_t* size) {
  return parameter_of(as_kernel(kernel), index, offset, size);
}

int cuLaunchKernel(void* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned, void* stream,
                   void** arguments, void**) {
  Kernel* kernel = as_kernel(handle) ? as_kernel(handle) : as_function(handle);
  return IN_CONTEXT(start(kernel, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                          Stream(stream), arguments, nullptr));
}

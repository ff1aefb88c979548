// The part of CUDA's driver API that the stand-in has, for C and C++. Handles are plain pointers.
#pragma once
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { CU_PER_THREAD_DEFAULT_STREAM = 2, CU_NON_BLOCKING = 1 };

struct CuCopy2D {
  struct {
    size_t x, y;
    int type;  // 1: host, 2: device, 4: unified
    char *host, *device, *array;
    size_t pitch;
  } src, dst;
  size_t width, height;
};

int cuGetProcAddress_v2(const char* name, void** out, int version, uint64_t flags, int* outcome);
int cuCtxCreate_v2(void** out, unsigned flags, int device);
int cuCtxDestroy_v2(void* context);
int cuCtxGetCurrent(void** out);
int cuCtxSetCurrent(void* context);
int cuCtxGetDevice(int* device);
int cuCtxGetDevice_v2(int* device, void* context);
int cuCtxSynchronize(void);
int cuCtxSynchronize_v2(void* context);

int cuMemAlloc_v2(char** out, size_t size);
int cuMemMap(char* start, size_t size, size_t offset, uint64_t memory, uint64_t flags);
int cuMemSetAccess(char* start, size_t size, const void* access, size_t count);
int cuMemUnmap(char* start, size_t size);
int cuMemHostRegister_v2(void* start, size_t size, unsigned flags);
int cuMemHostUnregister(void* start);
int cuPointerGetAttributes(unsigned count, const int* wanted, void** answers, char* address);
int cuMemsetD8Async(char* dst, uint8_t value, size_t size, void* stream);
int cuMemsetD8Async_ptsz(char* dst, uint8_t value, size_t size, void* stream);
int cuMemsetD8_v2(char* dst, uint8_t value, size_t size);
int cuMemsetD8(unsigned dst, uint8_t value, unsigned size);  // before CUDA 3.2; it does nothing
int cuMemcpyAsync(char* dst, char* src, size_t size, void* stream);
int cuMemcpy2DAsync_v2(const struct CuCopy2D* copy, void* stream);

int cuStreamCreate(void** out, unsigned flags);
int cuStreamCreateWithPriority(void** out, unsigned flags, int priority);
int cuStreamSynchronize(void* stream);
int cuStreamSynchronize_ptsz(void* stream);
int cuStreamQuery(void* stream);
int cuStreamIsCapturing(void* stream, int* status);
int cuStreamAddCallback(void* stream, void (*code)(void*, int, void*), void* data, unsigned flags);

// A module is its one kernel. As in the real driver, a later function may get the same handle.
int cuModuleGetFunction(void** out, void* module, const char* name);
int cuModuleGetGlobal_v2(char** out, size_t* size, void* module, const char* name);
int cuModuleUnload(void* module);
int cuFuncGetName(const char** name, void* function);
int cuFuncGetParamInfo(void* function, size_t index, size_t* offset, size_t* size);
int cuKernelGetName(const char** name, void* kernel);
int cuKernelGetParamInfo(void* kernel, size_t index, size_t* offset, size_t* size);
// It takes a function, or a kernel, which is what stand_in::handle gives.
int cuLaunchKernel(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   void* stream, void** arguments, void** extra);

#ifdef __cplusplus
}
#endif

// HIP for g++, over the stand-in. Launch with hipLaunchKernelGGL.
#pragma once
#include "../stand_in/kernels.h"
#include "../stand_in/variables.h"
#include "hip_runtime_api.h"

template <class T>
hipError_t hipMalloc(T** out, size_t size) {
  return stand_in::api::hipMalloc((void**)out, size);
}
template <class T>
hipError_t hipMallocManaged(T** out, size_t size, unsigned flags = hipMemAttachGlobal) {
  return stand_in::api::hipMallocManaged((void**)out, size, flags);
}
template <class T>
hipError_t hipMallocAsync(T** out, size_t size, hipStream_t stream) {
  return stand_in::api::hipMallocAsync((void**)out, size, stream);
}
template <class T>
hipError_t hipMallocPitch(T** out, size_t* pitch, size_t width, size_t height) {
  return stand_in::api::hipMallocPitch((void**)out, pitch, width, height);
}
template <class T>
hipError_t hipHostMalloc(T** out, size_t size, unsigned flags = hipHostMallocDefault) {
  return stand_in::api::hipHostMalloc((void**)out, size, flags);
}

inline long long wall_clock64() { return stand_in::clock_ticks(); }
inline void __builtin_amdgcn_s_sleep(int) {
  std::this_thread::sleep_for(std::chrono::microseconds(50));
}
inline float unsafeAtomicAdd(float* address, float value) { return atomicAdd(address, value); }

namespace stand_in {

template <class... P, class... A>
void launch(int, void (*kernel)(P...), dim3 grid, dim3 block, unsigned shared, hipStream_t stream,
            A... arguments) {
  size_t size = layout<P...>.size;
  Packed<P...> packed(arguments...);
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, packed.bytes, HIP_LAUNCH_PARAM_BUFFER_SIZE,
                   &size, HIP_LAUNCH_PARAM_END};
  hipModuleLaunchKernel((hipFunction_t)handle(kernel), grid.x, grid.y, grid.z, block.x, block.y,
                        block.z, shared, stream, nullptr, extra);
}

// The second choice, for a template whose parameters follow from the arguments.
template <class... A>
void launch(long, std::common_type_t<void (*)(A...)> kernel, dim3 grid, dim3 block, unsigned shared,
            hipStream_t stream, A... arguments) {
  launch(0, kernel, grid, block, shared, stream, arguments...);
}

}  // namespace stand_in

#include "../stand_in/chevrons.h"

#define hipLaunchKernelGGL(...) stand_in::launch(0, __VA_ARGS__)

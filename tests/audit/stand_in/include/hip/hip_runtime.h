// HIP for g++, over the stand-in. Launch with hipLaunchKernelGGL.
#pragma once
#include "../stand_in/kernels.h"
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
hipError_t hipHostMalloc(T** out, size_t size, unsigned flags = hipHostMallocDefault) {
  return stand_in::api::hipHostMalloc((void**)out, size, flags);
}

namespace stand_in {

// Padding is zeroed, also inside a struct: stale bytes of the stack could look like a pointer.
template <class T>
void pack(char* place, const T& value) {
  [[maybe_unused]] T* copy = new (place) T(value);
#if __has_builtin(__builtin_clear_padding)
  if constexpr (std::is_trivially_copyable_v<T>) __builtin_clear_padding(copy);
#endif
}

template <class... P, class... A>
void launch(int, void (*kernel)(P...), dim3 grid, dim3 block, unsigned shared, hipStream_t stream,
            A... arguments) {
  size_t size = layout<P...>.size;
  alignas(64) char buffer[layout<P...>.size + 1] = {};
  [[maybe_unused]] const Parameter* next = layout<P...>.parameters;
  (pack<P>(buffer + next++->offset, arguments), ...);
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, buffer, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   HIP_LAUNCH_PARAM_END};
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

#define hipLaunchKernelGGL(...) stand_in::launch(0, __VA_ARGS__)

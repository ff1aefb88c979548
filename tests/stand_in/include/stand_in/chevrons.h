// g++ cannot parse a launch in chevrons, so the tests rewrite it as
//
//   stand_in::chevrons(kernel, grid, block, shared, stream)(arguments)
//
// It ends in the call that hipcc or CUDA 13's nvcc would make.
#pragma once
#include "functions.h"
#include "kernels.h"

namespace stand_in {

#ifdef STAND_IN_CUDA
extern "C" Error __cudaGetKernel(void** handle, const void* function);
extern "C" Error __cudaLaunchKernel(void* handle, dim3 grid, dim3 block, void** arguments,
                                    size_t shared, Stream stream);
#endif

template <class... P>
struct Configured {
  void (*kernel)(P...);
  dim3 grid, block;
  size_t shared;
  Stream stream;

  void operator()(P... arguments) const {
    Packed<P...> packed(arguments...);
    void* pointers[sizeof...(P) + 1] = {};
    for (size_t n = 0; n != sizeof...(P); n++)
      pointers[n] = packed.bytes + layout<P...>.parameters[n].offset;
    handle(kernel);
#ifdef STAND_IN_CUDA
    void* found = nullptr;
    __cudaGetKernel(&found, (const void*)kernel);
    __cudaLaunchKernel(found, grid, block, pointers, shared, stream);
#else
    api::hipLaunchKernel((const void*)kernel, grid, block, pointers, shared, stream);
#endif
  }
};

template <class... P>
Configured<P...> chevrons(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared = 0,
                          Stream stream = nullptr) {
  return {kernel, grid, block, shared, stream};
}

}  // namespace stand_in

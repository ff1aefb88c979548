// g++ cannot parse a launch in chevrons, so the tests rewrite it as
//
//   stand_in::chevrons(kernel, grid, block, shared, stream)(arguments)
//
// It ends in hipLaunchKernel or cudaLaunchKernel, as the vendors' compilers have it.
#pragma once
#include "functions.h"
#include "kernels.h"

namespace stand_in {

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
    api::STAND_IN(LaunchKernel)((const void*)kernel, grid, block, pointers, shared, stream);
  }
};

template <class... P>
Configured<P...> chevrons(void (*kernel)(P...), dim3 grid, dim3 block, size_t shared = 0,
                          Stream stream = nullptr) {
  return {kernel, grid, block, shared, stream};
}

}  // namespace stand_in

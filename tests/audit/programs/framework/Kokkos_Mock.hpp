// A few of Kokkos's names, over HIP.
#pragma once
#include <hip/hip_runtime.h>

namespace Kokkos {
namespace Impl {

template <class Functor>
__global__ void hip_parallel_launch_local_memory(Functor functor) {
  functor(threadIdx.x);
}

}  // namespace Impl

template <class Functor>
void parallel_for(const char*, int count, Functor functor) {
  hipLaunchKernelGGL(Impl::hip_parallel_launch_local_memory<Functor>, 1, count, 0, 0, functor);
}

inline void fence() { (void)hipDeviceSynchronize(); }

}  // namespace Kokkos

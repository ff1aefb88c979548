// Kernels as host functions. One CPU thread runs a grid's threads in turn, so there is no
// __syncthreads and no shared memory.
#pragma once
#include <new>
#include <type_traits>
#include <utility>

#include "types.h"

#define __global__
#define __device__
#define __host__

inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class T>
T atomicAdd(T* address, std::common_type_t<T> value) {
  T old = *address, sum;
  do sum = old + value;
  while (!__atomic_compare_exchange(address, &old, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

namespace stand_in {

struct Parameter {
  size_t offset, size;
};

// What a GPU compiler would have put into the code object.
struct Signature {
  void (*run)(const void* function, dim3 grid, dim3 block, const char* arguments);
  const Parameter* parameters;
  size_t count, size;
};

// Makes a function known to the runtime, and returns its handle.
void* register_kernel(const void* function, const Signature& signature);

template <class... P>
struct Layout {
  Parameter parameters[sizeof...(P) + 1] = {};
  size_t count = 0, size = 0;

  constexpr Layout() { (add(sizeof(P), alignof(P)), ...); }

  constexpr void add(size_t bytes, size_t alignment) {
    size_t offset = (size + alignment - 1) / alignment * alignment;
    parameters[count++] = {offset, bytes};
    size = offset + bytes;
  }
};

template <class... P>
inline constexpr Layout<P...> layout;

template <class... P, size_t... I>
void call(void (*function)(P...), [[maybe_unused]] const char* arguments,
          std::index_sequence<I...>) {
  function(*(const P*)(arguments + layout<P...>.parameters[I].offset)...);
}

inline dim3 position(uint32_t n, dim3 extent) {
  return {n % extent.x, n / extent.x % extent.y, n / extent.x / extent.y};
}

template <class... P>
void run(const void* function, dim3 grid, dim3 block, const char* arguments) {
  gridDim = grid, blockDim = block;
  for (uint32_t b = 0; b < grid.x * grid.y * grid.z; b++) {
    blockIdx = position(b, grid);
    for (uint32_t t = 0; t < block.x * block.y * block.z; t++) {
      threadIdx = position(t, block);
      call((void (*)(P...))function, arguments, std::index_sequence_for<P...>());
    }
  }
}

template <class... P>
void* handle(void (*function)(P...)) {
  auto& it = layout<P...>;
  return register_kernel((const void*)function, {run<P...>, it.parameters, it.count, it.size});
}

}  // namespace stand_in

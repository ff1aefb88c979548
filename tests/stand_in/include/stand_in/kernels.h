// Kernels as host functions. One CPU thread runs a grid's threads in turn, each up to its end or its
// next __syncthreads. Blocks run one after the other.
#pragma once
#include <ucontext.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <new>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "types.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__ static thread_local

inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

template <class T>
T atomicAdd(T* address, std::common_type_t<T> value) {
  T old = *address, sum;
  do sum = old + value;
  while (!__atomic_compare_exchange(address, &old, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return old;
}

// These two serve shared memory, which only one CPU thread uses.
inline void atomicMin(unsigned* at, unsigned value) { *at = value < *at ? value : *at; }
inline void atomicMax(unsigned* at, unsigned value) { *at = value > *at ? value : *at; }

inline void __threadfence_system() { std::atomic_thread_fence(std::memory_order_seq_cst); }

namespace stand_in {

inline long long nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// What wall_clock64 returns: 100 MHz.
long long clock_ticks();

// A kernel's thread on a stack of its own, so that it can stop at a barrier.
struct Fiber {
  static constexpr size_t STACK = 256 << 10;
  static inline thread_local Fiber* running;
  std::unique_ptr<char[]> stack{new char[STACK]};
  ucontext_t own, scheduler;
  std::function<void()> body;
  bool ended;

  void prepare(const std::function<void()>& work) {
    body = work, ended = false;
    getcontext(&own);
    own.uc_stack = {stack.get(), 0, STACK};
    own.uc_link = &scheduler;
    makecontext(&own, [] { running->body(), running->ended = true; }, 0);
  }

  void resume(dim3 index) {
    threadIdx = index, running = this;
    swapcontext(&scheduler, &own);
    running = nullptr;
  }
};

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

// Padding is zeroed, also inside a struct: stale bytes of the stack could look like a pointer.
template <class... P>
struct Packed {
  alignas(64) char bytes[layout<P...>.size + 1] = {};

  explicit Packed(const P&... arguments) {
    [[maybe_unused]] const Parameter* next = layout<P...>.parameters;
    (put(bytes + next++->offset, arguments), ...);
  }

  template <class T>
  static void put(char* place, const T& value) {
    [[maybe_unused]] T* copy = new (place) T(value);
#if __has_builtin(__builtin_clear_padding)
    if constexpr (std::is_trivially_copyable_v<T>) __builtin_clear_padding(copy);
#endif
  }
};

template <class... P, size_t... I>
void call(void (*function)(P...), [[maybe_unused]] const char* arguments,
          std::index_sequence<I...>) {
  function(*(const P*)(arguments + layout<P...>.parameters[I].offset)...);
}

inline dim3 position(uint32_t n, dim3 extent) {
  return {n % extent.x, n / extent.x % extent.y, n / extent.x / extent.y};
}

// If the first thread meets no barrier, none does, and the others need no stack of their own.
inline void run_block(Fiber& first, const std::function<void()>& body) {
  uint32_t threads = blockDim.x * blockDim.y * blockDim.z;
  first.prepare(body);
  first.resume(position(0, blockDim));
  if (first.ended) {
    for (uint32_t t = 1; t < threads; t++) threadIdx = position(t, blockDim), body();
    return;
  }
  static thread_local std::vector<Fiber> others;  // kept, because new stacks are slow
  if (others.size() < threads - 1) others.resize(threads - 1);
  for (uint32_t t = 1; t < threads; t++) others[t - 1].prepare(body);
  for (bool busy = true; busy;) {
    busy = false;
    for (uint32_t t = 1; t <= threads; t++) {
      Fiber& fiber = t < threads ? others[t - 1] : first;
      if (!fiber.ended) fiber.resume(position(t % threads, blockDim));
      busy |= !fiber.ended;
    }
  }
}

template <class... P>
void run(const void* function, dim3 grid, dim3 block, const char* arguments) {
  static thread_local Fiber first;
  gridDim = grid, blockDim = block;
  for (uint32_t b = 0; b < grid.x * grid.y * grid.z; b++) {
    blockIdx = position(b, grid);
    run_block(first, [=] {
      call((void (*)(P...))function, arguments, std::index_sequence_for<P...>());
    });
  }
}

template <class... P>
void* handle(void (*function)(P...)) {
  auto& it = layout<P...>;
  return register_kernel((const void*)function, {run<P...>, it.parameters, it.count, it.size});
}

}  // namespace stand_in

inline void __syncthreads() {
  stand_in::Fiber* fiber = stand_in::Fiber::running;
  swapcontext(&fiber->own, &fiber->scheduler);
}

// A framework that the audit has never heard of, with a call stack deeper than most.
#pragma once
#include <hip/hip_runtime.h>

namespace grid {

template <int DEPTH = 30>
void fill(int* data, int value) {
  if constexpr (DEPTH)
    fill<DEPTH - 1>(data, value);
  else
    (void)hipMemsetAsync(data, value, 64, nullptr);  // INSIDE
}

}  // namespace grid

// What kind of memory an address is. The CPU can reach every kind, as on an MI250X.
#pragma once
#include <map>

#include "machine.h"

namespace stand_in {

enum class Memory { pageable, registered, pinned, managed, device, pool, variable, imported };

struct Allocation {
  size_t size;
  Memory kind;
  int device;
  int file = -1;  // once it is exported
  ptrdiff_t gpu_offset = 0;  // from hidden memory to the mapping that the workers use
};

inline auto& allocations = *new std::map<uintptr_t, Allocation>;

inline Allocation allocation_of(const void* address) {
  auto next = allocations.upper_bound((uintptr_t)address);
  if (next != allocations.begin()) {
    auto& [start, allocation] = *--next;
    if ((uintptr_t)address < start + allocation.size) return allocation;
  }
  return {0, Memory::pageable, -1};
}

template <class T>
T* for_gpu(T* address) {
  return has(HIDDEN_MEMORY) ? (T*)((char*)address + allocation_of(address).gpu_offset) : address;
}

inline Memory kind_of(const void* address) { return allocation_of(address).kind; }

inline bool is_pageable(const void* address) { return kind_of(address) == Memory::pageable; }

inline bool is_on_device(const void* address) { return kind_of(address) >= Memory::device; }

}  // namespace stand_in

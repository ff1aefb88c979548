// What kind of memory an address is. The CPU can reach every kind, as on an MI250X.
#pragma once
#include <map>

#include "machine.h"

namespace stand_in {

enum class Memory { pageable, registered, pinned, managed, device, pool };

struct Allocation {
  size_t size;
  Memory kind;
  int device;
};

inline auto& allocations = *new std::map<uintptr_t, Allocation>;

inline Memory kind_of(const void* address) {
  auto next = allocations.upper_bound((uintptr_t)address);
  if (next == allocations.begin()) return Memory::pageable;
  auto& [start, allocation] = *--next;
  return (uintptr_t)address < start + allocation.size ? allocation.kind : Memory::pageable;
}

inline bool is_pageable(const void* address) { return kind_of(address) == Memory::pageable; }

inline bool is_on_device(const void* address) {
  return kind_of(address) == Memory::device || kind_of(address) == Memory::pool;
}

}  // namespace stand_in

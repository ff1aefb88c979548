// Allocations and frees.
#pragma once
#include "kernels.h"
#include "rccl.h"
#include "sampling.h"

namespace recorder {

inline const char* pinned_kind(Call& call, unsigned flags) {
  constexpr unsigned NON_COHERENT = 0x80000000;
  return call.function.api == HIP && flags & NON_COHERENT ? "noncoherent" : "pinned";
}

inline const char* device_kind(unsigned flags) {
  constexpr unsigned FINE_GRAINED = 1, UNCACHED = 3;
  return flags == FINE_GRAINED ? "fine" : flags == UNCACHED ? "uncached" : "device";
}

inline void record_allocation(Call& call, Word start, size_t size, const char* kind,
                              std::optional<Stream> stream = {}) {
  if (!start || !size) return;
  Text name = kind;
  Allocation it;
  it.start = start;
  it.size = size;
  it.registered = name == "registered";
  it.on_host = name == "pinned" || name == "noncoherent" || it.registered;
  it.managed = name == "managed";
  it.readable = !(stream && captures);  // a graph's memory is mapped only while it runs
  if (stream) stream = call.stream(*stream);
  add_allocation(call, it, kind, stream, false);
}

// Call it before the real call. Afterwards, another thread may already have been given the address.
inline void record_free(Call& call, Word start, std::optional<Stream> stream = {}) {
  if (stream) stream = call.stream(*stream);
  record_rccl_group_before_free(call, start);
  uint32_t site = call.site().number;
  call.thread->drained.clear();  // the free may synchronize
  NoSample no_sample;
  Lock lock;
  if (the<Memory>().remove(start)) call.record("free", site, start, stream);
}

struct Mappings : std::set<Word> {};  // their starts

// An array may span adjacent mappings, as in PyTorch's expandable segments. So each mapping counts
// as a table that points to its neighbours, and a kernel that reaches one reaches them all.
inline void record_mapping(Call& call, Word start, size_t size) {
  constexpr size_t NEVER_REPLACED = size_t(1) << 56;  // an upload replaces the tables it covers
  record_allocation(call, start, size, "pool");  // an unmap does not wait, like a free of that kind
  Lock lock;
  Allocation* it = the<Memory>().find(start);
  if (!it) return;
  it->readable = false;  // until access is granted
  the<Mappings>().insert(start);
  for (Allocation* other : {the<Memory>().find(start - 1), the<Memory>().find(start + size)}) {
    if (!other || !the<Mappings>().count(other->start)) continue;
    for (auto [from, to] : {std::pair(it, other), std::pair(other, it)}) {
      from->pointers.insert(to->start);
      record("table", from->start, std::vector{to->start}, false, NEVER_REPLACED);
    }
  }
}

// hipMemAccessDesc and CUmemAccessDesc.
struct MemoryAccess {
  int kind, device, flags;
};

inline void record_access(Range range, const MemoryAccess* given, size_t count) {
  constexpr int DEVICE = 1;
  NoSample no_sample;
  Lock lock;
  for (Allocation* it : the<Memory>().overlapping(range))
    for (auto* each = given; each < given + count; each++)
      if (each->kind == DEVICE && each->device == it->device)
        it->readable = each->flags && range.start <= it->start && it->end() <= range.end();
}

// One call may remove several mappings.
inline void record_unmap(Call& call, Word start, size_t size) {
  std::vector<Word> removed;
  {
    Lock lock;
    auto& all = the<Mappings>();
    auto first = all.lower_bound(start), last = all.lower_bound(std::max(start, start + size));
    removed.assign(first, last);
    all.erase(first, last);
  }
  for (Word mapping : removed) record_free(call, mapping);
}

inline std::vector<Word> allocations_on(int device) {
  Lock lock;
  std::vector<Word> starts;
  for (auto& [start, it] : the<Memory>().live)
    if (it.device == device) starts.push_back(start);
  return starts;
}

// Its context is destroyed, with its memory and its kernels.
inline void forget_device(int device) {
  NoSample no_sample;
  Lock lock;
  for (Word start : allocations_on(device)) the<Memory>().remove(start);
  driver_unloads++;
  if (Driver* driver = known_driver) driver->contexts[unsigned(device) % MAX_DEVICES] = 0;
}

inline void record_reset(Call& call, int device) {
  forget_device(device);
  not_modelled(call);
}

inline void add_alias(Word on_gpu, Word on_host) {
  Lock lock;
  Memory& memory = the<Memory>();
  Allocation* owner = memory.find(on_host);
  if (owner && on_gpu != on_host)
    memory.aliases[on_gpu - (on_host - owner->start)] = {owner->size, owner->start};
}

// Another process may write this allocation from now on.
inline void record_ipc_export(Call& call, Word address) {
  Lock lock;
  if (Allocation* it = the<Memory>().find(address)) call.record("expose", it->start, it->size, 0);
}

}  // namespace recorder

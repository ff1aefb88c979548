// Allocations and frees.
#pragma once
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

inline void record_reset(Call& call) {
  NoSample no_sample;
  Lock lock;
  std::vector<Word> lost;
  for (auto& [start, it] : the<Memory>().live)
    if (it.device == call.thread->device) lost.push_back(start);
  for (Word start : lost) the<Memory>().remove(start);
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

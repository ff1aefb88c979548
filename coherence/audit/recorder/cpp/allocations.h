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

inline void allocated(Call& call, Word start, size_t size, const char* kind,
                      std::optional<Stream> stream = {}) {
  if (!start || !size) return;
  Text name = kind;
  Allocation it;
  it.start = start, it.size = size, it.device = call.thread->device;
  it.registered = name == "registered";
  it.on_host = name == "pinned" || name == "noncoherent" || it.registered;
  it.managed = name == "managed";
  it.readable = !(stream && captures);  // a graph's memory is mapped only while it runs
  if (stream) stream = call.stream(*stream);
  it.site = &call.site();
  Lock lock;
  the<Memory>().add(it);
  call.record("allocate", it.site->number, start, size, kind, stream);
}

// Before the real call: after it, another thread may already have the address.
inline void freeing(Call& call, Word start, std::optional<Stream> stream = {}) {
  if (stream) stream = call.stream(*stream);
  record_rccl_group_before_free(call, start);
  uint32_t site = call.site().number;
  call.thread->drained.clear();  // it may wait
  std::lock_guard<std::mutex> no_sample(the<Sampler>().mutex);
  Lock lock;
  if (the<Memory>().remove(start)) call.record("free", site, start, stream);
}

inline void resetting(Call& call) {
  std::lock_guard<std::mutex> no_sample(the<Sampler>().mutex);
  Lock lock;
  std::vector<Word> lost;
  for (auto& [start, it] : the<Memory>().live)
    if (it.device == call.thread->device) lost.push_back(start);
  for (Word start : lost) the<Memory>().remove(start);
  not_modelled(call);
}

inline void mapped(Word on_gpu, Word on_host) {
  Lock lock;
  Memory& memory = the<Memory>();
  Allocation* home = memory.find(on_host);
  if (home && on_gpu != on_host)
    memory.aliases[on_gpu - (on_host - home->start)] = {home->size, home->start};
}

// Another process may write it from now on.
inline void exported(Call& call, Word address) {
  Lock lock;
  if (Allocation* it = the<Memory>().find(address)) call.record("expose", it->start, it->size, 0);
}

}  // namespace recorder

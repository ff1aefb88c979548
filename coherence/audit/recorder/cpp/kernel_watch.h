// Sets watchpoints on the memory of a kernel that has been launched.
#pragma once
#include "overlaps.h"
#include "sampling.h"

namespace recorder {

// Identical launches share it.
inline uint64_t launch_key(Site& site, Word kernel, Word graph, const std::vector<Word>& pointers) {
  Word names[] = {site.number, kernel, graph};
  Text all((const char*)pointers.data(), pointers.size() * sizeof(Word));
  return stable_hash(all, stable_hash(bytes_of(names)));
}

class KernelWatch {
 public:
  KernelWatch(Call& call, Stream stream, uint64_t key, const std::vector<Word>& pointers)
      : call(call), stream(stream), key(key), pointers(pointers) {}

  void remember(const Sample& sample) {
    constexpr size_t MAX_TARGETS = 8;
    std::vector<WatchTarget> on_host, on_device;
    for (auto& [piece, slack, edges] : sample.changes) {
      if (edges.empty()) continue;
      Word middle = piece.start + edges[edges.size() / 4 * 2];
      WatchTarget target{{piece.start + edges[0], piece.start + edges.back() - 1, middle}, true};
      bool in_host = in_host_memory(piece.start);
      if (in_host || edges.back() - edges[0] <= sizeof(Word)) target.launch = &call.site();
      (in_host ? on_host : on_device).push_back(target);
    }
    on_host.insert(on_host.end(), on_device.begin(), on_device.end());
    on_host.resize(std::min(on_host.size(), MAX_TARGETS));
    Lock lock;
    if (!on_host.empty()) the<Sampler>().stats(key).written = on_host;
  }

  // Watches what the kernel was seen to write. At its other pointers into host memory it watches
  // only stores, unless the allocation is one word (probably a result) or was not fully sampled.
  void watch(const std::shared_ptr<Delay>& probe = {}) {
    std::vector<WatchTarget> targets;
    Site& site = call.site();
    {
      Lock lock;
      Memory& memory = the<Memory>();
      for (WatchTarget target : the<Sampler>().stats(key).written)
        if (memory.find(target.bytes[0])) targets.push_back(target);
      for (Word pointer : pointers) {
        Allocation* owner = memory.find(pointer);
        auto covers = [&](WatchTarget& it) { return it.bytes[0] - pointer < sizeof(Word); };
        if (!in_host_memory(pointer)) continue;
        if (std::any_of(targets.begin(), targets.end(), covers)) continue;
        bool large = owner && owner->size > the<Settings>().watch_limit / 2;
        bool result = owner && owner->size <= sizeof(Word) && !owner->offload;
        bool loads_too = result || large || (owner && site.timeouts);
        targets.push_back({{pointer, pointer, pointer}, loads_too});
      }
      for (Word pointer : pointers)
        if (may_have_kept_its_value(pointer, targets))
          targets.emplace_back(WatchTarget{{pointer, pointer, pointer}, true}).spare = true;
    }
    for (WatchTarget& target : targets)
      if (target.launch) target.probe = probe;
    call.watch(targets, stream);
  }

  // For a kernel that outlasted its sample, and so may be waiting for the CPU.
  void watch_running_kernel() {
    std::vector<WatchTarget> targets;
    for (Word pointer : pointers) {
      Lock lock;
      Allocation* it = the<Memory>().find(pointer);
      if (!it) continue;
      Word last = it->end() - 1, middle = pointer + (last - pointer) / 2;
      targets.push_back({{pointer, pointer, pointer}, true});
      targets.push_back({{middle, last, middle}, true});
    }
    call.watch(targets, stream);
  }

 private:
  // Whether this is an array's first element, which the kernel may have rewritten unchanged.
  static bool may_have_kept_its_value(Word pointer, const std::vector<WatchTarget>& targets) {
    Memory& memory = the<Memory>();
    bool writes_there = false;
    for (const WatchTarget& it : targets) {
      if (it.written && it.bytes[0] - pointer < sizeof(int)) return false;
      writes_there |= it.launch && memory.find(it.bytes[0]) == memory.find(pointer);
    }
    return writes_there && in_host_memory(pointer);
  }

  Call& call;
  Stream stream;
  uint64_t key;
  const std::vector<Word>& pointers;
};

}  // namespace recorder

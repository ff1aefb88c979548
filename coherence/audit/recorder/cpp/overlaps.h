// Estimates which launch sites run concurrently with other work, since only those need many
// samples. A wrong estimate can weaken a race to a possible race, but never hides one.
#pragma once
#include "call.h"

namespace recorder {

class Overlaps {
 public:
  // With no stream, the host makes the access. `kernel` is the site of a launch.
  void issued(std::optional<Stream> stream, Site* kernel = nullptr,
              const std::vector<Word>& pointers = {}) {
    Lock lock;
    bool beside = kernel && !kernel->overlaps && may_reach_a_request(pointers);
    for (auto& [other, sites] : unfinished) {
      if (other == stream) continue;
      beside = true;
      for (Site* site : sites) site->overlaps = true;
      sites.clear();
    }
    if (!stream) return;
    std::set<Site*>& sites = unfinished[*stream];
    if (kernel && !(kernel->overlaps |= beside)) sites.insert(kernel);
  }

  // `buffers` is empty if they are not known.
  void posted(Word request, const std::vector<Word>& buffers = {}) {
    Lock lock;
    requests[request] = buffers;
  }

  // The handles are streams or requests.
  void waited(const std::vector<Word>& handles) {
    Lock lock;
    for (Word handle : handles) {
      unfinished.erase(handle);
      requests.erase(handle);
    }
  }

  void waited_for_all() {
    Lock lock;
    unfinished.clear();
  }

 private:
  bool may_reach_a_request(const std::vector<Word>& pointers) const {
    constexpr size_t MAX_SEARCHED = 32;
    if (requests.empty()) return false;
    Memory& memory = the<Memory>();
    if (pointers.empty() || !memory.symbols.empty() || requests.size() > MAX_SEARCHED) return true;
    for (Word pointer : pointers) {
      Allocation* owner = memory.find(pointer);
      if (!owner || !owner->pointers.empty()) return true;
      auto inside = [&](Word buffer) { return buffer - owner->start < owner->size; };
      for (auto& [request, buffers] : requests)
        if (buffers.empty() || std::any_of(buffers.begin(), buffers.end(), inside)) return true;
    }
    return false;
  }

  std::map<Stream, std::set<Site*>> unfinished;
  std::map<Word, std::vector<Word>> requests;
};

inline void waited(Call& call, const std::vector<Word>& handles) {
  call.thread->drained.clear();
  the<Overlaps>().waited(handles);
  call.thread->watchpoints.waited(handles);
}

inline void waited_for_all(Call& call) {
  call.thread->drained.clear();
  the<Overlaps>().waited_for_all();
  call.thread->watchpoints.waited_for_all();
}

}  // namespace recorder

// Notes which launch sites may run beside other work. Only those are worth many samples. It is a
// rough guess, which can cost a proof but never a finding: the analysis has the rules.
#pragma once
#include "call.h"

namespace recorder {

class Overlaps {
 public:
  // With no stream, the host makes the access. `kernel` is the site of a launch.
  void issued(std::optional<Stream> stream, Site* kernel = nullptr) {
    Lock lock;
    bool beside = !requests.empty();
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

  void posted(Word request) {
    Lock lock;
    requests.insert(request);
  }

  // Of streams or of requests.
  void waited(const std::vector<Word>& handles) {
    Lock lock;
    for (Word handle : handles) unfinished.erase(handle), requests.erase(handle);
  }

  void waited_for_all() {
    Lock lock;
    unfinished.clear();
  }

 private:
  std::map<Stream, std::set<Site*>> unfinished;
  std::set<Word> requests;
};

// Both only decide where samples and watchpoints are spent.
inline void waited(Call& call, const std::vector<Word>& handles) {
  the<Overlaps>().waited(handles);
  call.thread->watchpoints.waited(handles);
}

inline void waited_for_all(Call& call) {
  the<Overlaps>().waited_for_all();
  call.thread->watchpoints.waited_for_all();
}

}  // namespace recorder

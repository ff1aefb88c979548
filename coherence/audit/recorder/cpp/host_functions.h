// Host functions. One runs after its stream's earlier work, and can pass that order on to other
// threads through a lock. Its own loads and stores are watched too.
#pragma once
#include "call.h"
#include "joins.h"

namespace recorder {

// Construct it before the real call. It replaces the application's function with a wrapper.
class HostFunction {
 public:
  HostFunction(Call& call, Stream stream, Word& code, Word& data, bool with_status) {
    Key key = code && !captures ? ++latest_key : 0;  // in a graph it would run many times
    call.record("order", "host_function", call.stream(stream), key, call.site().number);
    call.thread->drained.clear();  // it may tell the application that the stream is done
    if (!key) return;
    std::vector<WatchTarget> targets;
    if (call.watching_is_due()) {
      // Half of the launches explore, in a pattern that does not alias with any loop's period.
      bool explores = __builtin_parityll(call.site().watched);
      targets = call.thread->watchpoints.targets(!explores);
      if (explores) fill_with_host_memory(targets, call.site());
      call.watched(true);
    }
    data = Word(new Task{code, data, key, targets});
    code = with_status ? Word(run_callback) : Word(run_function);
  }

 private:
  // Later work may use any host allocation, so this cycles through the ranges that transfers have
  // used. It watches them first for stores, and then for loads too.
  static void fill_with_host_memory(std::vector<WatchTarget>& targets, Site& site) {
    Lock lock;
    std::vector<Range> ranges;
    for (auto& [start, it] : the<Memory>().live) {
      if (!it.cpu_accessible()) continue;
      if (it.used.empty()) ranges.push_back(it);
      ranges.insert(ranges.end(), it.used.begin(), it.used.end());
    }
    for (; !ranges.empty() && targets.size() < WATCHPOINTS; site.ranges_watched++) {
      Range range = ranges[site.ranges_watched % ranges.size()];
      uint64_t round = site.ranges_watched / ranges.size();
      Word byte = range.start + (range.size - 1) * (round / 2 % 3) / 2;  // first, middle or last
      targets.push_back({{byte, byte, byte}, round % 2 == 1});
    }
    for (WatchTarget& it : targets) it.likely = true;  // to outrank the shared targets
  }

  // Each host function is a separate thread in the trace, since nothing guarantees their order.
  struct Task {
    Word code, data;
    Key key;
    std::vector<WatchTarget> targets;  // for its own loads and stores

    template <class... T>
    void run(T... first) {
      std::unique_ptr<Task> own(this);
      bool traced = state == RECORDING && !depth && !current_thread && !thread_state.number;
      if (traced) {
        RecorderGuard guard;
        thread_state.clock = {};
        record("acquire", this_thread().number, key);
        this_thread().begin_call();
        for (WatchTarget& it : targets) this_thread().watchpoints.watch(it, 0);
      }
      ((void (*)(T..., Word))code)(first..., data);
      RecorderGuard guard;
      if (traced && has_hits()) this_thread().begin_call();
      if (traced) end_in_trace();
    }
  };

  static void run_function(Task* it) { it->run(); }
  static void run_callback(Stream stream, int status, Task* it) { it->run(stream, status); }
};

}  // namespace recorder

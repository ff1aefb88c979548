// A gate holds a stream back until it is opened, or until its time is up.
#pragma once
#include <condition_variable>
#include <memory>

#include "modules.h"

namespace recorder {

class Gate {
 public:
  using Time = std::chrono::milliseconds;

  // Null if the runtime refuses. It is a host function, since the recorder has no kernel.
  static std::shared_ptr<Gate> close(Stream stream, Time limit) {
    using Callback = void (*)(Stream, int, void*);
    static Symbol<int, Stream, Callback, void*, unsigned> add(runtime_name("StreamAddCallback"));
    auto gate = std::make_shared<Gate>();
    gate->limit = limit;
    auto given = std::make_unique<std::shared_ptr<Gate>>(gate);
    if (!add || add(stream, hold, given.get(), 0)) return nullptr;
    given.release();
    return gate;
  }

  bool is_closed() const { return closed; }

  // Gives it its whole time once more.
  void extend() { extended = true; }

  void open() {
    std::lock_guard<std::mutex> lock(mutex);
    closed = false;
    opened.notify_all();
  }

 private:
  static void hold(Stream, int, void* given) {
    Inside inside;
    std::unique_ptr<std::shared_ptr<Gate>> own((std::shared_ptr<Gate>*)given);
    Gate& gate = **own;
    std::unique_lock<std::mutex> lock(gate.mutex);
    gate.extended = false;
    while (!gate.opened.wait_for(lock, gate.limit, [&] { return !gate.closed; }))
      if (!gate.extended.exchange(false)) gate.closed = false;
  }

  std::mutex mutex;
  std::condition_variable opened;
  std::atomic<bool> closed{true}, extended{false};
  Time limit;
};

}  // namespace recorder

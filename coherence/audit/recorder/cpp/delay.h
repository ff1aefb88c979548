// A delay holds a stream back until it is ended, or until its time limit.
#pragma once
#include <condition_variable>
#include <memory>

#include "gpu.h"

namespace recorder {

class Delay {
 public:
  using Time = std::chrono::milliseconds;

  // Returns null if the runtime refuses. It is a host function, since the recorder has no kernel.
  static std::shared_ptr<Delay> start(Stream stream, Time limit) {
    auto delay = of(limit);
    auto given = std::make_unique<std::shared_ptr<Delay>>(delay);
    if (the<Gpu>().add_callback(stream, hold, given.get(), 0)) return nullptr;
    given.release();
    return delay;
  }

  // A delay of work that waits for it by itself.
  static std::shared_ptr<Delay> of(Time limit) {
    auto delay = std::make_shared<Delay>();
    delay->limit = limit;
    return delay;
  }

  void wait() {
    std::unique_lock<std::mutex> lock(mutex);
    extended = false;
    while (!ended.wait_for(lock, limit, [&] { return !active; }))
      if (!extended.exchange(false)) active = false;
  }

  bool is_active() const { return active; }

  // Restarts its time limit.
  void extend() { extended = true; }

  void end() {
    std::lock_guard<std::mutex> lock(mutex);
    active = false;
    ended.notify_all();
  }

 private:
  static void hold(Stream, int, void* given) {
    InRecorder inside;
    std::unique_ptr<std::shared_ptr<Delay>> own((std::shared_ptr<Delay>*)given);
    (*own)->wait();
  }

  std::mutex mutex;
  std::condition_variable ended;
  std::atomic<bool> active{true}, extended{false};
  Time limit;
};

}  // namespace recorder
